"""Ready-made teams, the software team's roles and actions, and the typed messages that roles exchange."""

from rolebus.actions.files import SourceFiles
from rolebus.files.change import Change, File
from rolebus.teams.analyst_team import Analysis, analyst
from rolebus.teams.brainstorm_team import brainstorm
from rolebus.teams.coder_team import Solution, coder
from rolebus.teams.debate_team import Verdict, debate
from rolebus.teams.ranking import RankedIdea, Ranking
from rolebus.teams.roundtable_team import Chair, Minutes, roundtable
from rolebus.teams.software_team.checking import CheckChange
from rolebus.teams.software_team.engineer import EditProject, Engineer
from rolebus.teams.software_team.handoffs import (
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
from rolebus.teams.software_team.planning import Architect, ProductManager, WriteDesign, WriteSpec
from rolebus.teams.software_team.repairing import FixProject
from rolebus.teams.software_team.reviewer import ReviewCode, Reviewer
from rolebus.teams.software_team.team import software
from rolebus.teams.software_team.tester import Tester
from rolebus.teams.software_team.writing import WriteProject

__all__ = [
    "Analysis",
    "Architect",
    "BugReport",
    "Chair",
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
    "Minutes",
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
    "analyst",
    "brainstorm",
    "coder",
    "debate",
    "roundtable",
    "software",
]
