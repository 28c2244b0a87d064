"""A running playbook, and its operations: speaking, asking, calling other playbooks, meetings and artifacts."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from rolebus.actions.loop.iterations import emit_once
from rolebus.actions.loop.state import active
from rolebus.errors import RolebusError, UsageError
from rolebus.events import ArtifactSaved
from rolebus.playbooks.frames import USER, Frame, Letter, Meeting, Suspended, Wait
from rolebus.playbooks.program import MEETING_NAMES, USER_NAMES, Agent, Playbook, name_key
from rolebus.runtime import gate
from rolebus.runtime.context import here
from rolebus.runtime.gate import Call
from rolebus.runtime.people import ask_user
from rolebus.runtime.workers import all_of
from rolebus.schema import ALL, Message, as_text
from rolebus.text import listing, sentence, suggestion
from rolebus.tools.tool import Tool
from rolebus.tools.workspace import Workspace, relative

MAX_CALL_DEPTH = 12
MAX_CALLS_A_TURN = 200
MAX_ARTIFACT_BYTES = 2_000_000
_LOG_ENTRIES = 100
# What an agent does with a message that no playbook is for. No playbook's name has such brackets.
RESPOND = Playbook(name="(Respond)")

running: ContextVar[Execution] = ContextVar("rolebus_playbook")


class InvalidOperation(UsageError):
    """A playbook asked for something that cannot be done. The model that chose it is told why."""


class PythonFailed(RolebusError):
    """A `@playbook` function raised. A model that called it is told, as with any tool."""


class AgentRole(Protocol):
    """What a running playbook needs of its role. `PlaybookRole` describes the members."""

    name: str
    actions: Any
    spec: Agent
    tools: list[Any]
    functions: dict[str, Tool]
    evaluators: dict[str, Any]
    variables: dict[str, Any]
    targets: dict[str, str]

    def agents(self) -> dict[str, Agent]: ...
    def peers(self) -> dict[str, str]: ...
    def chat_history(self) -> list[Message]: ...
    async def judge_triggers(self, news: list[str], variables: dict[str, Any], skip: str = "") -> list[Playbook]: ...


def playbook_named(agent: Agent, name: str) -> Playbook:
    if found := RESPOND if name == RESPOND.name else agent.find_playbook(name):
        return found
    raise UsageError(f'{agent.name} has no playbook "{name}".')


def bind_arguments(playbook: Playbook, args: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    given = dict(zip(playbook.parameters, args, strict=False)) | {name.lstrip("$"): v for name, v in named.items()}
    unknown = given.keys() - {*playbook.parameters}
    if unknown or playbook.missing_arguments(given) or len(args) > len(playbook.parameters):
        takes = listing(playbook.parameters) or "no arguments"
        raise InvalidOperation(f"{playbook.name} takes {takes}, but was given {len(args) or listing(given) or 'none'}.")
    return playbook.with_defaults(given)


class Execution:
    """Runs one `Frame` during one turn. All that must outlast the turn is kept in the frame."""

    def __init__(self, role: AgentRole, frame: Frame, parent: Execution | None = None) -> None:
        self.role = role
        self.frame = frame
        self.playbook = playbook_named(role.spec, frame.playbook)
        # The frames of its callers, outermost first, and then its own.
        self.stack: list[Frame] = [*parent.stack, frame] if parent else [frame]
        # Numbers the playbook calls of this turn, across the whole tree.
        self.calls: Iterator[int] = parent.calls if parent else itertools.count(1)

    def callable_playbooks(self) -> Iterator[tuple[str, Playbook]]:
        """The agent's own playbooks, and then the public ones of others, each with its owner."""
        yield from ((self.role.name, playbook) for playbook in self.role.spec.all_playbooks)
        for name, agent in self.role.agents().items():
            if name != self.role.name:
                yield from ((name, each) for each in agent.all_playbooks if each.metadata.get("public"))

    def variables(self) -> dict[str, Any]:
        known = dict(self.role.variables)
        for frame in self.stack:
            known |= frame.arguments | frame.variables
        return known

    def log(self, entry: str) -> None:
        self.frame.log = [*self.frame.log, entry][-_LOG_ENTRIES:]

    def _send(self, text: str, to: Sequence[str], **fields: Any) -> None:
        self.frame.outbox.append(Letter(text=text, to=list(to), cause=self.playbook.name, **fields))

    def _peer(self, name: str) -> str:
        peers = self.role.peers()
        if name_key(name) not in peers:
            hint = f"{suggestion(name, peers.values())} There is: {listing(peers.values()) or 'nobody'}."
            raise InvalidOperation(f'There is no other agent "{name}".{hint}')
        return peers[name_key(name)]

    def _say_to_meeting(self, text: str, meeting: Meeting, **fields: Any) -> None:
        self._send(text, [name for name in meeting.members if name != self.role.name], meeting=meeting, **fields)
        self.log(f"You said to the meeting: {text}")

    def _wait(self, kind: Any, senders: Sequence[str], label: str = "") -> Wait:
        self.frame.waits_begun += 1
        id = f"{self.frame.id}.{self.frame.waits_begun}"
        wait = Wait(kind=kind, id=id, senders=list(senders), label=label, round=here().turn.round)
        self.frame.waits.append(wait)
        return wait

    def say(self, text: str, to: str = "") -> None:
        """To the meeting if there is one, else to the user, unless `to` names someone."""
        frame = self.frame
        if frame.meeting and name_key(to) in ("", *MEETING_NAMES):
            self._say_to_meeting(text, frame.meeting)
        elif not to or (name_key(to) in USER_NAMES and name_key(to) not in self.role.peers()):
            frame.unshown.append(text)
            self.log(f"You told the user: {text}")
        else:
            self._send(text, [self._peer(to)])
            self.log(f"You told {self._peer(to)}: {text}")
        frame.spoke = True

    async def ask_user(self, question: str) -> str:
        # Messages appear only when the turn ends, so what was said before the question is shown with it.
        prompt = "\n\n".join(filter(None, [*self.frame.unshown, question])) or "Your turn."
        self.frame.unshown = []
        answer = await ask_user(prompt)
        if loop := active.get():
            # A dialogue may be longer than the limit, since a person is there to end it.
            loop.iterations.used = 0
        self._send(prompt, [])
        self._send(answer, [], sender=USER)
        self.log(f"You asked: {question} The user answered: {answer}" if question else f"The user said: {answer}")
        self.frame.heard.append(f"{USER}: {answer}")
        return answer

    def ask(self, text: str, to: str = "") -> Wait:
        """Asks an agent, or with no `to`, the whole meeting."""
        meeting, name = self.frame.meeting, self._peer(to) if to or not self.frame.meeting else ""
        self.frame.spoke = True
        if meeting is None or (name and name not in meeting.members):
            self._send(text, [name], id=(wait := self._wait("ask", [name], name)).id)
            self.log(f"You asked {name}: {text}")
        elif meeting.host == self.role.name:
            wait = self._wait("floor", [name] if name else meeting.members[1:])
            self._say_to_meeting(text, meeting, id=wait.id, floor=list(wait.senders))
        else:
            self._say_to_meeting(text, meeting)
            wait = self._wait("message", [meeting.host])
        return wait

    def wait_for_message(self, to: str = "") -> Wait:
        """A host first asks the attendees to speak, so that a meeting in which all wait does not hang."""
        meeting = self.frame.meeting
        if meeting is None:
            return self._wait("message", [self._peer(to)] if to else [])
        if meeting.host != self.role.name:
            return self._wait("message", [meeting.host])
        last = self.frame.outbox[-1] if self.frame.outbox else None
        if last is None or last.meeting is None or last.kind != "say" or last.id:
            return self.ask("Go on.", to)
        wait = self._wait("floor", meeting.members[1:])
        last.id, last.floor = wait.id, list(wait.senders)
        return wait

    def end(self, value: Any, program: bool = False) -> None:
        self.frame.done, self.frame.ends_program = True, program
        if value is not None:
            self.frame.value, self.frame.returned = value, True

    async def save_artifact(self, name: str, summary: str, content: str) -> str:
        try:
            name = relative(name)
        except ValueError as error:
            raise InvalidOperation(sentence(error)) from None
        if len(content.encode(errors="replace")) > MAX_ARTIFACT_BYTES:
            raise InvalidOperation(f"An artifact holds at most {MAX_ARTIFACT_BYTES:,} bytes.")
        await Workspace().save({name: content})
        emit_once(ArtifactSaved, name, content)
        self.log(f'You saved Artifact["{name}"]: {summary}')
        return f'Artifact["{name}"]'

    async def load_artifact(self, name: str) -> str:
        name = re.sub(r"""^Artifact\[["'](.*)["']\]$""", r"\1", name.strip())

        async def perform(call: Call) -> Any:
            saved = here().run.root.state.artifacts
            return {"content": saved[name]} if name in saved else {"known": listing(saved) or "none"}

        # Through the gate, since a turn that is entered again would find what it saved later.
        found = await gate.call("effect", "load artifact", {"artifact": name}, perform)
        if "content" not in found:
            raise InvalidOperation(f'There is no artifact "{name}". Saved so far: {found["known"]}.')
        return str(found["content"])

    def call(self, owner: str, playbook: Playbook, arguments: dict[str, Any], attendees: Sequence[str] = ()) -> Wait:
        if owner != self.role.name:
            wait = self._wait("call", [owner], f"{owner}.{playbook.name}")
            text = f"{playbook.name}({', '.join(f'{name}={as_text(value)}' for name, value in arguments.items())})"
            self._send(text, [owner], kind="call", id=wait.id, playbook=playbook.name, arguments=arguments)
            return wait
        if next(self.calls) > MAX_CALLS_A_TURN or len(self.stack) >= MAX_CALL_DEPTH:
            raise InvalidOperation(
                f"Playbook calls nest at most {MAX_CALL_DEPTH} deep, and a turn makes {MAX_CALLS_A_TURN}."
            )
        invited = [self._peer(name) for name in attendees]
        wait = self._wait("child", [], playbook.name)
        wait.frame = Frame(id=wait.id, playbook=playbook.name, arguments=arguments, meeting=self.frame.meeting)
        wait.frame.unshown, self.frame.unshown = self.frame.unshown, []
        if playbook.metadata.get("meeting"):
            Execution(self.role, wait.frame, self).start_meeting(invited)
        return wait

    def start_meeting(self, invited: Sequence[str] = ()) -> None:
        """Opens a meeting, with the attendees that its playbook names; else those who have a playbook for it."""
        role, playbook = self.role, self.playbook
        named = [self._peer(name) for name in playbook.named_attendees() if name_key(name) != name_key(role.name)]
        likely = [n for n, agent in role.agents().items() if n != role.name and agent.meeting_playbook(playbook.name)]
        members = list(dict.fromkeys([role.name, *([*named, *invited] or likely or role.peers().values())]))
        if len(members) < 2:
            raise playbook.place.error(f"Nobody would attend {playbook.name}. Set required_attendees.")
        id = f"{role.name}.{self.frame.id}"
        self.frame.meeting = meeting = Meeting(id=id, name=playbook.name, host=role.name, members=members)
        self._notify(meeting, "invite", "begins")

    def end_meeting(self) -> None:
        if (meeting := self.frame.meeting) and meeting.id == f"{self.role.name}.{self.frame.id}":
            self._notify(meeting, "adjourn", "is over")

    def _notify(self, meeting: Meeting, kind: str, news: str) -> None:
        if agents := [name for name in meeting.members[1:] if name in self.role.agents()]:
            self._send(f"The meeting {meeting.name} {news}.", agents, kind=kind, meeting=meeting)

    async def resolve(self, waits: list[Wait]) -> None:
        """Runs the playbooks among the waits, all at once. Raises Suspended unless every wait is then over."""
        children = [(wait, wait.frame) for wait in waits if wait.frame is not None]
        await all_of(self._run_child(wait, child) for wait, child in children)
        # In the order of the calls, so that timing changes nothing.
        for wait, child in children:
            self.frame.outbox += child.outbox
            child.outbox = []
            if child.done:
                self._merge_child(wait, child)
        if not self.frame.ends_program and not all(wait.done for wait in waits):
            raise Suspended
        self.frame.waits = [wait for wait in self.frame.waits if not any(wait is each for each in waits)]

    async def _run_child(self, wait: Wait, child: Frame) -> None:
        try:
            await Execution(self.role, child, self).run()
        except PythonFailed as error:
            child.done, child.value, wait.failed = True, str(error), True

    def _merge_child(self, wait: Wait, child: Frame) -> None:
        frame = self.frame
        frame.variables |= child.pop_shared_variables()
        frame.unshown += child.unshown
        frame.heard += child.heard
        frame.spoke = frame.spoke or child.spoke
        wait.frame, wait.done, wait.value = None, True, child.value
        if child.ends_program:
            self.end(child.value if child.returned else None, program=True)

    async def result_of(self, wait: Wait) -> Any:
        await self.resolve([wait])
        if wait.failed:
            raise PythonFailed(wait.value)
        return wait.value

    async def call_now(self, name: str, args: Sequence[Any], named: dict[str, Any]) -> Any:
        """Calls one of the agent's own playbooks from where nothing can wait for a later round."""
        playbook = playbook_named(self.role.spec, name)
        try:
            return await self.result_of(self.call(self.role.name, playbook, bind_arguments(playbook, args, named)))
        except Suspended:
            cause = f"{playbook.name} waits for another agent, so it cannot be called from Python or from a description"
            raise playbook.place.error(f"{cause}. Call it from a step.") from None

    def send_result(self) -> str:
        """Sends a finished outermost playbook's result to whoever asked, or to all. Returns the text for the user."""
        frame, request = self.frame, self.frame.request
        value = as_text(frame.value) if frame.value is not None and (frame.returned or not frame.spoke) else ""
        if request is None:
            if text := "\n\n".join(dict.fromkeys(filter(None, [*frame.unshown, value]))):
                self._send(text, [ALL])
            return text
        if text := "\n\n".join(frame.unshown):
            self._send(text, [])
        if request.meeting is None:
            answer = "Done." if frame.value is None else as_text(frame.value)
            self._send(answer, [request.sender], kind="reply", answers=request.id)
        elif value:
            self.say(value)
        return text

    async def run(self) -> None:
        """Takes the frame as far as it can go in this round."""
        token = running.set(self)
        try:
            await next(each for each in self.role.actions if each.name == self.playbook.name).run(self)
        finally:
            running.reset(token)
