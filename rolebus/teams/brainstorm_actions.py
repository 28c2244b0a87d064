"""What the roles of a brainstorm ask their models."""

from __future__ import annotations

import functools
import re
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from rolebus.actions import Action
from rolebus.runtime.workers import all_of
from rolebus.teams import prompts
from rolebus.teams.options import ask_for
from rolebus.teams.ranking import Idea, RankedIdea
from rolebus.templates import render

Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], Field(max_length=6)]


def _list_of(item: Any, count: int) -> Any:
    """The schema asks for the count, and a reply with another is still taken."""
    return list[item], Field(min_length=1, json_schema_extra={"minItems": count, "maxItems": count})


@functools.lru_cache(maxsize=256)
def _by_name(title: str, names: tuple[str, ...], kind: Any) -> type[BaseModel]:
    """A value for each name, so that the schema lets none be left out."""
    fields: dict[str, Any] = {f"on_{place}": (kind, Field(alias=name)) for place, name in enumerate(names)}
    return create_model(title, **fields)


def _is_from(topic: str, name: str) -> bool:
    """A small model makes up details that nobody has asked for."""
    words = re.findall(r"\w+", name.casefold())
    return 0 < len(words) <= 8 and 2 * sum(word in topic.casefold() for word in words) > len(words)


class Brief(BaseModel):
    """The moderator's request to the viewpoints: for each its standpoint and how many ideas, and the ideas so far."""

    text: str
    standpoints: dict[str, str]
    counts: dict[str, int]
    earlier: dict[int, str] = {}
    follow_up: str = ""

    def __str__(self) -> str:
        return self.text


class Objections(BaseModel):
    by_number: dict[int, str]

    def __str__(self) -> str:
        return "\n".join(f"{number}: {text}" for number, text in self.by_number.items())


class Shortlist(BaseModel):
    """The ideas that the critic is to look at, by number."""

    ideas: dict[int, str]

    def __str__(self) -> str:
        return render(prompts.ASK_FOR_OBJECTIONS, ideas=self.ideas)


class Frame(Action):
    """Fits the viewpoints to the topic, and finds what the user wants the ideas judged on."""

    prompt: str = prompts.FRAME

    async def run(self, topic: str, viewpoints: dict[str, str]) -> dict[str, Any]:
        seats = _by_name("Standpoints", tuple(viewpoints), Text)
        frame = create_model("Frame", title=Text, standpoints=seats, criteria=Names, details=Names)
        prompt = render(self.prompt, topic=topic, viewpoints=viewpoints)
        found = (await ask_for(self, prompt, frame, temperature=0.5)).model_dump(by_alias=True)
        return found | {"details": [name for name in dict.fromkeys(found["details"]) if _is_from(topic, name)]}


class Propose(Action):
    """Alone, it lists many rough directions first, and then works out those that differ most."""

    prompt: str = prompts.PROPOSE
    directions_prompt: str = prompts.LIST_DIRECTIONS
    build_prompt: str = prompts.BUILD_ON

    async def run(self, topic: str, standpoint: str, count: int, earlier: dict[int, str], follow_up: str) -> list[Idea]:
        known = {"topic": topic, "standpoint": standpoint, "count": count}
        fields: dict[str, Any] = {"builds_on": (list[int], Field(max_length=5))} if earlier else {}
        schema = create_model(
            "Ideas", ideas=_list_of(create_model("Idea", **fields, title=Text, description=Text), count)
        )
        if earlier:
            prompt = render(self.build_prompt, earlier=earlier, follow_up=follow_up, **known)
        else:
            rough = create_model("Directions", directions=_list_of(Text, 2 * count))
            listed = await ask_for(self, render(self.directions_prompt, **known), rough, 0.9, 200 + 60 * count)
            prompt = render(self.prompt, **listed.model_dump(), **known)
        return [
            Idea(**idea) for idea in (await ask_for(self, prompt, schema, 0.8, 300 + 150 * count)).model_dump()["ideas"]
        ]


