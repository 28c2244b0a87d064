"""What a server may run: only what it was given at start-up."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from rolebus.agent import Agent
from rolebus.environment.durability import check_fields, check_match, describe
from rolebus.environment.host import AT_A_LIMIT
from rolebus.errors import UsageError
from rolebus.events import Event, RunStarted, RunStopped
from rolebus.logs import logger
from rolebus.roles import Role
from rolebus.roles.copying import copies
from rolebus.runtime.limits import Limits
from rolebus.runtime.summary import queued, terms_of
from rolebus.team import Team

Source = Team | Role | Callable[[], Team | Role]


def launch_of(history: list[Event]) -> dict[str, Any]:
    terms = terms_of(history)
    return (terms.launch or {}) if terms else {}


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
        team.env._routes.check_waits()
        for role in team.env.roles.values():
            check_fields(role)
        self.roles = {name: None if r.rc._seat.remote else describe(r) for name, r in team.env.roles.items()}
        self.needs_idea = team._needs_idea()
        self._usual_limits = team._default_limits
        self._limits, self._rounds = team.limits, self.arguments.get("n_round", team._default_rounds)
        if team.workspace and team.workspace == self.build().workspace:
            logger.warning(
                'The runs of "{}" all work in {}, so each can see the others\' files.', self.name, team.workspace
            )
        self._target = (team._launch or {}).get("target")

    @classmethod
    def of(cls, name: str, source: Source) -> Served:
        def build() -> Team:
            made = source() if callable(source) else source
            if isinstance(made, Team):
                return made._twin()
            if not isinstance(made, Role):
                raise UsageError(f'"{name}" must be a Team, a Role or a function that gives one; got {made!r}.')
            return made.as_team()._twin() if isinstance(made, Agent) else Team(copies([made]))

        first = source() if callable(source) else source
        return cls(name, build, {"send_to": first.name} if isinstance(first, Role) else {})

    def limits_after(self, history: list[Event]) -> Limits:
        """The target's limits over the run's own, or alone if it has stopped at one."""
        if type(last := history[-1]) is RunStopped and last.stop_reason in AT_A_LIMIT:
            return self._limits
        usual, own = dataclasses.asdict(self._usual_limits), dataclasses.asdict(self._limits)
        terms = terms_of(history)
        assert terms is not None
        return Limits(**terms.limits | {name: v for name, v in own.items() if v != usual[name]})

    def rounds_after(self, history: list[Event]) -> int | None:
        """For a run that has used up its rounds: as many again as a new run gets."""
        return self._rounds and history[-1].round + self._rounds

    def can_play(self, history: list[Event]) -> bool:
        """Whether the run was started from this target, here or by `rolebus run`, and still fits it."""
        launch, started = launch_of(history), history[0]
        assert isinstance(started, RunStarted)
        ours = launch.get("served") == self.name or (
            self._target is not None and _given(launch.get("target")) == _given(self._target)
        )
        if not ours or queued(history) is not None:
            return False
        try:
            check_match(started, {name: now or (started.roles or {}).get(name, {}) for name, now in self.roles.items()})
        except UsageError:
            return False
        return True
