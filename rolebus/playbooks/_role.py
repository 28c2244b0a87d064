"""An agent of a playbook file as a role: it turns news into playbook calls, and takes each as far as it can go."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from rolebus._prompts import render
from rolebus.actions.action import Action
from rolebus.playbooks import _triggers, prompts
from rolebus.playbooks._frames import USER, Frame, Letter, Meeting
from rolebus.playbooks._mail import deliver
from rolebus.playbooks._program import Agent, Playbook, key
from rolebus.playbooks._work import Work
from rolebus.roles.role import Role
from rolebus.runtime.people import ask_user
from rolebus.schema import ALL, IDEA_ID, Message, as_text
from rolebus.tools.tool import Tool

# The idea of a run that was given none.
NO_IDEA = "Start."
# What an agent does with a message that no playbook is for. No playbook's name has such brackets.
RESPOND = Playbook(name="(Respond)")


class PlaybookRole(Role):
    spec: Agent = Field(exclude=True, repr=False)
    tools: list[Any] = Field(exclude=True, repr=False)
    functions: dict[str, Tool] = Field(exclude=True, repr=False)
    # Whether it answers the user when no trigger does, and whether the file has no start trigger.
    leads: bool = Field(exclude=True)
    opens: bool = Field(exclude=True)
    watched: frozenset[str] = Field(exclude=True)

    variables: dict[str, Any] = {}
    frames: list[Frame] = []
    inbox: list[Letter] = []
    # For each `After ...` trigger, what it has heard; and the triggers on state that were true when last judged.
    heard: dict[str, dict[str, str]] = {}
    holding: list[str] = []
    # The variable that each step has given its result to.
    targets: dict[str, str] = {}
    begun: int = 0
    read: int = 0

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

    def _for_meeting(self, name: str) -> Playbook | None:
        fit = [each for each in self.spec.playbooks if each.metadata.get("meeting")]
        guests = [each for each in fit if "required_attendees" not in each.metadata]
        return next((each for each in fit if key(each.name) == key(name)), guests[0] if guests else None)

    def _meeting_goers(self, meeting: str) -> list[str]:
        others = {name: role for name, role in self._agents().items() if role is not self}
        return [name for name, role in others.items() if role._for_meeting(meeting)] or list(self._peers().values())

    def _history(self) -> list[Message]:
        agents = self._agents()
        said = (m for m in self.rc.history if m.id != IDEA_ID or m.content != NO_IDEA)
        return [m for m in said if Letter.of(m, m.sent_from in agents).kind in ("say", "reply")]

    def _awaiting(self) -> list[str]:
        own = (frame for frame in self.frames if frame.request is None)
        waits = (wait for frame in own for _, wait in frame.open_waits())
        names = [name for wait in waits for name in wait.senders or ["a message"]]
        known = self._known()
        for playbook, trigger in ((each, trigger) for each in self.spec._all() for trigger in each.triggers):
            if heard := self.heard.get(f"{playbook.name}: {trigger}"):
                names += [known[name] for name in _triggers.followed(trigger, known) or () if name not in heard]
        return list(dict.fromkeys(names))

    async def _react(self) -> None:
        memory = self.rc.memory._messages
        if any(message.id == IDEA_ID for message in memory[self.read :]):
            self.frames, self.inbox, self.heard = [], [], {}
        self.read = len(memory)
        agents = self._agents()
        news = [Letter.of(message, message.sent_from in agents) for message in self.rc.news]
        sent: list[Letter] = []
        started = await self._start()
        self.inbox += [letter for letter in news if letter.kind in ("say", "reply", "silence")]
        await self._advance(started + self._called(news), sent)
        fired = await self._fired(news, bool(started))
        await self._advance(fired, sent)
        await self._advance(self._responses(user_is_answered=bool(started or fired)), sent)
        self._close(news, sent)

    def _begin(self, playbook: Playbook, request: Letter | None = None, **fields: Any) -> Frame:
        self.begun += 1
        frame = Frame(id=str(self.begun), playbook=playbook.name, request=request, **fields)
        if playbook.metadata.get("meeting") and frame.meeting is None:
            Work(self, frame).convene()
        return frame

    def _arguments(self, playbook: Playbook, text: str | None, known: dict[str, Any]) -> dict[str, Any]:
        """Each parameter's variable or default. The first that has neither gets the message's text."""
        given = {name: known[name] for name in playbook.parameters if name in known}
        given = given if playbook._function else playbook.defaults | given
        missing = [name for name in playbook.parameters if name not in given and name not in playbook.defaults]
        return given | ({missing[0]: text} if missing and text is not None else {})

    async def _start(self) -> list[Frame]:
        idea = next((message.content for message in self.rc.news if message.id == IDEA_ID), None)
        if idea is None:
            return []
        text = None if idea == NO_IDEA else idea
        playbooks = [each for each in self.spec._all() if _triggers.starts(each)]
        if self.opens and (text is None or not any(each.triggers for each in self.spec._all())):
            playbooks = self.spec._all()[:1]
        if text is not None and any("startup_message" in step for each in self.spec.playbooks for step in each.steps):
            self.variables["startup_message"] = text
        frames = []
        for playbook in playbooks:
            given = self._arguments(playbook, text, self.variables)
            first = next(iter(playbook.parameters), "")
            if (
                text
                and text not in given.values()
                and first not in self.variables
                and isinstance(playbook.defaults.get(first), str)
            ):
                given[first] = text
            for name in (name for name in playbook.parameters if name not in given and name not in playbook.defaults):
                given[name] = await ask_user(f"{playbook.name} needs a value for ${name}.")
            frames.append(self._begin(playbook, arguments=given))
        return frames

    def _called(self, news: list[Letter]) -> list[Frame]:
        frames = []
        for letter in news:
            if letter.kind == "call":
                frames.append(self._begin(self._playbook(letter.playbook), letter, arguments=letter.arguments))
            elif letter.kind == "invite" and letter.meeting:
                playbook = self._for_meeting(letter.meeting.name)
                if playbook is not None and playbook.steps:
                    given = self._arguments(playbook, None, self.variables)
                    frames.append(self._begin(playbook, letter, meeting=letter.meeting, arguments=given))
        return frames

    def _known(self) -> dict[str, Any]:
        roles = self._team().values()
        return {key(part._address()): part._address() for role in roles for part in (role, *role.actions)}

    async def _judged(self, news: list[str], variables: dict[str, Any], busy: set[str]) -> list[Playbook]:
        """With no news, only the triggers that name a variable are judged. Those fire when they become true."""
        known = self._known()
        pairs = [
            (playbook, trigger)
            for playbook in self.spec._all()
            for trigger in playbook.triggers
            if playbook.name not in busy and not playbook.metadata.get("meeting") and (news or "$" in trigger)
            if not _triggers.is_start(trigger) and _triggers.followed(trigger, known) is None
        ]
        places = await _triggers.judge([trigger for _, trigger in pairs], news, variables) if pairs else []
        true = [pairs[place] for place in places]
        fired = {playbook.name: playbook for playbook, trigger in true if trigger not in self.holding}
        kept = [trigger for trigger in self.holding if trigger not in [judged for _, judged in pairs]]
        self.holding = kept + [trigger for _, trigger in true if "$" in trigger]
        return list(fired.values())

    async def _interrupt(self, work: Work, state_changed: bool) -> bool:
        """Between two steps: calls the playbooks that the user's answers or the new state trigger."""
        heard, work.frame.heard = work.frame.heard, []
        fired = await self._judged(heard, work.variables(), {work.playbook.name}) if heard or state_changed else []
        text = heard[-1].partition(": ")[2] if heard else None
        for playbook in fired:
            work.call(self.name, playbook, self._arguments(playbook, text, work.variables()))
        return bool(fired)

    def _unanswered(self, news: list[Letter]) -> list[Letter]:
        return [each for each in news if each.kind == "say" and any(each is letter for letter in self.inbox)]

    async def _fired(self, news: list[Letter], started: bool) -> list[Frame]:
        frames, known = [], self._known()
        for playbook in self.spec._all():
            for trigger in playbook.triggers:
                if (names := _triggers.followed(trigger, known)) is None:
                    continue
                heard = self.heard.setdefault(place := f"{playbook.name}: {trigger}", {})
                for letter in (letter for letter in news if ALL in letter.to):
                    heard |= {n: letter.text for n in names if n in (key(letter.sender), key(letter.cause))}
                if all(name in heard for name in names):
                    text = "\n\n".join(dict.fromkeys(heard[name] for name in names))
                    del self.heard[place]
                    frames.append(self._begin(playbook, arguments=self._arguments(playbook, text, self.variables)))
        fresh = [each for each in self._unanswered(news) if each.meeting is None and (each.sender or not started)]
        if fresh and not (self.rc._seat.turn and self.rc._seat.turn.ending):
            lines = [f"{letter.sender or USER}: {letter.text}" for letter in fresh]
            for playbook in await self._judged(lines, self.variables, set()):
                asked = next((each for each in fresh if each.sender and ALL not in each.to), None)
                given = self._arguments(playbook, (asked or fresh[-1]).text, self.variables)
                frames.append(self._begin(playbook, asked, arguments=given))
                self.inbox = [letter for letter in self.inbox if letter is not asked]
        return frames

    def _responses(self, user_is_answered: bool) -> list[Frame]:
        """Frames for what is addressed to the agent and has found no playbook."""
        frames = []
        for letter in [each for each in self.inbox if each.kind == "say"]:
            playbook, direct = RESPOND, self.name in letter.to
            if letter.meeting is not None:
                playbook = self._for_meeting(letter.meeting.name) or RESPOND
                wanted = self.name in letter.floor and not playbook.steps
            elif not letter.sender:
                others = (role for role in self._team().values() if not isinstance(role, PlaybookRole))
                leads = self.leads and not any(letter.cause in role.watch for role in others)
                wanted = (direct or leads) and not user_is_answered
            else:
                # One that wants no answer may be what a playbook under way is about to wait for.
                wanted = direct and (bool(letter.id) or not (self.frames or self.is_human))
            if wanted:
                text = render(prompts.RESPOND, sender=letter.sender or "The user", text=letter.text)
                description = (
                    None if playbook is not RESPOND else f"{letter.sender}: {letter.text}" if self.is_human else text
                )
                request = letter if letter.sender else None
                frames.append(self._begin(playbook, request, meeting=letter.meeting, description=description))
                self.inbox = [each for each in self.inbox if each is not letter]
        return frames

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
                sent += _give_back_the_floor(letter, letter.meeting, sent)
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
            self.publish_message(letter.as_message(self.profile or self.name))


def _give_back_the_floor(asked: Letter, meeting: Meeting, sent: list[Letter]) -> list[Letter]:
    """Marks what was said to the meeting as the answer. If there is none, the host is told so."""
    for letter in reversed(sent):
        if letter.meeting is not None and letter.meeting.id == meeting.id and not letter.answers:
            letter.answers = asked.id
            return []
    silence = Letter(text="(Nothing to say.)", to=[meeting.host], cause=meeting.name, kind="silence", meeting=meeting)
    silence.answers = asked.id
    return [silence]
