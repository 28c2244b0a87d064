"""A frame at work, and the moves that it can make."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rolebus.errors import RolebusError, UsageError
from rolebus.events import ArtifactSaved
from rolebus.playbooks.frames import USER, Frame, Letter, Meeting, Suspended, Wait
from rolebus.playbooks.meetings import likely_attendees
from rolebus.playbooks.program import THE_MEETING, THE_USER, Playbook, key
from rolebus.runtime.calls import Call, through_gate
from rolebus.runtime.iterations import announce, count_afresh, here
from rolebus.runtime.people import ask_user
from rolebus.runtime.workers import all_of
from rolebus.schema import as_text
from rolebus.text import listing, sentence, suggestion
from rolebus.tools.workspace import Workspace, relative

if TYPE_CHECKING:
    from rolebus.playbooks.role import PlaybookRole

MAX_CALL_DEPTH = 12
MAX_CALLS_A_TURN = 200
MAX_ARTIFACT_BYTES = 2_000_000
_LOG_ENTRIES = 100

working: ContextVar[Work] = ContextVar("rolebus_playbook")


class Refused(UsageError):
    """A move that cannot be made. The model that chose it is told why."""


def bound(playbook: Playbook, args: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    given = dict(zip(playbook.parameters, args, strict=False)) | {name.lstrip("$"): v for name, v in named.items()}
    missing = [name for name in playbook.parameters if name not in given and name not in playbook.defaults]
    if missing or len(args) > len(playbook.parameters) or given.keys() - {*playbook.parameters}:
        takes = listing(playbook.parameters) or "no arguments"
        raise Refused(f"{playbook.name} takes {takes}, but was given {len(args) or listing(given) or 'none'}.")
    return given if playbook._function else playbook.defaults | given


class Work:
    def __init__(self, role: PlaybookRole, frame: Frame, parent: Work | None = None) -> None:
        self.role = role
        self.frame = frame
        self.parent = parent
        self.playbook = role._playbook(frame.playbook)
        # The playbook calls of this turn, across the whole tree.
        self._calls: list[int] = parent._calls if parent else [0]

    def chain(self) -> Iterator[Work]:
        """The works that led to this one, outermost first, and then itself."""
        yield from self.parent.chain() if self.parent else ()
        yield self

    def variables(self) -> dict[str, Any]:
        known = dict(self.role.variables)
        for work in self.chain():
            known |= work.frame.arguments | work.frame.variables
        return known

    def note(self, entry: str) -> None:
        self.frame.log = [*self.frame.log, entry][-_LOG_ENTRIES:]

    def send(self, text: str, to: Sequence[str], **fields: Any) -> None:
        self.frame.outbox.append(Letter(text=text, to=list(to), cause=self.playbook.name, **fields))

    def peer(self, name: str) -> str:
        peers = self.role._peers()
        if key(name) not in peers:
            known = listing(peers.values()) or "nobody"
            raise Refused(f'There is no other agent "{name}".{suggestion(name, peers.values())} There is: {known}.')
        return peers[key(name)]

    def _to_the_meeting(self, text: str, meeting: Meeting, **fields: Any) -> None:
        self.send(text, [name for name in meeting.members if name != self.role.name], meeting=meeting, **fields)
        self.note(f"You said to the meeting: {text}")

    def _wait(self, kind: Any, senders: Sequence[str], label: str = "") -> Wait:
        wait = Wait(kind=kind, id=self.frame.new_wait_id(), senders=list(senders), label=label, round=here().turn.round)
        self.frame.waits.append(wait)
        return wait

    def say(self, text: str, to: str = "") -> None:
        """To the meeting if there is one, else to the user, unless `to` names someone."""
        frame = self.frame
        if frame.meeting and key(to) in ("", *THE_MEETING):
            self._to_the_meeting(text, frame.meeting)
        elif not to or (key(to) in THE_USER and key(to) not in self.role._peers()):
            frame.unshown.append(text)
            self.note(f"You told the user: {text}")
        else:
            self.send(text, [self.peer(to)])
            self.note(f"You told {self.peer(to)}: {text}")
        frame.spoke = True

    async def ask_user(self, question: str) -> str:
        # Messages appear only when the turn ends, so what was said before the question is shown with it.
        prompt = "\n\n".join(filter(None, [*self.frame.unshown, question])) or "Your turn."
        self.frame.unshown = []
        answer = await ask_user(prompt)
        count_afresh()
        self.send(prompt, [])
        self.send(answer, [], sender=USER)
        self.note(f"You asked: {question} The user answered: {answer}" if question else f"The user said: {answer}")
        self.frame.heard.append(f"{USER}: {answer}")
        return answer

    def ask(self, text: str, to: str = "") -> Wait:
        """Asks an agent, or with no `to`, the whole meeting."""
        meeting, name = self.frame.meeting, self.peer(to) if to or not self.frame.meeting else ""
        self.frame.spoke = True
        if meeting is None or (name and name not in meeting.members):
            self.send(text, [name], id=(wait := self._wait("ask", [name], name)).id)
            self.note(f"You asked {name}: {text}")
        elif meeting.host == self.role.name:
            wait = self._wait("floor", [name] if name else meeting.members[1:])
            self._to_the_meeting(text, meeting, id=wait.id, floor=list(wait.senders))
        else:
            self._to_the_meeting(text, meeting)
            wait = self._wait("message", [meeting.host])
        return wait

    def listen(self, to: str = "") -> Wait:
        """Waits for a message. A host gives the floor, so that a meeting in which all wait does not hang."""
        meeting = self.frame.meeting
        if meeting is None:
            return self._wait("message", [self.peer(to)] if to else [])
        if meeting.host != self.role.name:
            return self._wait("message", [meeting.host])
        last = self.frame.outbox[-1] if self.frame.outbox else None
        if last is None or last.meeting is None or last.kind != "say" or last.id:
            return self.ask("Go on.", to)
        wait = self._wait("floor", meeting.members[1:])
        last.id, last.floor = wait.id, list(wait.senders)
        return wait

    def end(self, value: Any, program: bool = False) -> None:
        frame = self.frame
        frame.done, frame.ends_program = True, program
        if value is not None:
            frame.value, frame.returned = value, True

    async def save_artifact(self, name: str, summary: str, content: str) -> str:
        try:
            name = relative(name)
        except ValueError as error:
            raise Refused(sentence(error)) from None
        if len(content.encode(errors="replace")) > MAX_ARTIFACT_BYTES:
            raise Refused(f"An artifact holds at most {MAX_ARTIFACT_BYTES:,} bytes.")
        await Workspace().save({name: content})
        announce(ArtifactSaved, name, content)
        self.note(f'You saved Artifact["{name}"]: {summary}')
        return f'Artifact["{name}"]'

    async def load_artifact(self, name: str) -> str:
        name = re.sub(r"""^Artifact\[["'](.*)["']\]$""", r"\1", name.strip())

        async def perform(call: Call) -> Any:
            saved = {event.name: event.content for event in here().turn.gate.root.noted if type(event) is ArtifactSaved}
            return {"content": saved[name]} if name in saved else {"known": listing(saved) or "none"}

        # Through the gate, since a turn that is entered again would find what it saved later.
        found = await through_gate("effect", "load artifact", {"artifact": name}, perform)
        if "content" not in found:
            raise Refused(f'There is no artifact "{name}". Saved so far: {found["known"]}.')
        return str(found["content"])

    def call(self, owner: str, playbook: Playbook, arguments: dict[str, Any], attendees: Sequence[str] = ()) -> Wait:
        if owner != self.role.name:
            wait = self._wait("call", [owner], f"{owner}.{playbook.name}")
            text = f"{playbook.name}({', '.join(f'{name}={as_text(value)}' for name, value in arguments.items())})"
            self.send(text, [owner], kind="call", id=wait.id, playbook=playbook.name, arguments=arguments)
            return wait
        self._calls[0] += 1
        if len(list(self.chain())) >= MAX_CALL_DEPTH or self._calls[0] > MAX_CALLS_A_TURN:
            raise Refused(f"Playbook calls nest at most {MAX_CALL_DEPTH} deep, and a turn makes {MAX_CALLS_A_TURN}.")
        invited = [self.peer(name) for name in attendees]
        wait = self._wait("child", [], playbook.name)
        wait.frame = Frame(id=wait.id, playbook=playbook.name, arguments=arguments, meeting=self.frame.meeting)
        wait.frame.unshown, self.frame.unshown = self.frame.unshown, []
        if playbook.metadata.get("meeting"):
            Work(self.role, wait.frame, self).convene(invited)
        return wait

    def convene(self, invited: Sequence[str] = ()) -> None:
        """Opens a meeting, with the attendees that its playbook names; else those who have a playbook for it."""
        named = [
            *self.playbook.metadata.get("required_attendees", ()),
            *self.playbook.metadata.get("optional_attendees", ()),
        ]
        names = [*(self.peer(name) for name in named if key(name) not in (*THE_USER, key(self.role.name))), *invited]
        members = list(dict.fromkeys([self.role.name, *(names or likely_attendees(self.role, self.playbook.name))]))
        if len(members) < 2:
            raise UsageError(
                f"{self.playbook._place}: Nobody would attend {self.playbook.name}. Set required_attendees."
            )
        self.frame.meeting = Meeting(
            id=f"{self.role.name}.{self.frame.id}", name=self.playbook.name, host=self.role.name, members=members
        )
        self._notify("invite", "begins")

    def adjourn(self) -> None:
        if self.frame.meeting and self.frame.meeting.id == f"{self.role.name}.{self.frame.id}":
            self._notify("adjourn", "is over")

    def _notify(self, kind: str, news: str) -> None:
        meeting = self.frame.meeting
        assert meeting is not None
        if agents := [name for name in meeting.members[1:] if name in self.role._agents()]:
            self.send(f"The meeting {meeting.name} {news}.", agents, kind=kind, meeting=meeting)

    async def settle(self, waits: list[Wait]) -> None:
        """Runs the playbooks among the waits, all at once. Raises Suspended unless every wait is then over."""
        children = [(wait, wait.frame) for wait in waits if wait.frame is not None]
        await all_of(self._run_child(wait, child) for wait, child in children)
        # In the order of the calls, so that timing changes nothing.
        for wait, child in children:
            self.frame.outbox += child.outbox
            child.outbox = []
            if child.done:
                self._take_over(wait, child)
        if not self.frame.ends_program and not all(wait.done for wait in waits):
            raise Suspended
        self.frame.waits = [wait for wait in self.frame.waits if not any(wait is each for each in waits)]

    async def _run_child(self, wait: Wait, child: Frame) -> None:
        work = Work(self.role, child, self)
        try:
            await work.run()
        except PythonFailed as error:
            child.done, child.value, wait.failed = True, str(error), True

    def _take_over(self, wait: Wait, child: Frame) -> None:
        frame = self.frame
        frame.variables |= {name: value for name, value in child.variables.items() if name not in child.arguments}
        frame.unshown += child.unshown
        frame.heard += child.heard
        frame.spoke = frame.spoke or child.spoke
        wait.frame, wait.done, wait.value = None, True, child.value
        if child.ends_program:
            self.end(child.value if child.returned else None, program=True)

    async def outcome(self, wait: Wait) -> Any:
        await self.settle([wait])
        if wait.failed:
            raise PythonFailed(wait.value)
        return wait.value

    async def call_now(self, name: str, args: Sequence[Any], named: dict[str, Any]) -> Any:
        """Calls one of the agent's own playbooks from where nothing can wait for a later round."""
        playbook = self.role._playbook(name)
        try:
            return await self.outcome(self.call(self.role.name, playbook, bound(playbook, args, named)))
        except Suspended:
            raise UsageError(
                f"{playbook._place}: {playbook.name} waits for another agent, so it cannot be called from Python or "
                "from a description. Call it from a step."
            ) from None

    async def run(self) -> None:
        """Takes the frame as far as it can go in this round."""
        token = working.set(self)
        try:
            await self.role._action(self.playbook.name).run(self)
        finally:
            working.reset(token)


class PythonFailed(RolebusError):
    """A `@playbook` function raised. A model that called it is told, as with any tool."""
