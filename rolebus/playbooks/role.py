"""An agent of a playbook file as a role: a turn starts playbooks for its news, and runs all until they wait."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import Field

from rolebus.playbooks import messaging, prompts, triggers
from rolebus.playbooks.execution import RESPOND, Execution, playbook_named
from rolebus.playbooks.frames import USER, Frame, Letter
from rolebus.playbooks.program import Agent, Playbook, name_key
from rolebus.roles.role import Role
from rolebus.roles.runner import RoleRunner
from rolebus.runtime.people import ask_user
from rolebus.schema import ALL, IDEA_ID, Message, address
from rolebus.snapshot import snapshot
from rolebus.templates import render
from rolebus.tools.tool import Tool

# The idea of a run that was given none.
NO_IDEA = "Start."


class _Runner(RoleRunner):
    def fields(self) -> dict[str, Any]:
        """The other fields are bookkeeping."""
        return {"variables": snapshot(self.role.variables)}

    def awaited(self) -> list[str]:
        return list(self.role.awaited_roles())


class PlaybookRole(Role):
    # The agent as the file has it, the file's tools, and the agent's `@playbook` functions.
    spec: Agent = Field(exclude=True, repr=False)
    tools: list[Any] = Field(exclude=True, repr=False)
    functions: dict[str, Tool] = Field(exclude=True, repr=False)
    # For each placeholder that is Python, the function from the variables to its text.
    evaluators: dict[str, Any] = Field(default={}, exclude=True, repr=False)
    # Whether it answers the user when no trigger does, and whether the file has no start trigger.
    is_lead: bool = Field(exclude=True)
    opens_run: bool = Field(exclude=True)
    # What it watches while it waits for no Python role.
    base_watch: frozenset[str] = Field(exclude=True)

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

    runner_class: ClassVar[type[RoleRunner]] = _Runner

    def _team(self) -> dict[str, Role]:
        return {self.name: self} if self.rc.env is None or self.rc.runner.alone else self.rc.env.message_router.roles

    def agents(self) -> dict[str, Agent]:
        """The team's roles that come from a playbook file, itself included, by name."""
        return {name: role.spec for name, role in self._team().items() if isinstance(role, PlaybookRole)}

    def peers(self) -> dict[str, str]:
        """The names of all other roles, by their `name_key`."""
        return {name_key(name): name for name in self._team() if name != self.name}

    def _addresses(self) -> dict[str, str]:
        """The names of the team's roles and actions, by their `name_key`."""
        names = (address(part) for role in self._team().values() for part in (role, *role.actions))
        return {name_key(name): name for name in names}

    def chat_history(self) -> list[Message]:
        """Its memory, without calls, meeting notices and the stand-in for an idea."""
        agents = self.agents()
        said = (m for m in self.rc.history if m.id != IDEA_ID or m.content != NO_IDEA)
        return [m for m in said if Letter.of(m, agents).kind in ("say", "reply")]

    def awaited_roles(self) -> list[str]:
        waits = (wait for frame in self.frames if frame.request is None for _, wait in frame.open_waits())
        names = [name for wait in waits for name in wait.senders or ["a message"]]
        known = self._addresses()
        for playbook, trigger in self.spec.all_triggers():
            if heard := self.heard.get(triggers.saved_name(playbook, trigger)):
                names += [known[name] for name in triggers.awaited(trigger, known) or () if name not in heard]
        return list(dict.fromkeys(names))

    async def _react(self) -> None:
        memory = self.rc.memory.messages
        if any(message.id == IDEA_ID for message in memory[self.messages_read :]):
            self.frames, self.inbox, self.heard = [], [], {}
        self.messages_read = len(memory)
        agents = self.agents()
        news = [Letter.of(message, agents) for message in self.rc.news]
        started = await self._frames_for_idea()
        self.inbox += [letter for letter in news if letter.kind in ("say", "reply", "silence")]
        sent = await self._advance(started + self._frames_for_calls(news))
        fired = self._frames_for_after_triggers(news) + await self._frames_for_judged_triggers(news, bool(started))
        sent += await self._advance(fired)
        sent += await self._advance(self._frames_for_unanswered(user_is_answered=bool(started or fired)))
        self._end_turn(news, sent)

    async def _advance(self, new: list[Frame]) -> list[Letter]:
        """Adds the frames, and runs one frame at a time until none can go on. Returns what they send."""
        self.frames += new
        ready = {frame.id for frame in new}
        sent: list[Letter] = []
        turn = self._open_turn("_react")
        while turn.ending is None and (ready := ready | messaging.deliver(self.inbox, self.frames, self.agents())):
            frame = next(frame for frame in self.frames if frame.id in ready)
            ready.remove(frame.id)
            execution = Execution(self, frame)
            await execution.run()
            self.variables |= frame.pop_shared_variables()
            if frame.done:
                self.frames = [each for each in self.frames if each is not frame]
                output = execution.send_result()
                if frame.ends_program:
                    self.finish(output or None)
            sent += frame.outbox
            frame.outbox = []
        return sent

    def _new_frame(self, playbook: Playbook, request: Letter | None = None, **fields: Any) -> Frame:
        self.frames_begun += 1
        frame = Frame(id=str(self.frames_begun), playbook=playbook.name, request=request, **fields)
        if playbook.metadata.get("meeting") and frame.meeting is None:
            Execution(self, frame).start_meeting()
        return frame

    async def _frames_for_idea(self) -> list[Frame]:
        idea = next((message.content for message in self.rc.news if message.id == IDEA_ID), None)
        if idea is None:
            return []
        text = None if idea == NO_IDEA else idea
        playbooks = [each for each in self.spec.all_playbooks if triggers.runs_at_start(each)]
        if self.opens_run and (text is None or not self.spec.all_triggers()):
            playbooks = self.spec.all_playbooks[:1]
        if text is not None and "startup_message" in repr(self.spec.playbooks):
            self.variables["startup_message"] = text
        frames = []
        for playbook in playbooks:
            given = triggers.arguments_for(playbook, text, self.variables)
            first = next(iter(playbook.parameters), "")
            takes_text = first not in self.variables and isinstance(playbook.defaults.get(first), str)
            if text and takes_text and text not in given.values():
                given[first] = text
            for name in playbook.missing_arguments(given):
                given[name] = await ask_user(f"{playbook.name} needs a value for ${name}.")
            frames.append(self._new_frame(playbook, arguments=given))
        return frames

    def _frames_for_calls(self, news: list[Letter]) -> list[Frame]:
        """For the calls of other agents, and for their invitations to meetings."""
        frames = []
        for letter in news:
            if letter.kind == "call":
                playbook = playbook_named(self.spec, letter.playbook)
                frames.append(self._new_frame(playbook, letter, arguments=letter.arguments))
            elif letter.kind == "invite" and letter.meeting:
                guest = self.spec.meeting_playbook(letter.meeting.name)
                if guest is not None and guest.steps:
                    given = triggers.arguments_for(guest, None, self.variables)
                    frames.append(self._new_frame(guest, letter, meeting=letter.meeting, arguments=given))
        return frames

    def _frames_for_after_triggers(self, news: list[Letter]) -> list[Frame]:
        frames, known = [], self._addresses()
        for playbook, trigger in self.spec.all_triggers():
            if (names := triggers.awaited(trigger, known)) is None:
                continue
            heard = self.heard.setdefault(saved_name := triggers.saved_name(playbook, trigger), {})
            for letter in (letter for letter in news if ALL in letter.to):
                heard |= {n: letter.text for n in names if n in (name_key(letter.sender), name_key(letter.cause))}
            if all(name in heard for name in names):
                text = "\n\n".join(dict.fromkeys(heard[name] for name in names))
                del self.heard[saved_name]
                given = triggers.arguments_for(playbook, text, self.variables)
                frames.append(self._new_frame(playbook, arguments=given))
        return frames

    async def _frames_for_judged_triggers(self, news: list[Letter], started: bool) -> list[Frame]:
        unanswered = (each for each in news if each.kind == "say" and any(each is letter for letter in self.inbox))
        fresh = [each for each in unanswered if each.meeting is None and (each.sender or not started)]
        if not fresh or self._open_turn("_react").ending:
            return []
        frames, lines = [], [f"{letter.sender or USER}: {letter.text}" for letter in fresh]
        asked = next((each for each in fresh if each.sender and ALL not in each.to), None)
        for playbook in await self.judge_triggers(lines, self.variables):
            given = triggers.arguments_for(playbook, (asked or fresh[-1]).text, self.variables)
            frames.append(self._new_frame(playbook, asked, arguments=given))
            self.inbox = [letter for letter in self.inbox if letter is not asked]
        return frames

    async def judge_triggers(self, news: list[str], variables: dict[str, Any], skip: str = "") -> list[Playbook]:
        """The playbooks, other than `skip`, that have a trigger which the model finds true.

        With no news, only the triggers that name a variable are judged. Those fire when they become true.
        """
        known = self._addresses()
        pairs = [
            (playbook, trigger)
            for playbook, trigger in self.spec.all_triggers()
            if playbook.name != skip and not playbook.metadata.get("meeting") and (news or "$" in trigger)
            if not triggers.is_start(trigger) and triggers.awaited(trigger, known) is None
        ]
        judged = [trigger for _, trigger in pairs]
        true = [pairs[index] for index in await triggers.judge(judged, news, variables)] if pairs else []
        fired = {playbook.name: playbook for playbook, trigger in true if trigger not in self.holding}
        kept = [trigger for trigger in self.holding if trigger not in judged]
        self.holding = kept + [trigger for _, trigger in true if "$" in trigger]
        return list(fired.values())

    def _frames_for_unanswered(self, user_is_answered: bool) -> list[Frame]:
        """For what is addressed to the agent and has found no playbook."""
        frames = []
        for letter in [each for each in self.inbox if each.kind == "say"]:
            playbook, direct = RESPOND, self.name in letter.to
            if letter.meeting is not None:
                playbook = self.spec.meeting_playbook(letter.meeting.name) or RESPOND
                wanted = self.name in letter.floor and not playbook.steps
            elif not letter.sender:
                python_roles = (role for role in self._team().values() if not isinstance(role, PlaybookRole))
                leads = self.is_lead and not any(letter.cause in role.watch for role in python_roles)
                wanted = (direct or leads) and not user_is_answered
            else:
                # One that wants no answer may be what a playbook under way is about to wait for.
                wanted = direct and (bool(letter.id) or not (self.frames or self.is_human))
            if wanted:
                frame = self._new_frame(playbook, letter if letter.sender else None, meeting=letter.meeting)
                if playbook is RESPOND:
                    prompt = render(prompts.RESPOND, sender=letter.sender or "The user", text=letter.text)
                    frame.description = f"{letter.sender}: {letter.text}" if self.is_human else prompt
                frames.append(frame)
                self.inbox = [each for each in self.inbox if each is not letter]
        return frames

    def _end_turn(self, news: list[Letter], sent: list[Letter]) -> None:
        """Answers each host who asked it to speak, leaves the meetings that are over, and publishes."""
        for letter in news:
            if letter.meeting and self.name in letter.floor:
                sent += messaging.answer_host(letter, letter.meeting, sent)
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
        agents = self.agents()
        awaited = {name for frame in self.frames for _, wait in frame.open_waits() for name in wait.senders}
        watch = self.base_watch | ({ALL} if awaited - agents.keys() else set())
        if watch != self.watch:
            self.watch = watch
        for letter in sent:
            for each in messaging.for_python_roles(letter, agents, self.rc.history):
                self.publish_message(each.as_message(self.profile or self.name))
