"""Builds a command's team, and builds it again from what its run recorded."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolebus.cli.options import given_for
from rolebus.cli.targets import Built, Target
from rolebus.cli.tracing import tracing
from rolebus.errors import UsageError
from rolebus.events import Event, RunStarted
from rolebus.ledger import open_ledger
from rolebus.remote import open_transport
from rolebus.runtime.state import RunState
from rolebus.team import Team
from rolebus.text import printable, without_password

_DEFAULT_LEDGER = Path(".rolebus", "ledger.db")
_LIMITS = ("max_cost", "max_tokens", "max_steps", "timeout_seconds", "max_iterations")


def ledger_at(flag: str | None) -> str | Path:
    """A path, or a URL as text."""
    where = flag or os.environ.get("ROLEBUS_LEDGER") or str(_DEFAULT_LEDGER)
    return where if "://" in where or where == ":memory:" else Path(where).expanduser()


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
    max_iterations: int | None = None
    broker: str | None = None

    @classmethod
    def of(cls, flags: dict[str, Any]) -> Settings:
        return cls(**given_for(cls, flags))

    def limits(self) -> dict[str, Any]:
        return {name: value for name, value in self.given().items() if name in _LIMITS}

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


def launch(
    target: Target,
    settings: Settings,
    ledger: str | Path | None,
    run_id: str | None = None,
) -> Built:
    """A known `run_id` brings the model and the limits that earlier flags gave it."""
    # As variables, they also reach the sandboxes that a user's own actions make.
    for name, value in (("ROLEBUS_SANDBOX", settings.sandbox), ("ROLEBUS_PYTHON", settings.python)):
        if value is not None:
            os.environ[name] = value
    built = target.build()
    team = built.team
    if (hook := tracing()) is not None and hook not in team.hooks:
        team.hooks = [*team.hooks, hook]
    team.remote_transport = open_transport(settings.broker) if settings.broker else team.remote_transport
    if ledger or not team.run_ledger.location:
        path = ledger or ledger_at(None)
        team.run_ledger = open_ledger(path)
        if path == _DEFAULT_LEDGER and not _DEFAULT_LEDGER.parent.exists():
            with contextlib.suppress(OSError):
                _DEFAULT_LEDGER.parent.mkdir()
                _DEFAULT_LEDGER.with_name(".gitignore").write_text("*\n")
    if run_id and run_id in team.run_ledger.run_ids():
        earlier = _recorded(list(team.run_ledger.open(run_id).read(typed=False)))
        kept = {name: value for name, value in earlier.get("settings", {}).items() if name in ("model", *_LIMITS)}
        settings = Settings(**kept | settings.given())
    team.llm = settings.model or team.llm
    team.limits = team.limits.updated(**settings.limits())
    # A ledger never turns isolation off: that has to be asked for each time.
    broker = settings.broker and without_password(settings.broker)
    recorded = dataclasses.replace(settings, sandbox=None, broker=broker).given()
    team.configure(launch={"target": dataclasses.asdict(target), "settings": recorded, "cwd": str(Path.cwd())})
    return built


def _recorded(history: list[Event]) -> dict[str, Any]:
    """How the run was launched last."""
    options = RunState.of(history).options
    return (options and options.launch) or {}


@contextlib.contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise UsageError(f"The run was started in a way that this rolebus does not know: {error}") from None


def teams_of(target: Target, settings: Settings, ledger: str | None) -> tuple[Built, Callable[[], Team]]:
    """The target, and a source of teams that share no state: built anew where the target can, else copied."""
    first = launch(target, settings, ledger)
    if not first.taken:
        roles = set(first.team.env.roles.values())
        if roles.isdisjoint(launch(target, settings, ledger).team.env.roles.values()):
            return first, lambda: launch(target, settings, ledger).team
    return first, first.team.twin_team


def relaunch(
    history: list[Event],
    ledger: str | Path | None,
    settings: Settings,
    other: str | None,
    rounds: int | None = None,
    whole: bool = False,
    software: dict[str, Any] | None = None,
) -> Built:
    """The team of a recorded run, with `settings` over the recorded ones. It changes to the run's folder.

    With `whole`, the roles that `--remote` left to other processes are built here.
    """
    recorded = _recorded(history)
    if other is None and not {"target", "script"} & recorded.keys():
        raise UsageError("This run does not say where its team is, as from a notebook. Give --target file.py[:name].")
    with _understood():
        target = (
            Target(**recorded["target"]) if "target" in recorded else Target(recorded.get("script", ""), script=True)
        )
        merged = Settings(**recorded.get("settings", {}) | settings.given() | {"sandbox": settings.sandbox})
    if other is not None:
        target = dataclasses.replace(target, name=str(Path(other).absolute()) if "." in other else other, script=False)
    target.software = target.software | (software or {})
    target.remotes = [] if whole else target.remotes
    if rounds is not None:
        if target.ready_made:
            raise UsageError("A ready-made team keeps the --rounds that it started with.")
        target.rounds = rounds
    ledger = ledger.absolute() if isinstance(ledger, Path) else ledger
    if Path(folder := recorded.get("cwd", ".")).is_dir():
        os.chdir(folder)
    for path in target.files():
        print(
            printable(f"{'Running' if target.script else 'Importing'} {path} to get the team."),
            file=sys.stderr,
            flush=True,
        )
    if merged.python and not settings.python:
        print(printable(f"Code will run on {merged.python}."), file=sys.stderr)
    built, started = launch(target, merged, ledger or ":memory:"), history[0]
    # The run has its idea. A script that is run without its arguments may have given another.
    built.team.configure(idea=None)
    own = isinstance(started, RunStarted) and (started.forked_from or started.run_id == built.meant_for)
    if not own and built.meant_for in built.team.run_ledger.run_ids():
        raise UsageError(
            f'The script builds the team of the run "{built.meant_for}" first, which may not be this run\'s. '
            "Resume it from Python, or give --target file.py:name."
        )
    return built
