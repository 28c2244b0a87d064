"""Runs a team for a command: its settings, its progress, its result and the exit status."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import typer

import rolebus
from rolebus._text import printable
from rolebus.cli.targets import Target
from rolebus.cli.view import amounts, watching
from rolebus.errors import RolebusError, RunFailed, UsageError
from rolebus.runtime.result import Result
from rolebus.schema import StopReason, as_text
from rolebus.team import Team
from rolebus.tools import Sandbox

_EXIT_STATUS = {StopReason.COMPLETED: 0, StopReason.WAITING: 3}


@dataclass(slots=True)
class Settings:
    """The flags that apply to any team."""

    model: str | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    max_steps: int | None = None
    timeout_seconds: float | None = None
    sandbox: str | None = None
    python: str | None = None

    def build(self, target: Target) -> tuple[Team, str]:
        # As settings, they also reach the sandboxes that a user's own actions make.
        for name, value in (("ROLEBUS_SANDBOX", self.sandbox), ("ROLEBUS_PYTHON", self.python)):
            if value is not None:
                os.environ[name] = value
        team, send_to = target.build()
        team.llm = self.model or team.llm
        limits = {name: getattr(self, name) for name in ("max_cost", "max_tokens", "max_steps", "timeout_seconds")}
        team.limits = dataclasses.replace(team.limits, **{k: v for k, v in limits.items() if v is not None})
        return team, send_to


def _check_sandboxes(team: Team) -> None:
    """Refuses, or asks, before anything is spent."""
    held = (value for role in team.env.roles.values() for action in role.actions for value in vars(action).values())
    for sandbox in {value for value in held if isinstance(value, Sandbox)}:
        sandbox.check()


def _users_traceback(error: BaseException) -> str:
    ours = str(Path(rolebus.__file__).parent) + os.sep
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return "".join(traceback.format_list(frames)) if frames else "".join(traceback.format_tb(error.__traceback__))


def drive(team: Team, *, json: bool, quiet: bool, **arguments: Any) -> NoReturn:
    _check_sandboxes(team)
    cause = None
    try:
        # What roles print is progress, so that stdout holds the result alone.
        with watching(quiet) as view, contextlib.redirect_stdout(sys.stderr):
            team.hooks = [*team.hooks, view]
            result = team.run_sync(**arguments)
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
    raise typer.Exit(2 if isinstance(cause, UsageError) else _EXIT_STATUS.get(result.stop_reason, 1))


def report(result: Result, *, json: bool, quiet: bool) -> None:
    if json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    elif result.success and result.output is not None:
        text = as_text(result.output)
        print(printable(text) if sys.stdout.isatty() else text, flush=True)
    lines = [result.error] if result.error and not result.questions else []
    lines += [f"Question {question.id} from {question.role}: {question.prompt}" for question in result.questions]
    if not quiet or not result.success:
        rounds = f"{result.rounds} round{'' if result.rounds == 1 else 's'}"
        lines.append(f"{result.stop_reason} after {rounds}, {result.duration_seconds:.0f} s, {amounts(result.usage)}")
        lines += [f"Files: {result.workspace}"] if result.workspace else []
    for line in lines:
        print(printable(line), file=sys.stderr)
