"""Ready-made teams, and the typed messages that their roles exchange."""

from rolebus.teams._brainstorm import RankedIdea, Ranking, brainstorm
from rolebus.teams._coder import Solution, coder
from rolebus.teams._debate import Verdict, debate
from rolebus.teams._software.handoffs import Delivery, Design, Failure, Files, Module, Spec
from rolebus.teams._software.roles import software

__all__ = [
    "Delivery",
    "Design",
    "Failure",
    "Files",
    "Module",
    "RankedIdea",
    "Ranking",
    "Solution",
    "Spec",
    "Verdict",
    "brainstorm",
    "coder",
    "debate",
    "software",
]
