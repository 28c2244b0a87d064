"""`rolebus worker` and `rolebus submit`, and how `resume` and `answer` queue a run again."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from rolebus.cli import options
from rolebus.cli.execution import check_sandboxes, report_and_exit, run_service
from rolebus.cli.launch import Settings, launch, teams_of
from rolebus.cli.run import idea_for
from rolebus.cli.targets import Target
from rolebus.errors import UsageError
from rolebus.runtime.options import Limits
from rolebus.runtime.state import RunState
from rolebus.runtime.threads import block_on
from rolebus.text import printable

if TYPE_CHECKING:
    from rolebus.cluster import Cluster


def _cluster(ledger: Any, queue: str | None, temporal: str | None, **more: Any) -> Cluster:
    from rolebus.cluster import Cluster

    return Cluster(ledger, queue=queue, temporal=temporal, **more)


def _queue(flag: str | None, target: Target) -> str:
    return flag or (target.name.lower() if target.ready_made else re.split(r"[/\\]", target.name)[-1])


def _await(cluster: Cluster, run_id: str, *, json: bool, quiet: bool) -> NoReturn:
    if not quiet and (place := RunState.of(cluster.runs.events(run_id)).queued):
        waiting = f'Waiting for the workers of the queue "{place.queue}". Ctrl-C only ends the wait.'
        print(printable(waiting), file=sys.stderr)
    report_and_exit(block_on(lambda: cluster.wait(run_id)), cluster.runs.store.location, json=json, quiet=quiet)


def queue_again(
    run_id: str, ledger: str | Path, temporal: str | None, settings: Settings, *, json: bool, quiet: bool, **given: Any
) -> NoReturn:
    """Queues the run again, and waits for it."""
    if settings.model or settings.sandbox or settings.python:
        raise UsageError("The workers choose the model and the sandbox. To run it here instead, give --target.")
    limits = Limits(**settings.limits())
    cluster = _cluster(ledger, given.get("queue"), temporal)
    from rolebus.cluster.resumption import Resumption

    block_on(lambda: cluster.queue_again(run_id, Resumption(limits=limits, **given)))
    _await(cluster, run_id, json=json, quiet=quiet)


@options.with_flags("model", "Team", "Playbooks", "Running code")
def worker(
    target: options.TargetName,
    ledger: options.Ledger = None,
    temporal: options.Temporal = None,
    queue: options.Queue = None,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="The most runs at once.")] = 20,
    **flags: Any,
) -> None:
    """Work on the runs that are submitted for a team, until stopped. Start any number, on any machines."""
    chosen = Target.of(target, flags)
    if chosen.rounds is not None and not chosen.ready_made:
        raise UsageError("For your own team, give --rounds to `rolebus submit`.")
    first, build = teams_of(chosen, Settings.of(flags), ledger)
    check_sandboxes(first.team)
    cluster = _cluster(first.team.run_ledger, _queue(queue, chosen), temporal)
    run_service(lambda: cluster.work(build, concurrency=concurrency, until=first.arguments.get("until")))


@options.with_flags("roles", "tools", "allow_python", "allow_servers", "Limits")
def submit(
    target: options.TargetName,
    idea: options.Idea = None,
    idea_file: options.IdeaFile = None,
    attach: options.Attach = None,
    ledger: options.Ledger = None,
    run_id: options.NewRunId = None,
    workspace: Annotated[Path | None, typer.Option(metavar="DIR", help="Start with a copy of these files.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and print the result as `run` does.")] = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
    temporal: options.Temporal = None,
    queue: options.Queue = None,
    heartbeat: Annotated[float, typer.Option(metavar="SECONDS", help="How long a worker may be silent.")] = 20,
    rounds: Annotated[int | None, typer.Option(min=0, metavar="N", help="The most rounds.")] = None,
    **flags: Any,
) -> None:
    """Queue a run for the workers, and print its id."""
    chosen = Target.of(target, flags)
    if rounds is not None and chosen.ready_made:
        raise UsageError("For a ready-made team, give --rounds to `rolebus worker`.")
    if workspace is not None and not workspace.is_dir():
        raise UsageError(f"{workspace} is not a folder.")
    built = launch(chosen, Settings.of(flags), ledger)
    team, text = built.team, idea_for(built.team, f"rolebus submit {target}", idea, idea_file)
    team.workspace = workspace or team.workspace
    given = {name: value for name, value in built.arguments.items() if name in ("send_to", "n_round")}
    given |= {} if rounds is None else {"n_round": rounds}
    cluster = _cluster(team.run_ledger, _queue(queue, chosen), temporal, heartbeat_seconds=heartbeat)
    started = block_on(lambda: cluster.submit(team, text, run_id=run_id, attachments=attach, **given))
    if wait:
        _await(cluster, started, json=json, quiet=quiet)
    print(cluster.runs.summary(started).model_dump_json(indent=2, ensure_ascii=True) if json else started)
