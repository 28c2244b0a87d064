"""`RemoteRole` holds a place in a team, and `join` fills it from another process."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from rolebus.environment.durability import RULES
from rolebus.errors import UsageError
from rolebus.events import Changes
from rolebus.importing import needing_extra
from rolebus.llm.model import LLM
from rolebus.roles.context import RoleContext
from rolebus.roles.fields import fold
from rolebus.roles.role import Role
from rolebus.roles.seat import Seat
from rolebus.runtime.turn import Turn
from rolebus.schema import Message

if TYPE_CHECKING:
    from rolebus.environment.mqtt.room import Room


class RemoteSeat(Seat):
    """Keeps the role's memory and what it has changed, so that any process can play its next turn."""

    remote = True

    def __init__(self, role: Role, rc: RoleContext) -> None:
        super().__init__(role, rc)
        self.room: Room | None = None
        self.fields: dict[str, Any] = {}
        # The process that has the role's state, the try that left it so, and the length of the memory then.
        self.synced: tuple[str, str, int] | None = None
        self.adopted: dict[str, Any] | None = None
        self._outcome: tuple[list[Message], Changes | None, str, str] | None = None

    def adopt(self, description: dict[str, Any]) -> None:
        """Takes on the watches of the real role."""
        if description != self.adopted:
            for name in RULES:
                setattr(self.role, name, description[name])
            self.rc.env._routes.classify(self.name, description.get("kinds", ()))
            self._holders, self._actions, self.fields = [], None, {}
        self.adopted = self.described = description

    def causes(self) -> list[str]:
        return (self.adopted or {}).get("actions") or [self.name]

    async def play(self, turn: Turn, arrived: list[Message], news: list[Message]) -> None:
        if self.room is None or turn.gate.outer is not None or self.alone:
            raise UsageError(f"{self.name} is remote, so it acts only in the rounds of its team. Send it a message.")
        self.turn = turn
        self._outcome = arrived, *await self.room.play(self, turn, arrived, news)

    def commit(self, turn: Turn) -> Changes | None:
        assert self._outcome is not None
        (arrived, changes, process, attempt), self._outcome, self.turn = self._outcome, None, None
        self.remember(arrived)
        self.apply(changes, turn.outbox)
        self.synced = process, attempt, len(self.rc.memory)
        return changes

    def roll_back(self, turn: Turn) -> None:
        self.turn = self.synced = self._outcome = None

    def checkpoint(self) -> Callable[[], None]:
        return lambda: None

    def carried(self) -> Changes | None:
        messages = self.rc.memory._messages
        return Changes(dict(self.fields), list(messages), rewritten=True) if self.fields or messages else None

    def reset(self) -> None:
        super().reset()
        self.fields = {}

    def apply(self, changes: Changes | None, published: list[Message]) -> None:
        super().apply(changes, published)
        fold(self.fields, changes.fields if changes else {})
        self.synced = None

    def unsaved(self) -> list[str]:
        return []

    def state(self) -> dict[str, Any]:
        return {}


class RemoteRole(Role):
    """The place of a role that joins through the team's broker. Its watches and actions come with it."""

    def __init__(self, name: str = "", **others: Any) -> None:
        if not name or others:
            raise UsageError(
                'RemoteRole takes a name and nothing else: RemoteRole(name="Bob"). The role brings the rest.'
            )
        super().__init__(name=name)

    @functools.cached_property
    def rc(self) -> RoleContext:
        return RoleContext(self, RemoteSeat)


async def join(
    roles: Role | Iterable[Role],
    broker: str,
    *,
    llm: LLM | str | None = None,
    workspace: str | os.PathLike[str] | None = None,
    once: bool = False,
) -> None:
    """Plays these roles for each run that is hosted in the broker's room, until it is cancelled.

    With `once`, it returns when a run has stopped. Raises TransportError if the broker or the room refuses it.
    """
    with needing_extra("mqtt", "A broker"):
        from rolebus.environment.mqtt.guest import Guest

    await Guest([roles] if isinstance(roles, Role) else list(roles), broker, llm, workspace).serve(once)
