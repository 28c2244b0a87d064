"""Actions: the units of work that roles hold."""

from typing import TYPE_CHECKING

from rolebus.actions.action import Action, UserRequirement
from rolebus.actions.code import RunCode, WriteCode
from rolebus.actions.extraction import extract_code
from rolebus.actions.loop.history import Summary, Window
from rolebus.actions.loop.loop import ToolLoop
from rolebus.actions.loop.policies import Repetition, Review
from rolebus.importing import on_first_use

if TYPE_CHECKING:
    from rolebus.actions.files import SourceFiles, WriteFiles, Written
    from rolebus.actions.testing import RunTests, TestRun
else:
    __getattr__ = on_first_use(__name__, "files", "testing")

__all__ = [
    "Action",
    "Repetition",
    "Review",
    "RunCode",
    "RunTests",
    "SourceFiles",
    "Summary",
    "TestRun",
    "ToolLoop",
    "UserRequirement",
    "Window",
    "WriteCode",
    "WriteFiles",
    "Written",
    "extract_code",
]
