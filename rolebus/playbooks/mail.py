"""Which of an agent's waiting playbooks a message is for."""

from __future__ import annotations

from collections.abc import Container

from rolebus.playbooks.frames import USER, Frame, Letter, Wait
from rolebus.schema import ALL

_SILENCE = "Nobody has anything to say."


def _fits(letter: Letter, frame: Frame, wait: Wait, agents: Container[str]) -> bool:
    """Whether a letter will do for a wait that it does not name."""
    if letter.kind not in ("say", "reply") or wait.kind == "call":
        return False
    if letter.sender not in agents:
        # A role written in Python answers with a broadcast, and not before it has heard the question.
        if wait.kind != "message" and letter.round <= wait.round:
            return False
        return letter.sender in wait.senders or (not wait.senders and ALL not in letter.to)
    here = frame.meeting.id if frame.meeting and wait.kind != "ask" else None
    if (letter.meeting.id if letter.meeting else None) != here or ALL in letter.to:
        return False
    return here is not None or not wait.senders or letter.sender in wait.senders


def _hear(wait: Wait, letters: list[Letter], agents: Container[str]) -> None:
    wait.heard += [f"{letter.sender or USER}: {letter.text}" for letter in letters if letter.kind != "silence"]
    if wait.kind == "floor":
        spoken = {letter.sender for letter in letters if letter.answers == wait.id or letter.sender not in agents}
        wait.senders = [name for name in wait.senders if name not in spoken]
        if not wait.senders:
            wait.done, wait.value = True, "\n\n".join(wait.heard) or _SILENCE
    else:
        texts = wait.heard if wait.kind == "message" else [letter.text for letter in letters]
        wait.done, wait.value = True, "\n\n".join(texts)


def deliver(inbox: list[Letter], frames: list[Frame], agents: Container[str]) -> set[str]:
    """Takes from the inbox what the frames wait for, and returns the ids of those that can go on."""
    waits = [(root, frame, wait) for root in frames for frame, wait in root.open_waits()]
    named = {wait.id for _, _, wait in waits}
    for _, frame, wait in waits:
        taken = [
            letter
            for letter in inbox
            if letter.answers == wait.id or (letter.answers not in named and _fits(letter, frame, wait, agents))
        ]
        if wait.kind == "ask":
            taken = [letter for letter in taken if letter.answers == wait.id] or taken[:1]
        if taken:
            _hear(wait, taken, agents)
            inbox[:] = [letter for letter in inbox if not any(letter is each for each in taken)]
    return {root.id for root, _, wait in waits if wait.done}