class _Twins(BaseModel, title="Twins"):
    twins: list[list[int]]


class _Same(BaseModel, title="Comparison"):
    difference: str
    same: bool


class FindTwins(Action):
    """Pairs of ideas that say the same. A glance over a long list finds too many, so each pair is then compared."""

    prompt: str = prompts.FIND_TWINS
    compare_prompt: str = prompts.COMPARE

    async def run(self, topic: str, ideas: dict[int, str], new: set[int]) -> list[tuple[int, int]]:
        found = await ask_for(self, render(self.prompt, topic=topic, ideas=ideas), _Twins)
        groups = (sorted(ideas.keys() & group) for group in found.twins)
        pairs = list(dict.fromkeys((group[0], other) for group in groups for other in group[1:] if other in new))
        asked = (render(self.compare_prompt, topic=topic, one=ideas[one], other=ideas[other]) for one, other in pairs)
        verdicts = await all_of(ask_for(self, prompt, _Same) for prompt in asked)
        return [pair for pair, verdict in zip(pairs, verdicts, strict=True) if verdict.same]


class _Objection(BaseModel, title="Objection"):
    objection: Text


class Critique(Action):
    prompt: str = prompts.CRITIQUE

    async def run(self, topic: str, ideas: dict[int, str]) -> Objections:
        asked = (render(self.prompt, topic=topic, idea=idea) for idea in ideas.values())
        found = await all_of(ask_for(self, prompt, _Objection) for prompt in asked)
        return Objections(by_number={number: each.objection for number, each in zip(ideas, found, strict=True)})


class Score(Action):
    """Judges one idea, with no other in sight and no author, so that their order cannot matter."""

    prompt: str = prompts.SCORE

    async def run(self, topic: str, idea: RankedIdea, criteria: dict[str, float], critique: str) -> RankedIdea:
        marks = _by_name("Scores", tuple(criteria), Annotated[int, Field(ge=1, le=10)])
        prompt = render(
            self.prompt, topic=topic, idea=idea.idea, objection=idea.objection or critique, criteria=criteria
        )
        found = (await ask_for(self, prompt, create_model("Judgement", assessment=Text, scores=marks))).model_dump(
            by_alias=True
        )
        return idea.model_copy(update=found)


class PlanStart(Action):
    """The first step of one idea, and what else the user wants to know of it."""

    prompt: str = prompts.PLAN_START

    async def run(self, topic: str, idea: RankedIdea, details: list[str]) -> RankedIdea:
        more: dict[str, Any] = {"details": _by_name("Details", tuple(details), Text)} if details else {}
        prompt = render(self.prompt, topic=topic, idea=idea.idea, objection=idea.objection, details=details)
        found = await ask_for(self, prompt, create_model("Start", first_step=Text, **more))
        return idea.model_copy(update=found.model_dump(by_alias=True))


class _Summary(BaseModel, title="Summary"):
    summary: Text


class Summarise(Action):
    prompt: str = prompts.SUMMARISE_IDEAS

    async def run(self, topic: str, top: dict[int, RankedIdea], count: int, follow_up: str) -> str:
        prompt = render(self.prompt, topic=topic, top=top, count=count, follow_up=follow_up)
        return (await ask_for(self, prompt, _Summary)).summary


class Criterion(BaseModel):
    name: Text
    weight: float = Field(gt=0, lt=1e6)


class FollowUp(BaseModel):
    new_ideas: int = Field(ge=0, le=100)
    criteria: list[Criterion]


class ReadFollowUp(Action):
    prompt: str = prompts.READ_FOLLOW_UP

    async def run(self, topic: str, ideas: list[RankedIdea], criteria: dict[str, float], follow_up: str) -> FollowUp:
        prompt = render(self.prompt, topic=topic, ideas=ideas, criteria=criteria, follow_up=follow_up)
        return await ask_for(self, prompt, FollowUp)
