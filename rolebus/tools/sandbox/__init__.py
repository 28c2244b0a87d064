"""Runs model-written code away from the network, the user's files and the user's keys."""

from rolebus.tools.sandbox.execution import Execution as Execution
from rolebus.tools.sandbox.sandbox import Sandbox as Sandbox
from rolebus.tools.sandbox.settings import Access as Access
