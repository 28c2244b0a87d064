"""Sessions: a run starts from what the session's other runs have added, and adds its own part whenever it stops."""

import contextlib
import dataclasses
from time import time
from typing import Any

from rolebus.edits import Edits, extend
from rolebus.environment.environment import Environment
from rolebus.errors import UsageError
from rolebus.events import Changes, FileAttached, SessionUpdated, ToolCalled, ToolReturned
from rolebus.files.attachments import HEADING
from rolebus.ledger.base import Ledger
from rolebus.runs.resume import check_roles, describe_roles, refuse_if_lost, restore, storable
from rolebus.runtime.bus import Mailbox
from rolebus.runtime.options import RunOptions
from rolebus.runtime.run import Run
from rolebus.schema import Message, as_text, seal
from rolebus.snapshot import snapshot


def open_session(env: Environment, ledger: Ledger, run: Run, options: RunOptions) -> RunOptions:
    """Makes a run part of its session, if it has one. A new run's options get the session's attachments."""
    started = run.state.started
    if (name := started.session if started else options.session) is None or run.context.parent is not None:
        return options
    run.before_stop = update_session
    return options if started else options.replace(attached=[*_join(env, ledger, run, name), *options.attached])


def _join(env: Environment, ledger: Ledger, run: Run, name: str) -> list[FileAttached]:
    """Leaves the roles of a new run as the session has them, and returns the files that its messages speak of.

    A new role brings nothing of another session.
    """
    router, runs = env.message_router, ledger.session(name)
    updates = sorted(filter(None, (update for _, update in runs)), key=lambda update: update.time)
    stops = sorted((stop for update in updates for stop in update.stops), key=lambda stop: stop[0])
    known = {role for update in updates for role in update.roles} | {role for _, edits in stops for role in edits}
    if "" in known or router.session not in (None, name):
        router.attributes.reset()
    for runner in router.runners():
        if runner.name in known or runner.session not in (None, name):
            runner.reset()
            runner.apply(Changes({}, [], rewritten=True), [])
        runner.session = router.session = name
    if (state := next((each.state for each in updates[::-1] if each.state is not None), None)) is not None:
        router.world.reset(state)
    for run_id in (run_id for run_id, update in runs if update is None):
        known |= _restore_format_1(env, ledger, run_id)
    for role, changes in (part for update in updates for part in update.roles.items() if part[0] in router.roles):
        router.runner(role).apply(changes, [])
    for role, edits in (part for _, stop in stops for part in stop.items()):
        # An edit may be to something that a run has added which has been deleted since.
        for key in edits if not role or role in router.roles else ():
            with contextlib.suppress(UsageError):
                if role:
                    router.runner(role).apply(Changes({key: edits[key]}), [])
                else:
                    router.attributes.apply({key: edits[key]})
    refuse_if_lost(f'The session "{name}"', router, router.runners())
    run.details["session_roles"] = sorted(known)
    holders = sorted((update.time, run_id) for run_id, update in runs if update and _shows_files(update))
    files = (event for _, id in holders for event in ledger.open(id).read(typed=False) if type(event) is FileAttached)
    # Each run has those of the runs before it too. Their doubts have been told.
    latest = {(file.name, file.data): file for file in files}.values()
    return [dataclasses.replace(file, doubts=[]) for file in sorted(latest, key=lambda file: file.time)]


def _shows_files(update: SessionUpdated) -> bool:
    said = (message for changes in update.roles.values() for message in changes.memory or ())
    return any(isinstance(message, Message) and HEADING in message.content for message in said)


def _restore_format_1(env: Environment, ledger: Ledger, run_id: str) -> set[str]:
    """In that format a session is its latest completed run. Returns the roles that it reached."""
    old = Run(run_id, env.message_router, journal := ledger.open(run_id))
    history = list(journal.read())
    then = getattr(history[0], "roles", {})
    check_roles(run_id, then, {name: role for name, role in describe_roles(env).items() if name in then})
    restore(old, history)
    return {name for name in old.bus.boxes if name in then}


def update_session(run: Run) -> None:
    """Records all that the run has added so far. It replaces the run's earlier update."""
    state, results = run.state, _tool_results(run)
    boxes = {name: box for name, box in [*run.bus.boxes.items(), *run.bus.closed.items()] if not box.runner.has_joined}
    roles = {name: Changes({}, *_conversation(run, box, results)) for name, box in boxes.items()}
    edits = {name: edits for name in {*roles, *state.edits, ""} if (edits := _edits(run, name))}
    stops = [*state.session_stops, (time(), edits)]
    world: Any = run.bus.router.world
    run.log.emit(SessionUpdated(time(), state.round, state.started.session, roles, stops, snapshot(world.shared.saved)))


def _brought(run: Run, role: str) -> tuple[Changes, bool]:
    """What the role had when the run reached it, and whether that is new to the session."""
    return run.state.brought.get(role, Changes({}, [])), role not in (run.state.started.session_roles or ())


def _edits(run: Run, role: str) -> Edits:
    brought, is_new = _brought(run, role)
    edits: Edits = {}
    extend(edits, storable(brought).fields if is_new and not run.state.session_stops else {})
    extend(edits, run.state.edits.get(role, {}))
    return edits


def _conversation(
    run: Run, box: Mailbox, by_role: dict[str, list[tuple[int, Message]]]
) -> tuple[list[Message | int], bool]:
    """The role's part, with its tools' results and the news that it has not come to; and if it replaces all before."""
    name, memory = box.runner.name, box.runner.memory()
    speakers = box.runner.role.speaks_for()
    labels = {each: f"{each}'s tool" if len(speakers) > 1 else "Your tool" for each in speakers}
    own = ((round, seal(said, said.id, labels[each], "")) for each in speakers for round, said in by_role.get(each, ()))
    results, (brought, is_new) = sorted(own, key=lambda result: result[0]), _brought(run, name)
    before = brought.memory or []
    rewritten = memory[: len(before)] != before
    added = memory[0 if rewritten or is_new else len(before) :] + [said for said, _, own in box.queue if not own]
    merged: list[Message | int] = []
    for place, message in enumerate(added, -len(before) if is_new and not rewritten else 0):
        round = message.id.partition(":")[0]
        while results and place >= 0 and round.isdecimal() and results[0][0] <= int(round):
            merged.append(results.pop(0)[1])
        merged.append(message)
    return [*merged, *(message for _, message in results)], rewritten


def _tool_results(run: Run) -> dict[str, list[tuple[int, Message]]]:
    """For each role, its tools' results with their rounds."""
    found: dict[str, list[tuple[int, Message]]] = {}
    arguments = {}
    for event in run.state.trace:
        if type(event) is ToolCalled:
            arguments[event.id] = as_text(event.arguments)
        elif type(event) is ToolReturned:
            text = f"{event.name} {arguments.get(event.id, '')} gave: {event.text}"
            message = seal(Message(text, role="tool"), f"tool:{event.id}", "", event.name)
            found.setdefault(event.role, []).append((event.round, message))
    return found
