"""An agent of a playbook file as a role: each turn takes its playbooks as far as they can go."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field

from rolebus.actions.action import Action
from rolebus.playbooks import starting, triggers
from rolebus.playbooks.frames import Frame, Letter
from rolebus.playbooks.mail import deliver
from rolebus.playbooks.meetings import as_published, give_back_the_floor
from rolebus.playbooks.program import Agent, Playbook, key
from rolebus.playbooks.starting import NO_IDEA, RESPOND
from rolebus.playbooks.work import Work
from rolebus.roles.context import RoleContext
from rolebus.roles.role import Role
from rolebus.roles.seat import Seat
from rolebus.schema import ALL, IDEA_ID, Message, as_text
from rolebus.tools.tool import Tool


class _Seat(Seat):
    def state(self) -> dict[str, Any]:
        """What `Result.state` shows. The other fields are bookkeeping."""
        return {"variables": super().state()["variables"]}


class PlaybookRole(Role):
    spec: Agent = Field(exclude=True, repr=False)
    tools: list[Any] = Field(exclude=True, repr=False)
    functions: dict[str, Tool] = Field(exclude=True, repr=False)
    # Whether it answers the user when no trigger does, and whether the file has no start trigger.
    leads: bool = Field(exclude=True)
    opens: bool = Field(exclude=True)
    watched: frozenset[str] = Field(exclude=True)

    # These are saved in ledgers under their names, which are therefore fixed.
    variables: dict[str, Any] = {}
    frames: list[Frame] = []
    inbox: list[Letter] = []
    # For each `After ...` trigger, what it has heard; and the triggers on state that were true when last judged.
    heard: dict[str, dict[str, str]] = {}
    holding: list[str] = []
    # The variable that each step has given its result to.
    targets: dict[str, str] = {}
    frames_begun: int = 0
    messages_read: int = 0

    @functools.cached_property
    def rc(self) -> RoleContext:
        return RoleContext(self, _Seat)

    def __copy__(self) -> Self:
        """A role that is a tool is copied for each call, and the copies must share no playbook under way."""
        twin = super().__copy__()
        twin.__dict__.update(Seat.state(self.rc._seat))
        return twin

    def _playbook(self, name: str) -> Playbook:
        found = (each for each in self.spec._all() if key(each.name) == key(name))
        return RESPOND if name == RESPOND.name else next(found)

    def _action(self, name: str) -> Action:
        action: Action = next(each for each in self.actions if each.name == name)
        return action

    def _team(self) -> dict[str, Role]:
        return {self.name: self} if self.rc.env is None or self.rc._seat.alone else self.rc.env._routes.roles

    def _agents(self) -> dict[str, PlaybookRole]:
        return {name: role for name, role in self._team().items() if isinstance(role, PlaybookRole)}

    def _peers(self) -> dict[str, str]:
        return {key(name): name for name in self._team() if name != self.name}

    def _callable(self) -> Iterator[tuple[str, Playbook]]:
        """Its own playbooks, and then the public ones of others, each with its owner."""
        yield from ((self.name, playbook) for playbook in self.spec._all())
        for name, role in self._agents().items():
            yield from ((name, each) for each in role.spec._all() if role is not self and each.metadata.get("public"))

    def _history(self) -> list[Message]:
        agents = self._agents()
        said = (m for m in self.rc.history if m.id != IDEA_ID or m.content != NO_IDEA)
        return [m for m in said if Letter.of(m, m.sent_from in agents).kind in ("say", "reply")]

    def awaited_roles(self) -> list[str]:
        own = (frame for frame in self.frames if frame.request is None)
        waits = (wait for frame in own for _, wait in frame.open_waits())
        names = [name for wait in waits for name in wait.senders or ["a message"]]
        known = self._known()
        for playbook, trigger in ((each, trigger) for each in self.spec._all() for trigger in each.triggers):
            if heard := self.heard.get(triggers.label(playbook, trigger)):
                names += [known[name] for name in triggers.followed(trigger, known) or () if name not in heard]
        return list(dict.fromkeys(names))

    async def _react(self) -> None:
        memory = self.rc.memory._messages
        if any(message.id == IDEA_ID for message in memory[self.messages_read :]):
            self.frames, self.inbox, self.heard = [], [], {}
        self.messages_read = len(memory)
        agents = self._agents()
        news = [Letter.of(message, message.sent_from in agents) for message in self.rc.news]
        sent: list[Letter] = []
        started = await starting.on_the_idea(self)
        self.inbox += [letter for letter in news if letter.kind in ("say", "reply", "silence")]
        await self._advance(started + starting.called(self, news), sent)
        fired = await starting.triggered(self, news, bool(started))
        await self._advance(fired, sent)
        await self._advance(starting.responses(self, user_is_answered=bool(started or fired)), sent)
        self._close(news, sent)

    def _known(self) -> dict[str, Any]:
        roles = self._team().values()
        return {key(part.address_name()): part.address_name() for role in roles for part in (role, *role.actions)}

    async def _advance(self, new: list[Frame], sent: list[Letter]) -> None:
        """One frame at a time, until none can go on."""
        self.frames += new
        ready = {frame.id for frame in new}
        turn = self._turn("_react")
        while turn.ending is None and (ready := ready | deliver(self.inbox, self.frames, self._agents())):
            frame = next(frame for frame in self.frames if frame.id in ready)
            ready.remove(frame.id)
            work = Work(self, frame)
            await work.run()
            self.variables |= {name: value for name, value in frame.variables.items() if name not in frame.arguments}
            frame.variables = {name: value for name, value in frame.variables.items() if name in frame.arguments}
            if frame.done:
                self.frames = [each for each in self.frames if each is not frame]
                self._conclude(work)
            sent += frame.outbox
            frame.outbox = []

    def _conclude(self, work: Work) -> None:
        """Sends a finished playbook's result where it belongs."""
        frame, request = work.frame, work.frame.request
        value = as_text(frame.value) if frame.value is not None and (frame.returned or not frame.spoke) else ""
        if request is None:
            text = "\n\n".join(dict.fromkeys(filter(None, [*frame.unshown, value])))
            if text:
                work.send(text, [ALL])
        else:
            if text := "\n\n".join(frame.unshown):
                work.send(text, [])
            if request.meeting is None:
                answer = "Done." if frame.value is None else as_text(frame.value)
                work.send(answer, [request.sender], kind="reply", answers=request.id)
            elif value:
                work.say(value)
        if frame.ends_program:
            self.finish(text or None)

    def _close(self, news: list[Letter], sent: list[Letter]) -> None:
        """Answers each call to speak, leaves the meetings that are over, and publishes."""
        for letter in news:
            if letter.meeting and self.name in letter.floor:
                sent += give_back_the_floor(letter, letter.meeting, sent)
            if letter.meeting and letter.kind == "adjourn":
                self.frames = [f for f in self.frames if f.meeting is None or f.meeting.id != letter.meeting.id]
        meetings = {each.meeting.id for root in self.frames for each, _ in root.open_waits() if each.meeting}
        self.inbox = [
            letter
            for letter in (self.inbox if self.frames else ())
            if self.name in letter.to
            and letter.kind != "silence"
            and (not letter.meeting or letter.meeting.id in meetings)
        ]
        # A role written in Python answers with a broadcast, so that must wake the agent.
        awaited = {name for frame in self.frames for _, wait in frame.open_waits() for name in wait.senders}
        watch = self.watched | ({ALL} if awaited - self._agents().keys() else set())
        if watch != self.watch:
            self.watch = watch
        for letter in sent:
            for each in as_published(self, letter):
                self.publish_message(each.as_message(self.profile or self.name))
