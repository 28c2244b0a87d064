"""Which of an agent's playbooks its news starts, and with what arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rolebus.playbooks import prompts, triggers
from rolebus.playbooks.frames import USER, Frame, Letter
from rolebus.playbooks.meetings import playbook_for
from rolebus.playbooks.program import Playbook, key
from rolebus.playbooks.work import Work
from rolebus.runtime.people import ask_user
from rolebus.schema import ALL, IDEA_ID
from rolebus.templates import render

if TYPE_CHECKING:
    from rolebus.playbooks.role import PlaybookRole

# The idea of a run that was given none.
NO_IDEA = "Start."
# What an agent does with a message that no playbook is for. No playbook's name has such brackets.
RESPOND = Playbook(name="(Respond)")


def _begin(role: PlaybookRole, playbook: Playbook, request: Letter | None = None, **fields: Any) -> Frame:
    role.frames_begun += 1
    frame = Frame(id=str(role.frames_begun), playbook=playbook.name, request=request, **fields)
    if playbook.metadata.get("meeting") and frame.meeting is None:
        Work(role, frame).convene()
    return frame


def _arguments(playbook: Playbook, text: str | None, known: dict[str, Any]) -> dict[str, Any]:
    """Each parameter's variable or default. The first that has neither gets the message's text."""
    given = {name: known[name] for name in playbook.parameters if name in known}
    given = given if playbook._function else playbook.defaults | given
    missing = [name for name in playbook.parameters if name not in given and name not in playbook.defaults]
    return given | ({missing[0]: text} if missing and text is not None else {})


async def on_the_idea(role: PlaybookRole) -> list[Frame]:
    idea = next((message.content for message in role.rc.news if message.id == IDEA_ID), None)
    if idea is None:
        return []
    text = None if idea == NO_IDEA else idea
    playbooks = [each for each in role.spec._all() if triggers.starts(each)]
    if role.opens and (text is None or not any(each.triggers for each in role.spec._all())):
        playbooks = role.spec._all()[:1]
    if text is not None and "startup_message" in repr(role.spec.playbooks):
        role.variables["startup_message"] = text
    frames = []
    for playbook in playbooks:
        given = _arguments(playbook, text, role.variables)
        first = next(iter(playbook.parameters), "")
        if (
            text
            and text not in given.values()
            and first not in role.variables
            and isinstance(playbook.defaults.get(first), str)
        ):
            given[first] = text
        for name in (name for name in playbook.parameters if name not in given and name not in playbook.defaults):
            given[name] = await ask_user(f"{playbook.name} needs a value for ${name}.")
        frames.append(_begin(role, playbook, arguments=given))
    return frames


def called(role: PlaybookRole, news: list[Letter]) -> list[Frame]:
    """Frames for the calls of other agents, and for their invitations."""
    frames = []
    for letter in news:
        if letter.kind == "call":
            frames.append(_begin(role, role._playbook(letter.playbook), letter, arguments=letter.arguments))
        elif letter.kind == "invite" and letter.meeting:
            playbook = playbook_for(role, letter.meeting.name)
            if playbook is not None and playbook.steps:
                given = _arguments(playbook, None, role.variables)
                frames.append(_begin(role, playbook, letter, meeting=letter.meeting, arguments=given))
    return frames


async def _judged(role: PlaybookRole, news: list[str], variables: dict[str, Any], busy: set[str]) -> list[Playbook]:
    """With no news, only the triggers that name a variable are judged. Those fire when they become true."""
    known = role._known()
    pairs = [
        (playbook, trigger)
        for playbook in role.spec._all()
        for trigger in playbook.triggers
        if playbook.name not in busy and not playbook.metadata.get("meeting") and (news or "$" in trigger)
        if not triggers.is_start(trigger) and triggers.followed(trigger, known) is None
    ]
    places = await triggers.judge([trigger for _, trigger in pairs], news, variables) if pairs else []
    true = [pairs[place] for place in places]
    fired = {playbook.name: playbook for playbook, trigger in true if trigger not in role.holding}
    kept = [trigger for trigger in role.holding if trigger not in [judged for _, judged in pairs]]
    role.holding = kept + [trigger for _, trigger in true if "$" in trigger]
    return list(fired.values())


async def interrupt(work: Work, state_changed: bool) -> bool:
    """Between two steps: calls the playbooks that the user's answers or the new state trigger."""
    role, heard, work.frame.heard = work.role, work.frame.heard, []
    fired = await _judged(role, heard, work.variables(), {work.playbook.name}) if heard or state_changed else []
    text = heard[-1].partition(": ")[2] if heard else None
    for playbook in fired:
        work.call(role.name, playbook, _arguments(playbook, text, work.variables()))
    return bool(fired)


def _unanswered(role: PlaybookRole, news: list[Letter]) -> list[Letter]:
    return [each for each in news if each.kind == "say" and any(each is letter for letter in role.inbox)]


async def triggered(role: PlaybookRole, news: list[Letter], started: bool) -> list[Frame]:
    frames, known = [], role._known()
    for playbook in role.spec._all():
        for trigger in playbook.triggers:
            if (names := triggers.followed(trigger, known)) is None:
                continue
            heard = role.heard.setdefault(place := triggers.label(playbook, trigger), {})
            for letter in (letter for letter in news if ALL in letter.to):
                heard |= {n: letter.text for n in names if n in (key(letter.sender), key(letter.cause))}
            if all(name in heard for name in names):
                text = "\n\n".join(dict.fromkeys(heard[name] for name in names))
                del role.heard[place]
                frames.append(_begin(role, playbook, arguments=_arguments(playbook, text, role.variables)))
    fresh = [each for each in _unanswered(role, news) if each.meeting is None and (each.sender or not started)]
    if fresh and not (role.rc._seat.turn and role.rc._seat.turn.ending):
        lines = [f"{letter.sender or USER}: {letter.text}" for letter in fresh]
        for playbook in await _judged(role, lines, role.variables, set()):
            asked = next((each for each in fresh if each.sender and ALL not in each.to), None)
            given = _arguments(playbook, (asked or fresh[-1]).text, role.variables)
            frames.append(_begin(role, playbook, asked, arguments=given))
            role.inbox = [letter for letter in role.inbox if letter is not asked]
    return frames


def responses(role: PlaybookRole, user_is_answered: bool) -> list[Frame]:
    """Frames for what is addressed to the agent and has found no playbook."""
    frames = []
    for letter in [each for each in role.inbox if each.kind == "say"]:
        playbook, direct = RESPOND, role.name in letter.to
        if letter.meeting is not None:
            playbook = playbook_for(role, letter.meeting.name) or RESPOND
            wanted = role.name in letter.floor and not playbook.steps
        elif not letter.sender:
            others = (other for name, other in role._team().items() if name not in role._agents())
            leads = role.leads and not any(letter.cause in other.watch for other in others)
            wanted = (direct or leads) and not user_is_answered
        else:
            # One that wants no answer may be what a playbook under way is about to wait for.
            wanted = direct and (bool(letter.id) or not (role.frames or role.is_human))
        if wanted:
            text = render(prompts.RESPOND, sender=letter.sender or "The user", text=letter.text)
            description = (
                None if playbook is not RESPOND else f"{letter.sender}: {letter.text}" if role.is_human else text
            )
            request = letter if letter.sender else None
            frames.append(_begin(role, playbook, request, meeting=letter.meeting, description=description))
            role.inbox = [each for each in role.inbox if each is not letter]
    return frames
