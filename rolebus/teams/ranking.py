"""A brainstorm's ideas, and its report."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pydantic import BaseModel, Field

from rolebus.teams.markdown import inline, section
from rolebus.text import shorten

_LIST_MARK = re.compile(r"(?m)^[ \t]*(?:[-*•]|\d{1,3}[.)])[ \t]+")


def _label(name: str) -> str:
    return inline(name[:1].upper() + name[1:])


class Idea(BaseModel):
    """`builds_on` has the numbers of earlier ideas."""

    title: str = Field(min_length=1)
    description: str = ""
    builds_on: list[int] = []

    def __str__(self) -> str:
        return f"{self.title.rstrip('.')}. {self.description}" if self.description else self.title


class Proposals(BaseModel):
    ideas: list[Idea]

    def __str__(self) -> str:
        return "\n".join(f"- {idea}" for idea in self.ideas) or "No ideas."


def ideas_in(text: str) -> list[Idea]:
    """Each item of a list is an idea. Other text is one idea."""
    before, *items = _LIST_MARK.split(text)
    # A line that ends in a colon only leads up to the list.
    parts = items if items and before.rstrip().endswith(":") else [before, *items]
    return [Idea(title=" ".join(part.split())) for part in parts if part.strip()]


class RankedIdea(BaseModel):
    """An `idea`, the names of those who had it, and the moderator's `assessment` of it.

    Attributes:
        number: Its place among all proposals, by which `builds_on` names it.
        scores: From 1 to 10 for each criterion, where more is better. `score` is their weighted mean.
        details: What else the user has asked to know of it, by name. Only the top ideas have these, and a `first_step`.
        twins: The proposals that were merged into it, each after its author's name.
    """

    author: str
    idea: str
    assessment: str
    number: int = 0
    title: str = ""
    description: str = ""
    authors: list[str] = []
    builds_on: list[int] = []
    scores: dict[str, int] = {}
    score: float = 0
    objection: str = ""
    first_step: str = ""
    details: dict[str, str] = {}
    twins: list[str] = []


class Ranking(BaseModel):
    """All of a brainstorm's ideas, the best first. As text it is the report, in Markdown.

    Attributes:
        criteria: The weight of each.
        critique: What a critic has said in plain text, of all ideas together.
        standpoints: As whom each viewpoint has thought.
    """

    ideas: list[RankedIdea]
    topic: str = ""
    summary: str = ""
    criteria: dict[str, float] = {}
    critique: str = ""
    standpoints: dict[str, str] = {}

    def __str__(self) -> str:
        ranked = list(enumerate(self.ideas, 1))
        top, rest = ([each for each in ranked if bool(each[1].first_step) is wanted] for wanted in (True, False))
        parts = [f"# {inline(shorten(self.topic, 150)) or 'Ideas'}", inline(self.summary)]
        parts += section("Top ideas", [*self._table(top), f"\n{self._legend()}"] if top else [])
        parts += ["\n".join(self._in_full(place, idea)) for place, idea in top]
        parts += section("Objections", [inline(self.critique)])
        parts += section(
            "Appendix: the other ideas", [*self._table(rest), "", *(self._in_brief(*each) for each in rest)]
        )
        voices = (f"- **{inline(name)}:** {inline(text)}" for name, text in self.standpoints.items())
        return "\n\n".join(filter(None, [*parts, *section("Appendix: the viewpoints", voices)]))

    def _table(self, ranked: list[tuple[int, RankedIdea]]) -> Iterator[str]:
        if ranked and self.criteria:
            yield f"| Rank | Idea | {' | '.join(map(_label, self.criteria))} | Score |"
            yield "|---" * (len(self.criteria) + 3) + "|"
        for place, idea in ranked if self.criteria else ():
            scores = " | ".join(str(idea.scores[name]) for name in self.criteria)
            yield f"| {place} | {inline(shorten(idea.title, 80))} | {scores} | **{idea.score:.1f}** |"

    def _credit(self, idea: RankedIdea) -> str:
        earlier = [f"no. {place}" for place, each in enumerate(self.ideas, 1) if each.number in idea.builds_on]
        return f"From {inline(idea.author)}" + f", building on {', '.join(earlier)}" * bool(earlier) + "."

    def _in_full(self, place: int, idea: RankedIdea) -> Iterator[str]:
        yield f"### {place}. {inline(idea.title)}\n"
        yield f"{inline(idea.description)} *{self._credit(idea)}*\n".lstrip()
        facts = {"Assessment": idea.assessment, "Objection": idea.objection, "First step": idea.first_step}
        for name, text in [*facts.items(), *idea.details.items(), *(("Also proposed by", twin) for twin in idea.twins)]:
            yield from [f"- **{_label(name)}:** {inline(text)}"] if text else ()

    def _in_brief(self, place: int, idea: RankedIdea) -> str:
        head = (
            f"**{place}. {inline(idea.title.rstrip('.'))}.** {inline(idea.description)}"
            if idea.title
            else inline(idea.idea)
        )
        notes = [f"Objection: {idea.objection}"] * bool(idea.objection) + [f"Also by {twin}" for twin in idea.twins]
        return " ".join([f"- {head}", *map(inline, notes), f"*{self._credit(idea)}*"])

    def _legend(self) -> str:
        weights = ", ".join(f"{inline(name)} {weight:g}" for name, weight in self.criteria.items())
        mean = "their mean" if len({*self.criteria.values()}) == 1 else f"their mean, weighted {weights}"
        return (
            "*Each idea was scored on its own, from 1 to 10. More is always better, so a 10 for a cost or a risk means "
            f"very little of it. The score is {mean}. These are judgements, not measurements.*"
        )
