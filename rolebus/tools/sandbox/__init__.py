"""Runs model-written code away from the network, the user's files and the user's keys."""

from rolebus.tools.sandbox._access import Access as Access
from rolebus.tools.sandbox._execution import Execution as Execution
from rolebus.tools.sandbox._sandbox import Sandbox as Sandbox
