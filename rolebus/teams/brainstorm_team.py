"""The `brainstorm` team: viewpoints that speak at once, a critic, and a moderator who ranks."""

from __future__ import annotations

import functools
from typing import Any, Literal, Unpack

from pydantic import BaseModel, Field, create_model

from rolebus.actions import Action
from rolebus.roles import Role
from rolebus.schema import USER_REQUIREMENT, Message
from rolebus.team import Team
from rolebus.teams import prompts
from rolebus.teams.options import Options, ask_for, checked_rounds, configure, follow, request_of, team_of
from rolebus.templates import render
from rolebus.text import name_key

VIEWPOINTS = {
    "Visionary": "You look for the bold idea that nobody has tried.",
    "Pragmatist": "You look for the cheapest thing that can start next week.",
    "Advocate": "You look for what the people affected would want most.",
}


class Idea(BaseModel):
    title: str = Field(min_length=1)
    description: str = Field(min_length=1)

    def __str__(self) -> str:
        return f"{self.title.rstrip('.')}. {self.description}"


class RankedIdea(BaseModel):
    """An `idea`, the name of its `author`, and the moderator's `assessment` of it."""

    author: str
    idea: str
    assessment: str


class Ranking(BaseModel):
    """Every viewpoint's last idea, the best first."""

    ideas: list[RankedIdea]

    def __str__(self) -> str:
        lines = (f"{place}. {i.author}: {i.idea}\n   {i.assessment}" for place, i in enumerate(self.ideas, 1))
        return "\n".join(lines)


@functools.lru_cache(maxsize=64)
def _for_each(authors: tuple[str, ...]) -> type[BaseModel]:
    """A sentence for each author, so that the schema lets nobody be left out."""
    fields: dict[str, Any] = {f"on_{place}": (str, Field(alias=name)) for place, name in enumerate(authors)}
    return create_model("ByAuthor", **fields)


@functools.lru_cache(maxsize=64)
def _judgement(authors: tuple[str, ...]) -> type[BaseModel]:
    author: Any = Literal[authors]
    ranking = Field(json_schema_extra={"minItems": len(authors), "maxItems": len(authors)}, min_length=1)
    return create_model("Judgement", assessments=(_for_each(authors), ...), ranking=(list[author], ranking))


def _lines(by_author: dict[str, str]) -> str:
    return "\n".join(f"{author}: {text}" for author, text in by_author.items())


class Propose(Action):
    prompt: str = prompts.PROPOSE

    async def run(self, topic: str, viewpoint: str, feedback: str) -> Idea:
        prompt = render(self.prompt, topic=topic, viewpoint=viewpoint, feedback=feedback)
        return await ask_for(self, prompt, Idea, temperature=0.7)


class Critique(Action):
    prompt: str = prompts.CRITIQUE

    async def run(self, topic: str, ideas: dict[str, str]) -> str:
        risks = await ask_for(self, render(self.prompt, topic=topic, ideas=ideas), _for_each(tuple(ideas)))
        return _lines(risks.model_dump(by_alias=True))


class Rank(Action):
    prompt: str = prompts.RANK

    async def run(self, topic: str, ideas: dict[str, str], critique: str) -> Ranking:
        prompt = render(self.prompt, topic=topic, ideas=ideas, critique=critique)
        judged = (await ask_for(self, prompt, _judgement(tuple(ideas)))).model_dump(by_alias=True)
        # Whoever the model repeats counts once, and whoever it leaves out comes last.
        order = dict.fromkeys([*judged["ranking"], *ideas])
        return Ranking(ideas=[RankedIdea(author=a, idea=ideas[a], assessment=judged["assessments"][a]) for a in order])


class Viewpoint(Role):
    actions: Any = [Propose]

    async def _act(self) -> Message:
        feedback = "\n".join(message.content for message in self.rc.news if message.cause_by != USER_REQUIREMENT)
        return Message(await self.actions[0].run(request_of(self), self.desc, feedback), role=self.name)


class Critic(Role):
    desc: str = "You find what is weak in an idea, and say it plainly."
    actions: Any = [Critique]

    async def _act(self) -> Message:
        ideas = {message.sent_from: message.content for message in self.rc.news}
        return Message(await self.actions[0].run(request_of(self), ideas), role=self.name)


class Moderator(Role):
    actions: Any = [Rank]
    critic: str = "Critic"
    rounds: int = 1
    heard: int = 0

    async def _act(self) -> Message:
        ideas = {message.sent_from: message.content for message in self.rc.news}
        critique = ideas.pop(self.critic, "")
        self.heard = (self.heard + 1) % self.rounds
        if self.heard:
            feedback = render(prompts.REFINE, ideas=_lines(ideas), critique=critique)
            return Message(feedback, role=self.name, send_to=ideas)
        ranking = await self.actions[0].run(request_of(self), ideas, critique)
        self.finish(ranking)
        return Message(ranking, role=self.name)


def brainstorm(*, rounds: int = 1, **options: Unpack[Options]) -> Team:
    """Viewpoints propose and the Critic objects, `rounds` times; then the Moderator ranks. The output is a `Ranking`.

    If `personas` has a name that is not one of the team's, its viewpoints replace the three built-in ones.
    """
    named = [name for name in options.get("personas", {}) if name_key(name) not in ("critic", "moderator")]
    own = any(name_key(name) not in map(name_key, VIEWPOINTS) for name in named)
    defaults = [Viewpoint(name=name, desc=VIEWPOINTS.get(name, "")) for name in (named if own else VIEWPOINTS)]
    default_moderator = Moderator(rounds=checked_rounds(rounds, 1))
    *viewpoints, critic, moderator = roles = configure([*defaults, Critic(), default_moderator], options)
    default_moderator.critic = critic.name
    follow(critic, *viewpoints, wait=True)
    follow(moderator, *viewpoints, critic, wait=True)
    return team_of(roles, options)
