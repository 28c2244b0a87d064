"""The `roundtable` team, and its `Chair`: a discussion among any roles, one speaker at a time."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, Unpack

from pydantic import BaseModel, Field, SkipValidation, create_model, model_validator

from rolebus.actions import Action
from rolebus.errors import UsageError
from rolebus.files.attachments import own_words
from rolebus.llm.window import with_newest
from rolebus.roles import Role
from rolebus.schema import ALL, IDEA_ID, USER_REQUIREMENT, Message, address, addresses
from rolebus.team import Team
from rolebus.teams import prompts
from rolebus.teams.markdown import inline, section
from rolebus.teams.options import (
    Options,
    action_of,
    ask_for,
    checked_rounds,
    configure,
    follow,
    seats_of,
    team_of,
    this_request,
)
from rolebus.templates import render
from rolebus.text import listing, suggestion

PARTICIPANTS = {
    "Supporter": "You make the best case for acting, and improve it where others find a flaw.",
    "Sceptic": "You test each claim, and name the risks and the costs.",
    "Pragmatist": "You look for a decision that can be carried out.",
}
NOBODY = "nobody"

Chooser = Callable[[list[Message]], Role | str | Awaitable[Role | str | None] | None]
NextSpeaker = Literal["in_turn", "model"] | Mapping[str, Iterable[str]] | Chooser
EndedBy = Literal["agreement", "limit", "chair"]


class Minutes(BaseModel):
    """The output of a round table. As text it is Markdown.

    Attributes:
        positions: Where each speaker stood in the end.
        ended_by: "agreement", the "limit" on rounds, or the "chair".
    """

    title: str
    summary: str
    decisions: list[str]
    next_steps: list[str]
    open_points: list[str]
    positions: dict[str, str]
    ended_by: EndedBy

    def __str__(self) -> str:
        ending = {"agreement": "in agreement", "limit": "at its limit", "chair": "when the chair closed it"}
        lists = {"Decisions": self.decisions, "Next steps": self.next_steps, "Open points": self.open_points}
        parts = [f"# {inline(self.title)}", inline(self.summary)]
        parts += [part for name, items in lists.items() for part in section(name, (f"- {inline(i)}" for i in items))]
        parts += section(
            "Positions", (f"- **{inline(name)}:** {inline(text)}" for name, text in self.positions.items())
        )
        return "\n\n".join([*parts, f"*The discussion ended {ending[self.ended_by]}.*"])


class Speak(Action):
    instruction: str = prompts.SPEAK


class ChooseSpeaker(Action):
    prompt: str = prompts.CHOOSE_SPEAKER

    async def run(self, topic: str, said: list[Message], among: dict[str, str], may_end: bool) -> tuple[str, str]:
        """The name, which may be "nobody", and a question for that speaker."""
        name: Any = Literal[(*among, *[NOBODY] * may_end)]
        choice = create_model("NextSpeaker", next=(name, ...), question=(str, ...))
        prompt = with_newest(
            said, lambda kept: render(self.prompt, topic=topic, said=kept, among=among, may_end=may_end)
        )
        chosen = vars(await ask_for(self, prompt, choice))
        return chosen["next"], chosen["question"]


class _Agreement(BaseModel, title="Agreement"):
    unsettled: str
    agreed: bool


class CheckAgreement(Action):
    prompt: str = prompts.CHECK_AGREEMENT

    async def run(self, topic: str, said: list[Message]) -> bool:
        prompt = with_newest(said, lambda kept: render(self.prompt, topic=topic, said=kept))
        return (await ask_for(self, prompt, _Agreement)).agreed


class WriteMinutes(Action):
    prompt: str = prompts.WRITE_MINUTES

    async def run(self, topic: str, said: list[Message], ended_by: EndedBy) -> Minutes:
        speakers = dict.fromkeys(message.sent_from for message in said if message.sent_from)
        stands: dict[str, Any] = {f"on_{place}": (str, Field(alias=name)) for place, name in enumerate(speakers)}
        fields: dict[str, Any] = {name: field.annotation for name, field in Minutes.model_fields.items()}
        del fields["ended_by"]
        fields["positions"] = create_model("Positions", **stands)
        draft = create_model("Minutes", **fields)
        prompt = with_newest(said, lambda kept: render(self.prompt, topic=topic, said=kept, ended_by=ended_by))
        return Minutes(**(await ask_for(self, prompt, draft)).model_dump(by_alias=True), ended_by=ended_by)


def _reads_history(role: Role) -> bool:
    """Whether its actions work from its memory, and not from its news alone."""
    needs = [
        parameter.kind
        for action in role.actions
        for parameter in action.run_parameters()
        if not parameter.has_default or parameter.kind == "history"
    ]
    return bool(role.actions) and "text" not in needs and "message" not in needs and "history" in needs


class Chair(Role):
    """Leads a discussion among the other roles of its team, and ends the run with `Minutes`.

    Args:
        next_speaker: "in_turn"; "model"; for each name, those who may follow, among whom the model chooses; or a
            function of the messages so far that returns a name, or None to end.
        rounds: The limit: so many speeches for each participant, on average.
        until_agreed: Whether it asks its model for agreement, each time that there has been a round of speeches.
    """

    profile: str = "chair of a discussion"
    actions: Any = [ChooseSpeaker, CheckAgreement, WriteMinutes]
    # With these, it acts whenever all the others are done.
    watch: Any = frozenset({USER_REQUIREMENT, ALL})
    wait_for: Any = "idle"
    next_speaker: SkipValidation[NextSpeaker] = Field(default="in_turn", exclude=True)
    rounds: int = Field(default=3, ge=1)
    until_agreed: bool = True
    # Those whom it has called on since the idea; and how many, and which, since the user last spoke.
    _called: list[str] = []
    _speeches: int = 0
    _heard: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(rule := given.get("next_speaker"), Mapping):
            return given | {"next_speaker": {address(name): sorted(addresses(rule[name])) for name in rule}}
        if isinstance(given, dict) and not callable(rule) and rule not in (None, "in_turn", "model"):
            raise UsageError(
                f'next_speaker is "in_turn", "model", a dict of who may follow whom, or a function; got {rule!r}.'
            )
        return given

    async def _react(self) -> Message | None:
        news, memory = self.rc.news, this_request(self)
        if any(message.cause_by == USER_REQUIREMENT for message in news):
            self._speeches, self._heard = 0, []
            self._called = [] if any(message.id == IDEA_ID for message in news) else self._called
        topic, channels = memory[0].content, self.rc.env.message_router.channels.keys()
        # What it hears on a channel must not reach the others through its questions or its minutes.
        said = [each for each in memory[1:] if each.sent_from != self.name and channels.isdisjoint(each.send_to)]
        seats = {name: role for name, role in self.rc.env.roles.items() if role is not self}
        if is_round := seats.keys() <= {*self._heard}:
            self._heard = []
        is_last = self._speeches >= self.rounds * len(seats)
        may_agree = (is_round or is_last) and self.until_agreed and said
        if may_agree and await action_of(self, CheckAgreement).run(topic, said):
            return await self._close(topic, said, "agreement")
        if is_last:
            return await self._close(topic, said, "limit")
        name, question = await self._next(topic, said, seats)
        if name is None:
            return await self._close(topic, said, "chair")
        # One who has not heard the others, or reads only its news, is told what has been said.
        is_informed = seats[name].sees == "all" and _reads_history(seats[name])
        text = render(
            prompts.CALL_ON, name=name, question=question, topic=own_words(topic), said=None if is_informed else said
        )
        self._called, self._heard, self._speeches = [*self._called, name], [*self._heard, name], self._speeches + 1
        return Message(text, role=self.name, cause_by=ChooseSpeaker, send_to={name, self.name})

    async def _next(self, topic: str, said: list[Message], seats: dict[str, Role]) -> tuple[str | None, str]:
        rule, names, last = self.next_speaker, list(seats), self._called[-1] if self._called else ""
        if callable(rule):
            chosen = rule(said)
            name = address(await chosen if inspect.isawaitable(chosen) else chosen)
            self._check_known([name] if name else [], names)
            return name or None, ""
        if rule == "in_turn":
            latest = {name: place for place, name in enumerate(self._called)}
            return min(names, key=lambda name: latest.get(name, -1)), ""
        if isinstance(rule, Mapping):
            self._check_known([] if last else [*rule, *(name for each in rule.values() for name in each)], names)
            allowed = rule.get(last, ()) if last and self._speeches else list(rule)[:1]
            names = [name for name in names if name in allowed]
        else:
            names = [name for name in names if name != last or not self._speeches] or names
        may_end = rule == "model" and self._speeches >= len(seats)
        if len(names) + may_end < 2:
            return next(iter(names), None), ""
        among = {name: seats[name].desc or seats[name].goal or seats[name].profile for name in names}
        name, question = await action_of(self, ChooseSpeaker).run(topic, said, among, may_end)
        return name if name in seats else None, question

    def _check_known(self, given: list[str], names: list[str]) -> None:
        for name in (name for name in given if name not in names):
            hint = suggestion(name, names) or f" There are: {listing(names)}."
            raise UsageError(f'next_speaker names "{name}", who is not at the table.{hint}')

    async def _close(self, topic: str, said: list[Message], ended_by: EndedBy) -> Message | None:
        if not any(message.sent_from for message in said):
            self.fail("Nobody has spoken.")
            return None
        self.finish(minutes := await action_of(self, WriteMinutes).run(topic, said, ended_by))
        return Message(minutes, role=self.name, cause_by=WriteMinutes)


def roundtable(
    participants: Iterable[Role] = (),
    *,
    next_speaker: NextSpeaker = "in_turn",
    rounds: int = 3,
    until_agreed: bool = True,
    **options: Unpack[Options],
) -> Team:
    """A `Chair`, with `next_speaker`, `rounds` and `until_agreed`, and the participants. The output is `Minutes`.

    Args:
        participants: Any roles. One without actions speaks as its profile says. Further ones come from new names in
            `personas` and `humans`; without any, there are a Supporter, a Sceptic and a Pragmatist.
    """
    given = list(participants)
    for role in (role for role in given if not isinstance(role, Role)):
        raise UsageError(f"A participant is a Role instance; got {role!r}.")
    seats = seats_of({} if given else PARTICIPANTS, options, others=("Chair", *(role.name for role in given)))
    chair = Chair(next_speaker=next_speaker, rounds=checked_rounds(rounds, 1), until_agreed=until_agreed)
    *speakers, _ = roles = configure([*given, *(Role(name=n, desc=desc) for n, desc in seats.items()), chair], options)
    for role in (role for role in speakers if not role.rc.runner.remote):
        if not role.actions and type(role) is Role:
            role.actions = [Speak(instruction=prompts.ASK_PERSON_TO_SPEAK) if role.is_human else Speak()]
        follow(role)
        role.sees = "all" if _reads_history(role) else role.sees
    chair.sends = speakers
    return team_of(roles, options)
