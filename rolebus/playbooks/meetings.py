"""Who attends a meeting, and how the floor is passed."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

from rolebus.playbooks import prompts
from rolebus.playbooks.frames import Letter, Meeting
from rolebus.playbooks.program import Playbook, key
from rolebus.templates import render

if TYPE_CHECKING:
    from rolebus.playbooks.role import PlaybookRole


def playbook_for(role: PlaybookRole, name: str) -> Playbook | None:
    fit = [each for each in role.spec.playbooks if each.metadata.get("meeting")]
    guests = [each for each in fit if "required_attendees" not in each.metadata]
    return next((each for each in fit if key(each.name) == key(name)), guests[0] if guests else None)


def likely_attendees(role: PlaybookRole, meeting: str) -> list[str]:
    others = {name: other for name, other in role._agents().items() if other is not role}
    return [name for name, other in others.items() if playbook_for(other, meeting)] or list(role._peers().values())


def give_back_the_floor(asked: Letter, meeting: Meeting, sent: list[Letter]) -> list[Letter]:
    """Marks what was said to the meeting as the answer. If there is none, the host is told so."""
    for letter in reversed(sent):
        if letter.meeting is not None and letter.meeting.id == meeting.id and not letter.answers:
            letter.answers = asked.id
            return []
    silence = Letter(text="(Nothing to say.)", to=[meeting.host], cause=meeting.name, kind="silence", meeting=meeting)
    silence.answers = asked.id
    return [silence]


def as_published(role: PlaybookRole, letter: Letter) -> list[Letter]:
    """A Python role reacts to all that names it. So it is named only with the floor, and told what it has missed."""
    meeting, agents = letter.meeting, role._agents()
    if meeting is None or letter.kind != "say":
        return [letter]
    letter.to = [name for name in letter.to if name in agents or name in letter.floor]
    minutes = (_minutes(role, meeting, name) for name in letter.floor if name not in agents)
    return [*filter(None, minutes), letter]


def _minutes(role: PlaybookRole, meeting: Meeting, name: str) -> Letter | None:
    agents = role._agents()
    letters = (Letter.of(message, message.sent_from in agents) for message in reversed(role.rc.history))
    remarks = (each for each in letters if each.kind == "say" and each.meeting == meeting)
    if not (missed := list(takewhile(lambda each: name not in each.to, remarks))):
        return None
    text = render(prompts.MINUTES, remarks=missed[::-1]).strip()
    return Letter(text=text, to=[name], cause=meeting.name, kind="minutes")
