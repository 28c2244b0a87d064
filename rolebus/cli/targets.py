"""From a TARGET on the command line to a team."""

from __future__ import annotations

import contextlib
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from rolebus import teams
from rolebus.actions import Action
from rolebus.agent import Agent, CodeAct, MemAct
from rolebus.cli.options import given_for
from rolebus.errors import UsageError
from rolebus.importing import PYTHON_FILE, blamed_on, import_file
from rolebus.playbooks import load
from rolebus.playbooks.loading import tools_in
from rolebus.playbooks.source import SUFFIXES
from rolebus.remote.role import RemoteRole
from rolebus.roles import Role
from rolebus.runtime.options import DEFAULT_ROUNDS, RunOptions
from rolebus.runtime.people import ask_user
from rolebus.runtime.threads import block_on
from rolebus.team import Team, before_run
from rolebus.teams.options import configure, role_named
from rolebus.text import listing, suggestion
from rolebus.tools import edit_file, execute_python, list_files, read_file, run_shell, search_files, tool, write_file

READY_MADE: dict[str, Any] = {
    name: getattr(teams, name) for name in ("software", "coder", "analyst", "brainstorm", "roundtable", "debate")
}
_TEAM_OF_FLAG = dict.fromkeys(("test_command", "allow_install", "approve", "whole_files"), "software")
_TEAM_OF_FLAG |= dict.fromkeys(("ideas", "criteria"), "brainstorm")


def _alone(build: Callable[[], Agent]) -> Callable[..., Team]:
    def team(rounds: int | None = None, **options: Any) -> Team:
        if rounds is not None or options["roles"]:
            raise UsageError("An agent takes neither --rounds nor --role. --max-iterations limits it.")
        made, given = build().as_team(), typing.cast(Any, options)
        configure(list(made.env.roles.values()), given)
        return made

    return team


def _in_this_folder() -> Agent:
    guarded = [tool(each, needs_approval=True) for each in (write_file, edit_file, run_shell, execute_python)]
    return Agent(tools=[list_files, read_file, search_files, *guarded, ask_user], workspace=Path.cwd())


READY_MADE |= {"agent": _alone(_in_this_folder), "codeact": _alone(CodeAct), "memact": _alone(MemAct)}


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
    # Further arguments of one ready-made team. Ledgers hold them under this name, whichever team it is.
    software: dict[str, Any] = field(default_factory=dict)
    # For a playbook file.
    tools: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    allow_python: bool = False
    allow_servers: bool = False
    # For a team on a broker.
    remotes: list[str] = field(default_factory=list)
    listen: bool = False

    @classmethod
    def of(cls, name: str, flags: dict[str, Any]) -> Target:
        software = {flag: flags.get(flag) for flag in _TEAM_OF_FLAG}
        return cls(name, **given_for(cls, flags), software=given(**software))

    @property
    def is_playbook(self) -> bool:
        return self.name.lower().endswith(SUFFIXES)

    @property
    def ready_made(self) -> bool:
        return self.name.lower() in READY_MADE

    def files(self) -> list[str]:
        """The Python files that building it imports."""
        specs = [self.name, *pairs("--role", self.roles).values(), *self.tools]
        paths = [match["path"] for spec in specs if (match := PYTHON_FILE.fullmatch(spec))]
        return [str(Path(path).resolve()) for path in (*paths, *([self.name] if self.allow_python else []))]

    def _playbooks(self) -> Team:
        with contextlib.redirect_stdout(sys.stderr):
            return load(
                self.name,
                tools=[each for spec in self.tools for each in tools_in(spec)],
                variables=pairs("--set", self.variables),
                allow_python=self.allow_python,
                allow_servers=self.allow_servers,
            )

    def build(self) -> Built:
        built = self._whole()
        if self.remotes:
            away = named(built.team, self.remotes)
            staff = [RemoteRole(name=r.name) if r in away else r for r in built.team.env.roles.values()]
            built.team = built.team.twin_team(staff)
        built.arguments |= {"listen": True} if self.listen else {}
        return built

    def _whole(self) -> Built:
        options: Any = {
            "personas": pairs("--persona", self.personas),
            "models": pairs("--role-model", self.models),
            "roles": {name: _load(spec, (Role,)) for name, spec in pairs("--role", self.roles).items()},
            "humans": self.humans,
        }
        rounds = {} if self.rounds is None else {"rounds" if self.ready_made else "n_round": self.rounds}
        if not self.is_playbook and (self.tools or self.variables or self.allow_python or self.allow_servers):
            raise UsageError("--tools, --set, --allow-python and --allow-servers are for a playbook file.")
        for flag in (flag for flag in sorted(self.software) if _TEAM_OF_FLAG[flag] != self.name.lower()):
            raise UsageError(f"--{flag.replace('_', '-')} is for the ready-made {_TEAM_OF_FLAG[flag]} team.")
        if self.ready_made:
            return Built(READY_MADE[self.name.lower()](**options, **rounds, **self.software), {})
        if not PYTHON_FILE.fullmatch(self.name) and not self.is_playbook:
            raise UsageError(
                f'"{self.name}" is neither a ready-made team ({", ".join(READY_MADE)}), file.py[:name] nor a '
                "playbook file (.pb or .md)."
                f"{suggestion(self.name, READY_MADE)}"
            )
        if self.roles:
            raise UsageError("--role swaps a role of a ready-made team. In your own team, edit the file.")
        try:
            found = self._playbooks() if self.is_playbook else _load(self.name, (Team, Role, Action, list), self.script)
            found = Role(name=found.name, actions=[found]) if isinstance(found, Action) else found
            found = Team(found) if isinstance(found, list) else found
            found = found.as_team() if isinstance(found, Agent) else found
            built = Built(found, {}) if isinstance(found, Team) else Built(Team([found]), {"send_to": found.name})
        except _Intercepted as intercepted:
            built = intercepted.built
        if any(options.values()):
            configure(list(built.team.env.roles.values()), options)
        built.arguments |= rounds
        return built


