"""The limits of a run, and the meter that they are checked against."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from rolebus.errors import UsageError
from rolebus.schema import Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What a run may use, counted from its idea. None lifts a limit."""

    max_iterations: int | None = 20
    max_steps: int | None = None
    timeout_seconds: float | None = None
    step_timeout_seconds: float | None = None
    max_tokens: int | None = None
    max_cost: float | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None and (isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0):
                raise UsageError(f"{field.name} must be a number that is not negative, or None; got {value!r}.")


class Meter:
    """What a run has used."""

    def __init__(self) -> None:
        self.steps = 0
        self._total = Usage()
        self._known_cost = 0.0
        self._by_role: dict[str, Usage] = {}

    def charge(self, role: str, usage: Usage) -> None:
        self._total += usage
        self._known_cost = round(self._known_cost + (usage.cost or 0.0), 12)
        self._by_role[role] = self._by_role[role] + usage if role in self._by_role else usage

    def usage(self) -> Usage:
        return dataclasses.replace(self._total, by_role=dict(sorted(self._by_role.items())))

    def overspent(self, limits: Limits) -> str | None:
        if limits.max_cost is not None and self._known_cost >= limits.max_cost:
            return f"The run has spent ${self._known_cost:.4g} of its ${limits.max_cost:g}."
        if limits.max_tokens is not None and self._total.total_tokens >= limits.max_tokens:
            return f"The run has used {self._total.total_tokens} tokens of its {limits.max_tokens}."
        return None
