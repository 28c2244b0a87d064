"""What a server may run: only what it was given at start-up."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rolebus.agent import Agent
from rolebus.errors import UsageError
from rolebus.events import Event
from rolebus.logs import logger
from rolebus.roles import Role
from rolebus.roles.copying import copies
from rolebus.runs.resume import check_roles
from rolebus.runtime.state import RunState
from rolebus.serve.workspaces import copy_for_run
from rolebus.team import Team

Source = Team | Role | Callable[[], Team | Role]


def launch_of(state: RunState) -> dict[str, Any]:
    return (state.options and state.options.launch) or {}


def _given(target: dict[str, Any] | None) -> dict[str, Any]:
    """Without the flags that were left out, some of which an earlier release did not record."""
    return {name: value for name, value in (target or {}).items() if value or value == 0}


@dataclasses.dataclass
class Served:
    """`build` gives a team that shares no state with another, and `arguments` go to its `run`."""

    name: str
    build: Callable[[], Team]
    arguments: dict[str, Any]

    def __post_init__(self) -> None:
        team = self.build()
        if not team.env.roles:
            raise UsageError(f'The team "{self.name}" has no roles.')
        team.env.message_router.check_waits()
        self.roles = {
            each.name: None if each.remote else each.description() for each in team.env.message_router.runners()
        }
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
        return cls(name, build, {"send_to": first.name} if isinstance(first, Role) else {})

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
            check_roles(
                state.started.run_id, then, {name: now or then.get(name, {}) for name, now in self.roles.items()}
            )
        except UsageError:
            return False
        return True
