"""Runs a team for a command: its settings, its progress, its result and the exit status."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import typer

import rolebus
from rolebus._text import printable
from rolebus.cli.launch import ledger_path
from rolebus.cli.targets import Built
from rolebus.cli.view import amounts, watching
from rolebus.errors import RolebusError, RunFailed, UsageError
from rolebus.roles.context import with_parts
from rolebus.runtime.result import Result
from rolebus.runtime.threads import block_on
from rolebus.schema import StopReason, as_text
from rolebus.team import Team
from rolebus.tools import Sandbox

_EXIT_STATUS = {StopReason.COMPLETED: 0, StopReason.WAITING: 3}
_ANSWERED = (StopReason.COMPLETED, StopReason.MAX_ITERATIONS, StopReason.STALLED)
_LIFTED_BY = {
    StopReason.BUDGET: "--max-cost or --max-tokens",
    StopReason.MAX_STEPS: "--max-steps",
    StopReason.MAX_ITERATIONS: "--max-iterations",
    StopReason.TIMEOUT: "--timeout",
    StopReason.MAX_ROUNDS: "--rounds, or --step",
}


def _check_sandboxes(team: Team) -> None:
    """Refuses, or asks, before anything is spent."""
    actions = (action for role in team.env.roles.values() for action in with_parts(role.actions).values())
    held = (value for action in actions for value in vars(action).values())
    for sandbox in {value for value in held if isinstance(value, Sandbox)}:
        sandbox.check()


def _users_traceback(error: BaseException) -> str:
    ours = str(Path(rolebus.__file__).parent) + os.sep
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return "".join(traceback.format_list(frames)) if frames else "".join(traceback.format_tb(error.__traceback__))


@contextlib.contextmanager
def _cancelled_by_sigterm(team: Team) -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, lambda *_: team.cancel() if team.env._host.running else sys.exit(1))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def drive(built: Built, *, json: bool, quiet: bool, step: bool = False, **given: Any) -> NoReturn:
    team, arguments = built.team, built.arguments | given
    _check_sandboxes(team)
    cause = None
    try:
        # What roles print is progress, so that stdout holds the result alone.
        with watching(quiet) as view, contextlib.redirect_stdout(sys.stderr), _cancelled_by_sigterm(team):
            team.hooks = [*team.hooks, view]
            if step:
                arguments.pop("n_round", None)
            result = block_on(lambda: team.step(**arguments) if step else team.run(**arguments))
    except RunFailed as failure:
        result, cause = failure.result, failure.__cause__
    except KeyboardInterrupt:
        run = team.env._host.run
        if run is None or run.stopped is None:
            raise
        result = run.result()
    if cause is not None and not isinstance(cause, RolebusError):
        print(printable(_users_traceback(cause)), end="", file=sys.stderr)
    report(result, json=json, quiet=quiet)
    if advice := _next_command(result, getattr(team.env._host.ledger, "path", None), step):
        print(printable(advice), file=sys.stderr)
    raise typer.Exit(2 if isinstance(cause, UsageError) else _EXIT_STATUS.get(result.stop_reason, 1))


def _next_command(result: Result, ledger: Path | None, stepped: bool) -> str:
    if ledger is None or result.stop_reason in (StopReason.COMPLETED, StopReason.FAILED):
        return ""
    run = shlex.join([result.run_id, *([] if ledger == ledger_path(None).absolute() else ["--ledger", str(ledger)])])
    if result.stop_reason is StopReason.WAITING:
        return f'Answer with: rolebus answer {run} "..."' + " --question ID" * (len(result.questions) > 1)
    if result.stop_reason is StopReason.STALLED:
        return f'Add to it with: rolebus resume {run} --follow-up "..."'
    flag = None if stepped and result.stop_reason is StopReason.MAX_ROUNDS else _LIFTED_BY.get(result.stop_reason)
    return f"Go on with: rolebus resume {run}" + (f" and a higher {flag}" if flag else "")


def report(result: Result, *, json: bool, quiet: bool) -> None:
    if json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    elif result.output is not None and result.stop_reason in _ANSWERED:
        text = as_text(result.output)
        print(printable(text) if sys.stdout.isatty() else text, flush=True)
    lines = [result.error] if result.error and not result.questions else []
    lines += [f"Question {question.id} from {question.role}: {question.prompt}" for question in result.questions]
    if not quiet or not result.success:
        rounds = f"{result.rounds} round{'' if result.rounds == 1 else 's'}"
        lines.append(f"{result.stop_reason} after {rounds}, {result.duration_seconds:.0f} s, {amounts(result.usage)}")
        lines.append(f"Run: {result.run_id}")
        lines += [f"Files: {result.workspace}"] if result.workspace else []
    for line in lines:
        print(printable(line), file=sys.stderr)
