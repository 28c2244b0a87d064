"""Actions: the units of work that roles hold."""

from rolebus.actions.action import Action, UserRequirement
from rolebus.actions.code import RunCode, WriteCode
from rolebus.actions.extraction import extract_code
from rolebus.actions.loop.history import Summary, Window
from rolebus.actions.loop.loop import ToolLoop
from rolebus.actions.loop.policies import Repetition, Review

__all__ = [
    "Action",
    "Repetition",
    "Review",
    "RunCode",
    "Summary",
    "ToolLoop",
    "UserRequirement",
    "Window",
    "WriteCode",
    "extract_code",
]
