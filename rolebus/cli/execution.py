"""Runs a team for a command: its settings, its progress, its result and the exit status."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import typer

import rolebus
from rolebus.actions.naming import with_parts
from rolebus.cli.launch import ledger_at
from rolebus.cli.targets import Built
from rolebus.cli.view import amounts, watching
from rolebus.errors import RolebusError, RunFailed, UsageError
from rolebus.ledger import open_ledger
from rolebus.logs import logger
from rolebus.runs.summary import RunSummary
from rolebus.runtime.result import Result
from rolebus.runtime.threads import block_on
from rolebus.schema import StopReason, as_text
from rolebus.team import Team
from rolebus.teams import Delivery
from rolebus.text import printable
from rolebus.tools import Sandbox

_EXIT_STATUS: dict[StopReason | None, int] = {StopReason.COMPLETED: 0, StopReason.WAITING: 3}
# Errors that no traceback helps with.
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG, errno.EACCES)
_ANSWERED = (StopReason.COMPLETED, StopReason.MAX_ITERATIONS, StopReason.STALLED)
_LIFTED_BY: dict[StopReason | None, str] = {
    StopReason.BUDGET: "--max-cost or --max-tokens",
    StopReason.MAX_STEPS: "--max-steps",
    StopReason.MAX_ITERATIONS: "--max-iterations",
    StopReason.TIMEOUT: "--timeout",
    StopReason.MAX_ROUNDS: "--rounds, or --step",
}


def check_sandboxes(team: Team) -> None:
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
    before = signal.signal(signal.SIGTERM, lambda *_: team.cancel() if team.env.run_under_way() else sys.exit(1))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def run_team(built: Built, *, json: bool, quiet: bool, step: bool = False, **given: Any) -> NoReturn:
    team, arguments = built.team, built.arguments | given
    check_sandboxes(team)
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
        run = team.current_run
        if run is None or run.state.stopped is None:
            raise
        result = run.result()
    if cause is not None and not isinstance(cause, RolebusError) and getattr(cause, "errno", None) not in _OF_THE_DISK:
        print(printable(_users_traceback(cause)), end="", file=sys.stderr)
    report_and_exit(
        result, team.run_ledger.location, json=json, quiet=quiet, step=step, misused=isinstance(cause, UsageError)
    )


def log_plainly() -> None:
    logger.remove()
    logger.add(
        lambda line: print(printable(line), end="", file=sys.stderr), level="INFO", format="{time:HH:mm:ss} {message}"
    )


def run_service(serve: Callable[[], Awaitable[None]]) -> None:
    """Runs a service until it ends, or until Ctrl-C or SIGTERM, which are no failure."""

    async def main() -> None:
        task, loop = asyncio.ensure_future(serve()), asyncio.get_running_loop()
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        with contextlib.suppress(asyncio.CancelledError):
            await task

    log_plainly()
    with contextlib.suppress(KeyboardInterrupt):
        block_on(main)


def report_and_exit(
    result: Result | RunSummary,
    ledger: str,
    *,
    json: bool,
    quiet: bool,
    step: bool = False,
    misused: bool = False,
) -> NoReturn:
    _report(result, json=json, quiet=quiet)
    if advice := _next_command(result, ledger, step):
        print(printable(advice), file=sys.stderr)
    raise typer.Exit(2 if misused else _EXIT_STATUS.get(result.stop_reason, 1))


def _next_command(result: Result | RunSummary, ledger: str, stepped: bool) -> str:
    if not ledger:
        return ""
    usual = open_ledger(ledger_at(None)).location
    run = shlex.join([result.run_id, *([] if ledger == usual else ["--ledger", ledger])])
    if result.stop_reason in (StopReason.COMPLETED, StopReason.FAILED):
        return _after_delivery(result.output, result.workspace, run) if isinstance(result.output, Delivery) else ""
    if result.stop_reason is StopReason.WAITING:
        return f'Answer with: rolebus answer {run} "..."' + " --question ID" * (len(result.questions) > 1)
    if result.stop_reason is StopReason.STALLED:
        return f'Add to it with: rolebus resume {run} --follow-up "..."'
    flag = None if stepped and result.stop_reason is StopReason.MAX_ROUNDS else _LIFTED_BY.get(result.stop_reason)
    return f"Go on with: rolebus resume {run}" + (f" and a higher {flag}" if flag else "")


def _after_delivery(delivery: Delivery, workspace: Path | None, run: str) -> str:
    steps = filter(None, [f"cd {shlex.quote(str(workspace))}", delivery.install, delivery.start or delivery.test])
    runnable = delivery.applied and bool(delivery.start or delivery.test)
    lines = [f"{'Start' if delivery.start else 'Test'} it: {' && '.join(steps)}"] * runnable
    lines += [f"See the {'change' if delivery.applied else 'attempt'}: rolebus diff {run}"] * bool(delivery.files)
    lines += [f"Take it back: rolebus undo {run}"] * delivery.applied
    return "\n".join([*lines, f'Go on: rolebus resume {run} --follow-up "..."'])


def _report(result: Result | RunSummary, *, json: bool, quiet: bool) -> None:
    if json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    elif result.output is not None and (result.stop_reason in _ANSWERED or isinstance(result.output, Delivery)):
        text = as_text(result.output)
        print(printable(text) if sys.stdout.isatty() else text, flush=True)
    lines = [result.error] if result.error and not result.questions else []
    lines += [f"Question {question.id} from {question.role}: {question.prompt}" for question in result.questions]
    if not quiet or not result.success:
        rounds = f"{result.rounds} round{'' if result.rounds == 1 else 's'}"
        lines.append(f"{result.stop_reason} after {rounds}, {result.duration_seconds:.0f} s, {amounts(result.usage)}")
        lines.append(f"Run: {result.run_id}")
        lines += [f"Files: {result.workspace}"] if result.workspace and isinstance(result, Result) else []
    for line in lines:
        print(printable(line), file=sys.stderr)
