"""Actions: the units of work that roles hold."""

from rolebus.actions.action import Action, UserRequirement
from rolebus.actions.code import RunCode, WriteCode
from rolebus.actions.extraction import extract_code

__all__ = ["Action", "RunCode", "UserRequirement", "WriteCode", "extract_code"]
