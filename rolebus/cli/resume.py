"""The commands that take up a recorded run with its team: `resume`, `answer`, `replay` and `fork`."""

from __future__ import annotations

import contextlib
import dataclasses
import json as json_format
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rolebus.cli import options
from rolebus.cli.cluster import queue_again
from rolebus.cli.execution import run_team
from rolebus.cli.launch import Settings, ledger_at, relaunch
from rolebus.cli.targets import Target, pairs
from rolebus.errors import UsageError
from rolebus.files.attachments import as_attachments
from rolebus.runs import Runs
from rolebus.runs.attaching import NO_MESSAGE
from rolebus.runtime.state import RunState
from rolebus.text import printable


@options.with_flags("model", "rounds", "test_command", "allow_install", "broker", "Limits", "Running code")
def resume(
    run: options.RunId,
    follow_up: Annotated[str | None, typer.Option(metavar="TEXT", help="Add a message to the run.")] = None,
    attach: options.Attach = None,
    ask_again: Annotated[bool, typer.Option("--ask-again", help="Get new replies for the unfinished turns.")] = False,
    ledger: options.Ledger = None,
    target: options.OtherTarget = None,
    step: options.Step = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
    temporal: options.Temporal = None,
    queue: Annotated[str | None, typer.Option(metavar="NAME", help="Leave it to the workers of this queue.")] = None,
    **flags: Any,
) -> None:
    """Go on with a run, under its earlier flags unless new ones are given. Finished calls are not made again."""
    if attach and not follow_up:
        raise UsageError(NO_MESSAGE)
    # They are read before the change to the run's folder.
    message: dict[str, Any] = {"follow_up": follow_up, "attachments": as_attachments(attach)}
    path = ledger_at(ledger)
    history, settings, rounds = Runs(path).events(run), Settings.of(flags), flags["rounds"]
    software = Target.of("", flags).software
    if target is None and (queue or RunState.of(history).queued):
        if software:
            raise UsageError("Workers run their own team. To change its flags here, give --target.")
        if step:
            raise UsageError("Workers go on with a run until it stops. To step it here, give --target.")
        orders = {**message, "ask_again": ask_again, "max_rounds": rounds, "queue": queue}
        queue_again(run, path, temporal, settings, json=json, quiet=quiet, **orders)
    built = relaunch(history, path, settings, target, rounds, software=software)
    run_team(built, json=json, quiet=quiet, step=step, run_id=run, ask_again=ask_again, **message)


@options.with_flags("model", "sandbox", "broker")
def answer(
    run: options.RunId,
    text: Annotated[str, typer.Argument(metavar="ANSWER")],
    question: Annotated[str | None, typer.Option(metavar="ID", help="Which question, if several are open.")] = None,
    ledger: options.Ledger = None,
    target: options.OtherTarget = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    temporal: options.Temporal = None,
    **flags: Any,
) -> None:
    """Answer a waiting run's question, and go on with the run."""
    path = ledger_at(ledger)
    history, settings = Runs(path).events(run), Settings.of(flags)
    answers = {question: text} if question else text
    if target is None and RunState.of(history).queued:
        queue_again(run, path, temporal, settings, json=json, quiet=quiet, answers=answers)
    run_team(relaunch(history, path, settings, target), json=json, quiet=quiet, run_id=run, answers=answers)


def replay(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or an exported .jsonl file.")],
    ledger: options.Ledger = None,
    target: options.OtherTarget = None,
    json: options.Json = False,
) -> None:
    """Run today's code against the recorded replies, with no model. Exit status 1 means that it differs."""
    if run.lower().endswith(".jsonl"):
        from rolebus.ledger.export import read_export

        source: str | Path = Path(run).absolute()
        built = relaunch(list(read_export(Path(run), typed=False)), None, Settings(), target, whole=True)
    else:
        source, path = run, ledger_at(ledger)
        built = relaunch(Runs(path).events(run), path, Settings(), target, whole=True)
    with contextlib.redirect_stdout(sys.stderr):
        replayed = built.team.replay_sync(source)
    found, result = replayed.difference, replayed.result
    if json:
        print(json_format.dumps({"difference": found and dataclasses.asdict(found)}, indent=2))
    else:
        print(printable(str(found or f"No difference up to round {result.rounds}, message {len(result.messages)}.")))
    raise typer.Exit(1 if found else 0)


@options.with_flags("model", "max_cost", "max_tokens", "sandbox")
def fork(
    run: options.RunId,
    round: Annotated[int, typer.Option(metavar="N", help="The last round to keep; 0 keeps only the idea.")],
    edit: Annotated[
        list[str] | None, typer.Option(metavar="ID=TEXT", help="New text for a message of that round.")
    ] = None,
    run_id: options.NewRunId = None,
    workspace: options.Workspace = None,
    ledger: options.Ledger = None,
    target: options.OtherTarget = None,
    step: options.Step = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Branch a run after a round, and run the branch. It has its own workspace, and pays only for what follows."""
    path, folder = ledger_at(ledger), workspace and workspace.absolute()
    built = relaunch(Runs(path).events(run), path, Settings.of(flags), target)
    new = built.team.fork(run, round, edits=pairs("--edit", edit or []), new_run_id=run_id, workspace=folder)
    run_team(built, json=json, quiet=quiet, step=step, run_id=new)
