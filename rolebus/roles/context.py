"""`role.rc`: where a role stands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rolebus.actions.action import Action
from rolebus.roles.memory import Memory
from rolebus.roles.seat import Seat
from rolebus.schema import Message

if TYPE_CHECKING:
    from rolebus.roles.plan import Plan, Task
    from rolebus.roles.role import Role


class _Planning:
    """The one part of `rc` that is saved like a field."""

    def __init__(self) -> None:
        self.plan: Plan | None = None


class RoleContext:
    """`todo` is the action under way, `state` its index or -1, and `news` what the role is reacting to."""

    def __init__(self, role: Role, seat: type[Seat] | None = None) -> None:
        self.todo: Action | None = None
        self.state = -1
        self.news: list[Message] = []
        self.env: Any = None
        self._planning = _Planning()
        self.task: Task | None = None
        # In this turn's plans: the task whose code failed, until some code passes.
        self._failing: Task | None = None
        self._seat: Seat = (seat or Seat)(role, self)
        self.memory = Memory(self._seat.note)

    @property
    def plan(self) -> Plan | None:
        return self._planning.plan

    @plan.setter
    def plan(self, plan: Plan | None) -> None:
        self._planning.plan = plan

    @property
    def history(self) -> list[Message]:
        return self.memory.get()

    @property
    def important_memory(self) -> list[Message]:
        """The remembered messages whose cause the role watches."""
        return self.memory.get_by_actions(self.watch)

    @property
    def watch(self) -> frozenset[str]:
        watched: frozenset[str] = self._seat.role.watch
        return watched
