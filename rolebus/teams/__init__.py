"""Ready-made teams, the software team's roles and actions, and the typed messages that roles exchange."""

from rolebus.actions.files import SourceFiles
from rolebus.files.change import Change, File
from rolebus.teams._brainstorm import RankedIdea, Ranking, brainstorm
from rolebus.teams._coder import Solution, coder
from rolebus.teams._debate import Verdict, debate
from rolebus.teams._software.checking import CheckChange
from rolebus.teams._software.editing import EditProject
from rolebus.teams._software.engineer import Engineer
from rolebus.teams._software.handoffs import (
    BugReport,
    CodeReview,
    Delivery,
    Design,
    Example,
    PlannedFile,
    Requirement,
    Spec,
    TestReport,
)
from rolebus.teams._software.planning import Architect, ProductManager, WriteDesign, WriteSpec
from rolebus.teams._software.repairing import FixProject
from rolebus.teams._software.reviewer import ReviewCode, Reviewer
from rolebus.teams._software.team import software
from rolebus.teams._software.tester import Tester
from rolebus.teams._software.writing import WriteProject

__all__ = [
    "Architect",
    "BugReport",
    "Change",
    "CheckChange",
    "CodeReview",
    "Delivery",
    "Design",
    "EditProject",
    "Engineer",
    "Example",
    "File",
    "FixProject",
    "PlannedFile",
    "ProductManager",
    "RankedIdea",
    "Ranking",
    "Requirement",
    "ReviewCode",
    "Reviewer",
    "Solution",
    "SourceFiles",
    "Spec",
    "TestReport",
    "Tester",
    "Verdict",
    "WriteDesign",
    "WriteProject",
    "WriteSpec",
    "brainstorm",
    "coder",
    "debate",
    "software",
]