@dataclass(slots=True)
class Built:
    """A team, and the arguments that its `run` needs."""

    team: Team
    arguments: dict[str, Any]
    # The run that a script was about to start with it.
    meant_for: str | None = None
    # Whether it was taken from a script, which cannot be asked for another.
    taken: bool = False


def named(team: Team, names: list[str]) -> list[Role]:
    return [role_named(name, team.env.roles.values()) for name in names]


class _Intercepted(BaseException):
    """Stops a script at the point where it would run its team."""

    def __init__(self, built: Built) -> None:
        self.built = built


def _intercept(team: Team, options: RunOptions) -> NoReturn:
    arguments = {"until": options.until} | given(send_to=options.idea and options.idea.send_to, listen=options.listen)
    arguments |= {} if options.max_rounds is DEFAULT_ROUNDS else {"n_round": options.max_rounds}
    raise _Intercepted(Built(team, arguments, options.run_id, taken=True))


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value}


def pairs(flag: str, given: list[str]) -> dict[str, str]:
    for pair in given:
        if not all(pair.partition("=")[::2]):
            raise UsageError(f'{flag} takes NAME=VALUE; got "{pair}".')
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in given)}


def _pick(module: ModuleType, name: str | None, kinds: tuple[type, ...]) -> Any:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    if name is not None:
        if name not in vars(module):
            raise UsageError(f'{module.__file__} defines no "{name}".{suggestion(name, public)}')
        return vars(module)[name]
    if Team in kinds and (isinstance(public.get("team"), Team) or inspect.isfunction(public.get("team"))):
        return public["team"]
    own = {key: v for key, v in public.items() if isinstance(v, type) and v.__module__ == module.__name__}
    groups = [[key for key, value in public.items() if isinstance(value, kind)] for kind in kinds[:3]]
    found = next(filter(None, [*groups, [key for key, value in own.items() if issubclass(value, Role)]]), [])
    if len(found) != 1:
        has = f"has several to choose from ({listing(found)})" if found else "has no team or role at its top level"
        raise UsageError(f"{module.__file__} {has}. Name one, or a function that builds one, as file.py:name.")
    return public[found[0]]


def _load(spec: str, kinds: tuple[type, ...], script: bool = False) -> Any:
    match = PYTHON_FILE.fullmatch(spec)
    if match is None or not Path(match["path"]).is_file():
        raise UsageError(f'There is no Python file "{match["path"] if match else spec}".')
    token = before_run.set(_intercept if Team in kinds else None)
    try:
        with contextlib.redirect_stdout(sys.stderr), blamed_on(path := Path(match["path"])):
            found = _pick(import_file(path, script), match["name"], kinds)
            if inspect.iscoroutinefunction(found):
                found = block_on(found)
            elif callable(found):
                found = found()
    finally:
        before_run.reset(token)
    if not isinstance(found, kinds):
        raise UsageError(f"{spec} must give a {' or a '.join(kind.__name__ for kind in kinds)}, not {found!r}.")
    return found
