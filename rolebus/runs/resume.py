"""Opens a run for a team: a new one, the one that it still holds, or one that it rebuilds from the ledger."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rolebus import events
from rolebus.edits import same
from rolebus.environment.environment import Environment
from rolebus.errors import UsageError
from rolebus.events import Changes, Event, MessagePublished, RunStarted
from rolebus.files.attachments import digests, with_files
from rolebus.ledger.base import Journal, Ledger, no_such_run
from rolebus.llm.model import check_models
from rolebus.runs.attaching import NO_MESSAGE
from rolebus.runtime.clock import time_spent
from rolebus.runtime.options import CausedBy, RunOptions
from rolebus.runtime.people import matched_answers
from rolebus.runtime.project import Project, read_project
from rolebus.runtime.protocols import Router, Runner
from rolebus.runtime.run import Run, new_run_id
from rolebus.schema import Message, StopReason
from rolebus.text import listing, shorten

_RUN_ID = re.compile(r"\w[\w.:@+= -]{0,199}")
_ENDED = (StopReason.COMPLETED, StopReason.FAILED, StopReason.STALLED, StopReason.MAX_ROUNDS)

_STATE_KEPT = (
    "The run goes on with its own shared state, and not with what env.state was changed to. "
    "To try another, change it just after team.fork(...)."
)

Roles = dict[str, dict[str, Any]]


def checked_run_id(run_id: str | None) -> str:
    if run_id is not None and not (isinstance(run_id, str) and _RUN_ID.fullmatch(run_id)):
        raise UsageError(
            f"A run id is up to 200 letters, digits, spaces and ._-:@+= signs, and starts with a letter or a digit; "
            f"got {run_id!r}."
        )
    return run_id or new_run_id()


def describe_roles(env: Environment) -> Roles:
    return {name: role.rc.runner.description() for name, role in env.message_router.hired.items()}


def open_run(
    env: Environment, ledger: Ledger, journal: Journal, run_id: str, live_run: Run | None, options: RunOptions
) -> Run:
    """The run, claimed for this process. It is checked first, so that a mistake disturbs no other writer."""
    roles = describe_roles(env) if journal.durable else None
    if live_run is not None and live_run.state.started is not None:
        _check_fit(live_run.state.started, roles, options)
        if journal.claim():
            return live_run
    # It is read again if another writer has added to it before the claim.
    while True:
        recorded = journal.read()
        if isinstance(first := next(recorded, None), RunStarted):
            _check_fit(first, roles, options)
        elif options.run_id and not (options.idea or options.listen or env.unsent_posts):
            raise no_such_run(ledger, run_id)
        history = [first, *recorded] if first else []
        if options.check_history is not None:
            options.check_history(history)
        if journal.claim():
            break
    run = Run(run_id, env.message_router, journal)
    run.details |= {"roles": roles, "channels": env.message_router.channels or None}
    if not history:
        env.message_router.world.shared.check()
        env.message_router.set_roster(env.message_router.hired)
        run.doubtful_watches = env.message_router.check_watches(options.listen or bool(env.unsent_posts))
    else:
        check_channels(first, env)
        run.doubtful_watches = env.message_router.check_watches(listening=True)
        env.run_driver.current_run = None
        shared = env.message_router.world.shared
        # A script that is run again sets its state up again.
        if shared.unrecorded() and not same(shared.value, getattr(first, "state", None)):
            run.warnings.append(_STATE_KEPT)
        restore(run, history)
        # A script that is run again makes its opening posts again.
        # Their ids start with round 0, and no sender.
        opening = [post for post in run.state.posts if post.id.startswith("0::")]
        env.unsent_posts = [post for post in env.unsent_posts if not any(_became(env, post, old) for old in opening)]
    return run


def restore(run: Run, history: list[Event], upto: int | None = None) -> None:
    """Rebuilds a run and its roles from its events. No role code runs.

    With `upto`, only that many events are applied, and the roles are left ready for the rest to be replayed.
    """
    state, bus, router = run.state, run.bus, run.bus.router
    world: Any = router.world
    world.reset(next((event.state for event in history if type(event) is RunStarted), world.shared.value))
    _reset_roles(run, history)
    published: dict[str, list[Message]] = {}
    # It does to the bus what `Run._rounds` and `TurnLoop._commit` did. The role "" is the outside or the environment.
    for event in history[:upto]:
        state.apply(event)
        match event:
            case MessagePublished(role=""):
                bus.deliver([] if state.round_open else [event])
            case MessagePublished():
                published.setdefault(event.role, []).append(event.message)
            case events.RoundStarted():
                bus.find_ready()
                bus.open_round()
            case events.TurnFinished():
                box, said = bus.boxes[event.role], published.pop(event.role, [])
                used, arrived, _ = box.peek()
                box.runner.remember(arrived)
                box.runner.apply(event.changes, said)
                box.finish_turn(used, said)
                if event.world is not None:
                    world.keep(event.role, event.world)
            case events.StateChanged():
                world.apply(event.edits)
            case events.RoleJoined():
                world.end_round(event.round)
                router.runner(event.role).adopt(event.description)
            case events.RoundFinished():
                world.end_round(event.round)
                bus.follow_roster()
                bus.deliver(state.delivered)
            case events.AttributesChanged(role=""):
                router.attributes.apply(event.fields)
            case events.AttributesChanged():
                router.runner(event.role).apply(Changes(event.fields), [])
            case RunStarted():
                run.context.workspace, bus.shares_idea = Path(event.workspace), bool(event.shares_idea)
    if upto is None:
        run.budget.clock.spent = time_spent(history)
        bus.on_enter = run.on_enter


def _reset_roles(run: Run, history: list[Event]) -> None:
    """Puts the roles as they were when the run began. One that the run never reaches keeps its memory."""
    router = run.bus.router
    brought = {event.role: storable(event.changes) for event in history if type(event) is events.RoleEntered}
    router.attributes.reset()
    router.attributes.apply(brought[""].fields if "" in brought else {})
    # At once, since a role's watches decide who gets what.
    for runner in router.runners():
        runner.reset()
        runner.apply(brought.get(runner.name), [])

    def enter(runner: Runner) -> None:
        runner.attributes.save(runner.attributes.changes())
        if runner.name not in brought:
            runner.apply(Changes({}, [], rewritten=True), [])

    run.bus.on_enter = enter


def storable(changes: Changes) -> Changes:
    """Without the attributes that the ledger could not store. They were set before the run, and will be again."""
    kept = {key: edits for key, edits in changes.fields.items() if all(edit.kind != "lost" for edit in edits)}
    return Changes(kept, changes.memory, changes.rewritten)


def _became(env: Environment, post: Message, old: Message) -> bool:
    """Whether a post was published as `old`. Each `AnyOf` in it is made to choose as it did then."""
    # `AnyOf` takes the role that has been sent the least, so these made-up counts have it take the recorded one.
    favoured = dict.fromkeys(old.send_to, -1) | dict.fromkeys(old.send_to - post.send_to, -2)
    return post.content == old.content and env.message_router.resolve(post, "", lambda: favoured).send_to == old.send_to


def _check_fit(started: RunStarted, roles: Roles | None, options: RunOptions) -> None:
    if options.idea is not None and options.idea.content != started.idea:
        raise UsageError(
            f'The run "{started.run_id}" was started with another idea: {shorten(started.idea, 200)!r}. '
            "Use a new run id, or add to this run with follow_up=."
        )
    if options.attachments and options.follow_up is None and digests(options.attachments) != started.attachments:
        then, now = started.attachments or {}, digests(options.attachments)
        raise UsageError(
            f'The run "{started.run_id}" was started with other attachments; these differ: '
            f"{listing(name for name in then | now if then.get(name) != now.get(name))}. "
            "Use a new run id, or add to this run with follow_up=."
        )
    if options.run_id and options.allowed_tools not in (None, started.allowed_tools):
        raise UsageError(f'The run "{started.run_id}" keeps the allowed_tools that it began with.')
    if roles is not None:
        check_roles(started.run_id, started.roles or {}, roles)


def check_channels(started: Any, env: Environment) -> None:
    then, now = getattr(started, "channels", None) or {}, env.message_router.channels
    if changed := [name for name in then | now if then.get(name) != now.get(name)]:
        raise UsageError(
            f"The run began with other members in the channel {listing(changed)}. Undo that, or start anew."
        )


def check_roles(run_id: str, then: Roles, now: Roles) -> None:
    """Raises unless the team has the roles that the run began with."""

    def shown(value: Any) -> str:
        return (listing(value) or "none") if isinstance(value, list) else str(value)

    changes = [f"{name} is gone" for name in then if name not in now]
    changes += [f"{name} is new" for name in now if name not in then]
    if not changes and list(then) != list(now):
        changes.append(f"the hire order was {listing(then)}, and is now {listing(now)}")
    for name in (name for name in then if name in now):
        both = ((key, old, now[name][key]) for key, old in then[name].items() if key != "kinds")
        changes += [f"{name}'s {key} was {shown(old)}, and is now {shown(new)}" for key, old, new in both if new != old]
    if changes:
        raise UsageError(
            f'The team no longer matches the run "{run_id}": {"; ".join(changes[:10])}. '
            "Undo that, or start a new run. If a release has changed a ready-made team, its earlier runs cannot go on, "
            "but `rolebus show --files` gives their files."
        )


def prepared(env: Environment, run: Run, options: RunOptions) -> RunOptions:
    """The options with the run's workspace and with all its posts. Raises if the run cannot go on."""
    state, workspace, follow_up = run.state, options.workspace, options.follow_up
    if state.started and not options.portable and (state.started.forked_from or run.context.workspace.is_dir()):
        # A run keeps its folder, unless that has moved. For a fork, the team's folder is the original's.
        workspace = None
    if workspace is not None:
        try:
            workspace.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {workspace} as the workspace: {error.strerror}.") from None
    ended = state.stopped is not None and state.stopped.stop_reason in _ENDED
    idea = options.idea if state.started is None else None
    if idea is not None:
        idea = with_files(idea, options.attached)
    elif follow_up is not None:
        follow_up = with_files(follow_up, options.attached)
    elif options.attached:
        raise UsageError(NO_MESSAGE)
    is_repeated = follow_up and len(state.posts) > 1 and state.posts[-1].content == follow_up.content
    if is_repeated and not ended and all(map(state.has_file, options.attached)):
        # A script whose follow-up did not come to an end gives that again.
        follow_up = None
    posts = [*filter(None, [idea, *env.unsent_posts, follow_up])]
    for message in posts:
        env.message_router.check(message, "")
    if isinstance(options.until, CausedBy):
        run.warnings += env.message_router.misspelt_until(options.until.cause)
    answers = matched_answers(run.context.cache, options.answers)
    options = options.replace(workspace=workspace, follow_up=follow_up, posts=posts, answers=answers)
    if run.is_complete(options):
        return options
    if run.log.journal.durable:
        refuse_if_lost(
            f'The run "{run.context.run_id}"', run.bus.router, (box.runner for box in run.bus.boxes.values())
        )
    if run.context.parent is not None:
        return options
    project = run.context.resources[Project] = read_project()
    check_models(options.llm, env.roles.values(), project)
    run.warnings += project.misspelt(env.roles)
    return options.replace(limits=project.under(options.limits))


def refuse_if_lost(what: str, router: Router, runners: Iterable[Runner]) -> None:
    lost = [f"the environment's {key}" for key in sorted(router.attributes.lost)]
    lost += [f"{runner.name}'s {key}" for runner in runners for key in sorted(runner.attributes.lost)]
    if lost:
        raise UsageError(
            f"{what} changed {listing(lost)}, which a ledger cannot store, so it would go on "
            "without that. If it can, declare it with Field(exclude=True), or make it a functools.cached_property."
        )
