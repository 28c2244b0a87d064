"""All that the round engine knows of roles and routing."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from rolebus.events import Changes
from rolebus.schema import Message

if TYPE_CHECKING:
    from rolebus.runtime.turn import Turn


class Player(Protocol):
    name: str
    # The Role itself, for the layers above the engine.
    role: Any
    # Whether the role declares fields of its own. Only then can it have a `state`, or be `awaiting` anyone.
    stateful: bool

    def waits_for(self) -> tuple[str, frozenset[str]] | None:
        """A message field, and the values of it that must all have arrived before the role reacts.

        Or "idle", and the causes whose roles must have no news left.
        """

    def causes(self) -> list[str]:
        """What its messages are caused by, unless its own code says otherwise."""

    def awaiting(self) -> list[str]:
        """The roles from which it needs a message to finish work that it has begun."""

    def takes_each(self) -> bool: ...

    def remember(self, messages: Iterable[Message]) -> None: ...

    def play(self, turn: Turn, arrived: list[Message], news: list[Message]) -> Awaitable[None]:
        """Remember what arrived, and react to the news."""

    def doing(self) -> str:
        """The action under way, if any."""

    def commit(self, turn: Turn) -> Changes | None:
        """Keep what the turn did, and describe it."""

    def roll_back(self, turn: Turn) -> None: ...

    def checkpoint(self) -> Callable[[], None]:
        """A function that puts the role back as it is now."""

    def carried(self) -> Changes | None:
        """What the role has now that it did not have when it was built."""

    def reset(self) -> None:
        """Give the role's fields the values that it was built with."""

    def apply(self, changes: Changes | None, published: list[Message]) -> None:
        """Do to the role what a recorded turn did."""

    def unsaved(self) -> list[str]:
        """What the role holds that a ledger does not keep."""

    def state(self) -> dict[str, Any]: ...


class Router(Protocol):
    def player(self, name: str) -> Player: ...

    def players(self) -> Iterable[Player]: ...

    def rank(self, name: str) -> int:
        """The role's place in hire order."""

    def resolve(self, message: Message, sender: str, given: Callable[[], Mapping[str, int]]) -> Message:
        """The sealed message with a name for each `AnyOf`. `given` counts the sender's messages to each name.

        Raises UsageError if it is addressed to nobody known.
        """

    def recipients(self, message: Message, sender: str) -> Iterable[tuple[str, bool]]:
        """Who gets the message, and whether it wakes them."""
