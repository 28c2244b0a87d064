"""What a server may run: only what it was given at start-up."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rolebus import teams
from rolebus.agent import Agent
from rolebus.errors import UsageError
from rolebus.events import Event, OptionsSet
from rolebus.logs import logger
from rolebus.roles import Role
from rolebus.roles.copying import copies
from rolebus.runs.resume import check_roles
from rolebus.runtime.project import read_project
from rolebus.runtime.state import RunState
from rolebus.serve.workspaces import copy_for_run
from rolebus.team import Team
from rolebus.teams.options import configure

Source = Team | Role | Callable[[], Team | Role]


def launch_of(state: RunState) -> dict[str, Any]:
    return (state.options and state.options.launch) or {}


def people_of(launch: dict[str, Any]) -> list[str]:
    """The roles that a person plays in a run, by a request or by `--human`."""
    return list(launch.get("humans") or (launch.get("target") or {}).get("humans") or ())


def _given(target: dict[str, Any] | None) -> dict[str, Any]:
    """Without the people, and the flags that were left out, some of which an earlier release did not record."""
    return {name: value for name, value in (target or {}).items() if name != "humans" and (value or value == 0)}


def _described(team: Team) -> dict[str, dict[str, Any] | None]:
    return {each.name: None if each.remote else each.description() for each in team.env.message_router.runners()}


@dataclasses.dataclass
class Served:
    """`build` gives a team that shares no state with another, and `arguments` go to its `run`.

    `with_people` builds a ready-made team with these `humans`, since some of those teams make seats for them.
    """

    name: str
    build: Callable[[], Team]
    arguments: dict[str, Any]
    with_people: Callable[[list[str]], Team] | None = None

    def __post_init__(self) -> None:
        team = self.build()
        if not team.env.roles:
            raise UsageError(f'The team "{self.name}" has no roles.')
        team.env.message_router.check_waits()
        self.roles = _described(team)
        self._roles_with: dict[tuple[str, ...], dict[str, dict[str, Any] | None]] = {(): self.roles}
        self.people = [role.name for role in team.env.roles.values() if role.is_human]
        given = read_project().limits | team.limits.as_given()
        # The server's own limits, which no run passes.
        self.limits = {name: value for name, value in given.items() if value is not None}
        self.needs_idea = team.needs_idea()
        # A folder that every run names holds what each of them starts from.
        self._files = (
            Path(team.workspace).expanduser().absolute()
            if team.workspace and team.workspace == self.build().workspace
            else None
        )
        if team.session and not team.session.startswith("memact-"):
            logger.warning('The runs of "{}" are kept apart, so they have no session.', self.name)
        self._target = (team.base_options.launch or {}).get("target")

    @classmethod
    def of(cls, name: str, source: Source) -> Served:
        def build() -> Team:
            made = source() if callable(source) else source
            if isinstance(made, Team):
                return made.twin_team()
            if not isinstance(made, Role):
                raise UsageError(f'"{name}" must be a Team, a Role or a function that gives one; got {made!r}.')
            return made.as_team().twin_team() if isinstance(made, Agent) else Team(copies([made], objects=True))

        first = source() if callable(source) else source
        ready_made: Any = source if inspect.isfunction(source) and source in vars(teams).values() else None
        with_people = ready_made and (lambda people: ready_made(humans=people))
        return cls(name, build, {"send_to": first.name} if isinstance(first, Role) else {}, with_people)

    def team(self, people: list[str]) -> Team:
        """A team for one run, in which a person plays these roles."""
        if people and self.with_people:
            return self.with_people(people)
        team = self.build()
        configure(list(team.env.roles.values()), {"humans": people})
        launch = team.base_options.launch or {}
        if people and "target" in launch:
            # So that `rolebus answer` builds the same team.
            team.configure(launch=launch | {"target": launch["target"] | {"humans": people}})
        return team

    @functools.cached_property
    def has_open_seats(self) -> bool:
        """Whether a person can join under a name of their own."""
        try:
            return self.with_people is not None and len(self.with_people(["Guest"]).env.roles) > len(self.roles)
        except UsageError:
            return False

    def own_limits(self, options: OptionsSet | None, asked: dict[str, Any]) -> dict[str, Any]:
        """The limits that a request or the command line has chosen for a run, and that the server's do not replace."""
        for name, value in asked.items():
            if value > self.limits.get(name, value):
                raise UsageError(
                    f"This server's own {name} is {self.limits[name]:g}. Only whoever starts the server can raise it."
                )
        launch = (options and options.launch) or {}
        kept = launch.get("limits", {}) if "served" in launch or not options else options.limits
        return {name: value for name, value in kept.items() if value is not None} | asked

    def new_workspace(self, run_id: str) -> Path | None:
        """A copy of the target's files for one run, if it has any."""
        return self._files and copy_for_run(self._files, run_id)

    def can_run(self, history: list[Event]) -> bool:
        """Whether the run was started from this target, here or by `rolebus run`, and still fits it."""
        state = RunState.of(history)
        launch, then = launch_of(state), state.started.roles or {}
        ours = launch.get("served") == self.name or (
            self._target is not None and _given(launch.get("target")) == _given(self._target)
        )
        if not ours or state.queued is not None:
            return False
        try:
            if (people := tuple(people_of(launch))) not in self._roles_with:
                self._roles_with[people] = _described(self.team([*people]))
            roles = self._roles_with[people]
            check_roles(state.started.run_id, then, {name: now or then.get(name, {}) for name, now in roles.items()})
        except UsageError:
            return False
        return True
