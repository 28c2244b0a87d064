"""Teams written in Markdown: an agent is a role, a playbook an action, and a trigger a watch."""

from rolebus.playbooks._loading import load
from rolebus.playbooks._parser import parse
from rolebus.playbooks._program import Program

__all__ = ["Program", "load", "parse"]
