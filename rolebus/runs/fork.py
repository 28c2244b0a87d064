"""Starts a new run from the first rounds of another."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from time import time
from typing import NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from rolebus.environment.environment import Environment
from rolebus.errors import UsageError
from rolebus.events import (
    Event,
    MessagePublished,
    RoleEntered,
    RoundFinished,
    RoundStarted,
    RunQueued,
    RunStarted,
    RunStopped,
    SessionUpdated,
    StepFinished,
)
from rolebus.files.attachments import HEADING, own_words
from rolebus.files.recorded import is_vacant
from rolebus.ledger.base import Journal, Ledger, no_such_run
from rolebus.ledger.memory import MemoryJournal
from rolebus.llm.output import problems
from rolebus.runs.resume import restore
from rolebus.runtime.run import Run
from rolebus.runtime.state import RunState
from rolebus.schema import ENVELOPE, Message, as_text, seal
from rolebus.text import listing, shorten


def through(history: Iterable[Event], round: int) -> Iterator[Event]:
    """The events up to the moment when the round's messages had been delivered."""
    done = round == 0
    last = 0
    for event in history:
        if done and (type(event) in (RoundStarted, RunStopped) or (round and type(event) is not RoleEntered)):
            return
        yield event
        if type(event) is RoundFinished:
            last, done = event.round, event.round == round
    if not done:
        raise UsageError(f"The run has finished {last} rounds, so it can be forked at 0 to {last}, not at {round}.")


class Editable(NamedTuple):
    """A message, and the `text` to start its edit from. If it `is_json`, that is its payload."""

    id: str
    sent_from: str
    text: str
    is_json: bool


def editable(env: Environment, source: Journal, round: int) -> list[Editable] | None:
    """The round's messages that a role would read in a fork; None if nobody would act. It changes `env`'s roles."""
    kept = list(through(source.read(), round))
    restore(run := Run("", env.message_router, MemoryJournal()), kept)
    if run.state.ending is not None or not run.bus.find_ready():
        return None
    found = []
    for event in (event for event in kept if type(event) is MessagePublished and event.round == round):
        message, payload = event.message, event.message.instruct_content
        is_envelope = isinstance(payload, dict) and payload.keys() == {ENVELOPE}
        if not any(env.message_router.recipients(message, event.role)):
            continue
        if payload is None or (is_envelope and "arguments" not in payload[ENVELOPE]):
            found.append(Editable(message.id, message.sent_from, own_words(message.content), False))
        elif not is_envelope:
            text = to_json(payload, indent=2, round_trip=True, fallback=str).decode()
            found.append(Editable(message.id, message.sent_from, text, True))
    return found


def _edited(message: Message, text: str) -> Message:
    payload = message.instruct_content
    # New words leave a post what it shows of its attachments.
    files = "" if message.sent_from or HEADING in text else message.content.removeprefix(own_words(message.content))
    if isinstance(payload, dict) and payload.keys() == {ENVELOPE}:
        if "arguments" in payload[ENVELOPE]:
            raise UsageError(f"{message.id} is a call, whose text only shows its arguments. Edit its reply.")
        return seal(message.model_copy(update={"content": text}), message.id, "", "")
    try:
        data = json.loads(text) if payload is not None else None
    except ValueError:
        data = None
    if not isinstance(data, dict):
        if payload is not None:
            # Without its payload, the next role would take an older one, and never see the edit.
            shown = shorten(to_json(payload, fallback=str).decode(), 300)
            raise UsageError(f"{message.id} has a payload, so its edit must be a JSON object like {shown}")
    elif isinstance(payload, BaseModel):
        try:
            # A misspelt field would otherwise be an edit without effect.
            extra = "allow" if payload.model_config.get("extra") == "allow" else "forbid"
            payload = type(payload).model_validate_json(text, extra=extra, by_name=True)  # type: ignore[arg-type]
        except ValidationError as error:
            raise UsageError(
                f"The edit of {message.id} is no valid {type(payload).__name__}: {problems(error)}"
            ) from None
    else:
        payload = data
    update = {"content": (text if payload is None else as_text(payload)) + files, "instruct_content": payload}
    return seal(message.model_copy(update=update), message.id, "", "")


def has_edits(source: list[Event], copy: list[Event], round: int, edits: Mapping[str, str]) -> bool:
    """Whether a fork is the one that these edits give."""
    old, new = (
        {e.message.id: e.message for e in through(each, round) if type(e) is MessagePublished}
        for each in (source, copy)
    )
    wanted = {id: _edited(message, edits[id]) if id in edits else message for id, message in old.items()}
    return edits.keys() <= old.keys() and all(new[id].content == message.content for id, message in wanted.items())


def fork(ledger: Ledger, original: str, run_id: str, round: int, edits: Mapping[str, str], workspace: Path) -> None:
    if original not in (known := ledger.run_ids()):
        raise no_such_run(ledger, original)
    if run_id in known:
        raise UsageError(f'There is already a run "{run_id}".')
    source, target = ledger.open(original), ledger.open(run_id)
    if not is_vacant(workspace):
        raise UsageError(f"A fork needs a workspace of its own, and {workspace} is not an empty folder.")
    kept = list(through(source.read(), round))
    # Only messages that nobody has reacted to yet can change without making the rounds after them false.
    fresh = {e.message.id: e.message for e in kept if type(e) is MessagePublished and e.round == round}
    if unknown := [id for id in edits if id not in fresh]:
        raise UsageError(f'Round {round} has no message "{unknown[0]}". Its messages are: {listing(fresh) or "none"}.')
    edited = {id: _edited(fresh[id], text) for id, text in edits.items()}
    state = RunState.of(kept)
    state.files.write(workspace, Path(state.started.workspace))
    try:
        if not target.claim():
            raise UsageError(f'There is already a run "{run_id}".')
        for event in through(source.read(requests=True), round):
            if type(event) is RunStarted:
                idea = next(
                    (
                        own_words(new.content)
                        for id, new in edited.items()
                        if not round and own_words(fresh[id].content) == event.idea
                    ),
                    event.idea,
                )
                origin = [event.run_id, round]
                event = dataclasses.replace(
                    event,
                    time=time(),
                    run_id=run_id,
                    idea=idea,
                    workspace=str(workspace),
                    forked_from=origin,
                    session=None,
                )
            elif type(event) is MessagePublished and event.message.id in edited:
                event = dataclasses.replace(event, message=edited[event.message.id])
            elif type(event) is StepFinished:
                # The original paid for these.
                event = dataclasses.replace(event, usage=None)
            # A fork is no part of the original's session.
            if type(event) not in (RunStopped, RunQueued, SessionUpdated):
                target.append(event)
        target.commit()
    finally:
        target.release()
