"""Ready-made teams, and the typed messages that their roles exchange."""

from rolebus.teams._brainstorm import RankedIdea, Ranking, brainstorm
from rolebus.teams._coder import Solution, coder
from rolebus.teams._debate import Verdict, debate
from rolebus.teams._software.handoffs import BugReport, Delivery, Design, PlannedFile, SourceFiles, Spec
from rolebus.teams._software.roles import software

__all__ = [
    "BugReport",
    "Delivery",
    "Design",
    "PlannedFile",
    "RankedIdea",
    "Ranking",
    "Solution",
    "SourceFiles",
    "Spec",
    "Verdict",
    "brainstorm",
    "coder",
    "debate",
    "software",
]
