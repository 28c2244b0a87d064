"""From a TARGET on the command line to a team."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import inspect
import re
import sys
import traceback
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from rolebus import teams
from rolebus._text import decode, listing, suggestion
from rolebus.agent import Agent, CodeAct, MemAct
from rolebus.environment.host import Order
from rolebus.errors import UsageError
from rolebus.roles import Role
from rolebus.runtime.engine import Terms
from rolebus.runtime.people import ask_user
from rolebus.team import Team, interceptor
from rolebus.teams._casting import cast
from rolebus.tools import execute_python, list_files, read_file, run_shell, search_files, tool, write_file

READY_MADE: dict[str, Any] = {name: getattr(teams, name) for name in ("software", "coder", "brainstorm", "debate")}


def _alone(build: Callable[[], Agent]) -> Callable[..., Team]:
    def team(rounds: int | None = None, **options: Any) -> Team:
        if rounds is not None or options["roles"]:
            raise UsageError("An agent takes neither --rounds nor --role. --max-iterations limits it.")
        made, casting = build().as_team(), typing.cast(Any, options)
        cast(list(made.env.roles.values()), casting)
        return made

    return team


def _in_this_folder() -> Agent:
    guarded = [tool(each, needs_approval=True) for each in (write_file, run_shell, execute_python)]
    return Agent(tools=[list_files, read_file, search_files, *guarded, ask_user], workspace=Path.cwd())


READY_MADE |= {"agent": _alone(_in_this_folder), "codeact": _alone(CodeAct), "memact": _alone(MemAct)}

_FILE = re.compile(r"(?P<path>.+\.py)(?::(?P<name>\w+))?", re.IGNORECASE)


@dataclass(slots=True)
class Target:
    """What to run, and the options that shape the team. `personas`, `models` and `roles` hold NAME=VALUE."""

    name: str
    rounds: int | None = None
    personas: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    humans: list[str] = field(default_factory=list)
    # Whether the file started the run itself, as `python file.py`.
    script: bool = False

    @property
    def ready_made(self) -> bool:
        return self.name.lower() in READY_MADE

    def files(self) -> list[str]:
        """The Python files that building it imports."""
        specs = [self.name, *pairs("--role", self.roles).values()]
        return [str(Path(match["path"]).resolve()) for spec in specs if (match := _FILE.fullmatch(spec))]

    def build(self) -> Built:
        options: Any = {
            "personas": pairs("--persona", self.personas),
            "models": pairs("--role-model", self.models),
            "roles": {name: _load(spec, (Role,)) for name, spec in pairs("--role", self.roles).items()},
            "humans": self.humans,
        }
        rounds = {} if self.rounds is None else {"rounds" if self.ready_made else "n_round": self.rounds}
        if self.ready_made:
            return Built(READY_MADE[self.name.lower()](**options, **rounds), {})
        if not _FILE.fullmatch(self.name):
            raise UsageError(
                f'"{self.name}" is neither a ready-made team ({", ".join(READY_MADE)}) nor file.py[:name].'
                f"{suggestion(self.name, READY_MADE)}"
            )
        if self.roles:
            raise UsageError("--role swaps a role of a ready-made team. In your own team, edit the file.")
        try:
            found = _load(self.name, (Team, Role), self.script)
            found = found.as_team() if isinstance(found, Agent) else found
            built = Built(found, {}) if isinstance(found, Team) else Built(Team([found]), {"send_to": found.name})
        except _Taken as taken:
            built = taken.built
        if any(options.values()):
            cast(list(built.team.env.roles.values()), options)
        built.arguments |= rounds
        return built


@dataclass(slots=True)
class Built:
    """A team, and the arguments that its `run` needs."""

    team: Team
    arguments: dict[str, Any]
    # The run that a script was about to start with it.
    meant_for: str | None = None


class _Taken(BaseException):
    """Stops a script at the point where it would run its team."""

    def __init__(self, built: Built) -> None:
        self.built = built


def _take(team: Team, terms: Terms, order: Order) -> NoReturn:
    arguments: dict[str, Any] = {"until": terms.until}
    if order.idea is not None:
        arguments["send_to"] = order.idea.send_to
    if not order.default_rounds:
        arguments["n_round"] = terms.max_rounds
    raise _Taken(Built(team, arguments, order.run_id))


def pairs(flag: str, given: list[str]) -> dict[str, str]:
    for pair in given:
        if not all(pair.partition("=")[::2]):
            raise UsageError(f'{flag} takes NAME=VALUE; got "{pair}".')
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in given)}


def _import(path: Path, as_script: bool) -> ModuleType:
    for module in list(sys.modules.values()):
        if module.__dict__.get("__file__") == str(path) and module.__name__ != "__main__":
            return module
    # Under its own name where that is free, so that its neighbours import this same module.
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else f"_target_{len(sys.modules)}"
    module = sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    if as_script:
        # The script may build its team under `if __name__ == "__main__"`.
        module.__name__, sys.modules["__main__"], sys.argv = "__main__", module, [str(path)]
    # At the end of the path: a user's logging.py or rich.py must not replace what rolebus imports later.
    sys.path.append(str(path.parent))
    exec(compile(decode(path.read_bytes()), path, "exec", dont_inherit=True), module.__dict__)
    return module


def _pick(module: ModuleType, name: str | None, kinds: tuple[type, ...]) -> Any:
    public = {key: value for key, value in vars(module).items() if not key.startswith("_")}
    if name is not None:
        if name not in vars(module):
            raise UsageError(f'{module.__file__} defines no "{name}".{suggestion(name, public)}')
        return vars(module)[name]
    if Team in kinds and (isinstance(public.get("team"), Team) or inspect.isfunction(public.get("team"))):
        return public["team"]
    own = {key: v for key, v in public.items() if isinstance(v, type) and v.__module__ == module.__name__}
    groups = [[key for key, value in public.items() if isinstance(value, kind)] for kind in kinds]
    found = next(filter(None, [*groups, [key for key, value in own.items() if issubclass(value, Role)]]), [])
    if len(found) != 1:
        has = f"has several to choose from ({listing(found)})" if found else "has no team or role at its top level"
        raise UsageError(f"{module.__file__} {has}. Name one, or a function that returns one, as file.py:name.")
    return public[found[0]]


def _load(spec: str, kinds: tuple[type, ...], script: bool = False) -> Any:
    match = _FILE.fullmatch(spec)
    if match is None or not Path(match["path"]).is_file():
        raise UsageError(f'There is no Python file "{match["path"] if match else spec}".')
    path = Path(match["path"]).resolve()
    loading = interceptor.set(_take if Team in kinds else None)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            found = _pick(_import(path, script), match["name"], kinds)
            found = found() if callable(found) else found
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{match['path']}, line {lines[-1]}" if lines else match["path"]
        raise UsageError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        interceptor.reset(loading)
    if not isinstance(found, kinds):
        raise UsageError(f"{spec} must give a {' or a '.join(kind.__name__ for kind in kinds)}, not {found!r}.")
    return found
