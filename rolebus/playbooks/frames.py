"""The state of running playbooks, as data, so that one can wait for a message across rounds and restarts.

These classes are saved in ledgers by name, and every release must resume them. So no class or field may be renamed
or given another meaning, and a new field needs a default.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from rolebus.schema import ALL, ENVELOPE, NONE, Message

USER = "User"


class StoredModel(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Meeting(StoredModel):
    id: str
    name: str
    host: str
    members: list[str]


class Letter(StoredModel):
    """A message, with what agents need to pair answers with questions. `id` is set if it wants an answer."""

    text: str
    sender: str = ""
    to: list[str] = [ALL]
    cause: str = ""
    round: int = 0
    kind: Literal["say", "call", "reply", "invite", "adjourn", "silence", "minutes"] = "say"
    id: str = ""
    answers: str = ""
    meeting: Meeting | None = None
    # In a meeting, who is asked to answer.
    floor: list[str] = []
    playbook: str = ""
    arguments: dict[str, Any] = {}

    def as_message(self, profile: str) -> Message:
        extras = self.model_dump(exclude_defaults=True, exclude={"text", "sender", "to", "cause"})
        return Message(
            self.text,
            role="user" if self.sender == USER else profile,
            sent_from=self.sender,
            send_to=self.to or NONE,
            cause_by=self.cause,
            instruct_content={ENVELOPE: extras} if extras else None,
        )

    @classmethod
    def of(cls, message: Message, agents: Container[str]) -> Letter:
        extras = (message.instruct_content or {}).get(ENVELOPE, {}) if message.sent_from in agents else {}
        sent = message.id.partition(":")[0]
        extras = extras | {"round": int(sent) if sent.isdecimal() else 0, "cause": message.cause_by}
        return cls(text=message.content, sender=message.sent_from, to=sorted(message.send_to), **extras)


class Wait(StoredModel):
    """What a frame waits for: a playbook of the same agent (`frame`), or messages from `senders`."""

    kind: Literal["child", "call", "ask", "floor", "message"]
    id: str
    label: str = ""
    round: int = 0
    frame: Frame | None = None
    senders: list[str] = []
    heard: list[str] = []
    done: bool = False
    value: Any = None
    failed: bool = False


class Frame(StoredModel):
    """One call of a playbook. The variables that it sets and the messages that it sends are buffered for its caller."""

    id: str
    playbook: str
    arguments: dict[str, Any] = {}
    # The message that it answers, if another role started it.
    request: Letter | None = None
    meeting: Meeting | None = None
    description: str | None = None
    step: int = 0
    # The variable that gets the step's result.
    variable: str | None = None
    # Whether `waits` are the playbooks that triggers fired after a step.
    interrupted: bool = False
    log: list[str] = []
    variables: dict[str, Any] = {}
    # For the user, and not yet shown; and whether it has said anything to anyone.
    unshown: list[str] = []
    spoke: bool = False
    # What the user has said since triggers were last judged.
    heard: list[str] = []
    outbox: list[Letter] = []
    waits: list[Wait] = []
    waits_begun: int = 0
    # The tool loop that the waits belong to, as tool_loop.py saves it. Its keys are as fixed as these fields.
    loop: dict[str, Any] | None = None
    value: Any = None
    returned: bool = False
    done: bool = False
    ends_program: bool = False

    def pop_shared_variables(self) -> dict[str, Any]:
        """Removes what it has set for the whole agent, which is all but its own parameters."""
        return {name: self.variables.pop(name) for name in list(self.variables) if name not in self.arguments}

    def open_waits(self) -> Iterator[tuple[Frame, Wait]]:
        """Its waits for messages, and those of the playbooks that it has called."""
        for wait in self.waits:
            if wait.frame is not None:
                yield from wait.frame.open_waits()
            elif not wait.done:
                yield self, wait


class Suspended(BaseException):
    """Unwinds a playbook that cannot go on in this round."""
