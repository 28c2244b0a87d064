"""Matches incoming messages to waiting playbooks, and addresses the outgoing messages of a meeting."""

from __future__ import annotations

from collections.abc import Container
from itertools import takewhile

from rolebus.playbooks import prompts
from rolebus.playbooks.frames import USER, Frame, Letter, Meeting, Wait
from rolebus.schema import ALL, Message
from rolebus.templates import render

_SILENCE = "Nobody has anything to say."


def _matches(letter: Letter, frame: Frame, wait: Wait, agents: Container[str]) -> bool:
    """Whether a message satisfies a wait that it does not name."""
    if letter.kind not in ("say", "reply") or wait.kind == "call":
        return False
    if letter.sender not in agents:
        # A role written in Python answers with a broadcast, and not before it has heard the question.
        if wait.kind != "message" and letter.round <= wait.round:
            return False
        return letter.sender in wait.senders or (not wait.senders and ALL not in letter.to)
    meeting = frame.meeting.id if frame.meeting and wait.kind != "ask" else None
    if (letter.meeting.id if letter.meeting else None) != meeting or ALL in letter.to:
        return False
    return meeting is not None or not wait.senders or letter.sender in wait.senders


def _receive(wait: Wait, letters: list[Letter], agents: Container[str]) -> None:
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
            if letter.answers == wait.id or (letter.answers not in named and _matches(letter, frame, wait, agents))
        ]
        if wait.kind == "ask":
            taken = [letter for letter in taken if letter.answers == wait.id] or taken[:1]
        if taken:
            _receive(wait, taken, agents)
            inbox[:] = [letter for letter in inbox if not any(letter is each for each in taken)]
    return {root.id for root, _, wait in waits if wait.done}


def answer_host(asked: Letter, meeting: Meeting, sent: list[Letter]) -> list[Letter]:
    """Marks the last remark in `sent` as the answer to the host. With none, returns a message that says so."""
    for letter in reversed(sent):
        if letter.meeting is not None and letter.meeting.id == meeting.id and not letter.answers:
            letter.answers = asked.id
            return []
    silence = Letter(text="(Nothing to say.)", to=[meeting.host], cause=meeting.name, kind="silence", meeting=meeting)
    silence.answers = asked.id
    return [silence]


def for_python_roles(letter: Letter, agents: Container[str], history: list[Message]) -> list[Letter]:
    """A Python role wakes for all that names it. So a remark names it only to ask it, after what it has missed."""
    if letter.meeting is None or letter.kind != "say":
        return [letter]
    letter.to = [name for name in letter.to if name in agents or name in letter.floor]
    minutes = (_missed_remarks(name, letter.meeting, agents, history) for name in letter.floor if name not in agents)
    return [*filter(None, minutes), letter]


def _missed_remarks(name: str, meeting: Meeting, agents: Container[str], history: list[Message]) -> Letter | None:
    letters = (Letter.of(message, agents) for message in reversed(history))
    remarks = (each for each in letters if each.kind == "say" and each.meeting == meeting)
    if not (missed := list(takewhile(lambda each: name not in each.to, remarks))):
        return None
    text = render(prompts.MINUTES, remarks=missed[::-1]).strip()
    return Letter(text=text, to=[name], cause=meeting.name, kind="minutes")
