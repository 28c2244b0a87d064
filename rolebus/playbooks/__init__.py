"""Teams written in Markdown: an agent is a role, a playbook an action, and a trigger a watch."""

from rolebus.playbooks.loading import load
from rolebus.playbooks.parser import parse
from rolebus.playbooks.program import Program

__all__ = ["Program", "load", "parse"]
