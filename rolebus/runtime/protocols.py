"""All that the round loop knows of roles and routing."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol

from rolebus.edits import Edit, Edits
from rolebus.events import Changes, WorldChanges
from rolebus.runtime.context import AddressBook, Turn
from rolebus.schema import Message


class State(Protocol):
    """The attributes of a role or an environment, with a copy of them as they were last saved."""

    # Those whose changes a ledger could not store.
    lost: set[str]

    def changes(self) -> Edits:
        """How they differ from the copy."""

    def save(self, changes: Edits) -> None:
        """Brings the copy up to date. Those of the changes that would put a key into a ledger become "lost"."""

    def roll_back(self) -> None:
        """Makes them like the copy again."""

    def apply(self, changes: Edits) -> None:
        """Makes recorded changes to them and to the copy."""

    def since_built(self) -> Edits:
        """What the program's own code will not give them when it builds their owner again."""

    def reset(self) -> None:
        """Makes them as they were when first looked at."""

    def checkpoint(self) -> Callable[[], None]:
        """A function that makes them as they are now."""

    def object_ids(self, changes: Edits | None = None) -> Iterable[int]:
        """The `id` of each object among them that can change in place, or that these changes have changed."""


class Runner(Protocol):
    """Adapts a role to the round loop: take a turn, commit it, roll it back, restore it from a ledger."""

    name: str
    role: Any
    # Whether the role declares fields of its own. Only then can it have `fields`, or have `awaited` anyone.
    has_fields: bool
    has_joined: bool

    @property
    def attributes(self) -> State: ...

    def take_turn(self, turn: Turn, arrived: list[Message], news: list[Message]) -> Awaitable[None]:
        """Remembers what `arrived`, and reacts to the `news`."""

    def commit(self, turn: Turn, edits: Edits) -> Changes | None:
        """Keeps what the turn did, with these changes of attributes, and describes it."""

    def roll_back(self, turn: Turn) -> None: ...

    def checkpoint(self) -> Callable[[], None]:
        """A function that puts the role back as it is now."""

    def apply(self, changes: Changes | None, published: list[Message]) -> None:
        """Does to the role what a recorded turn did."""

    def reset(self) -> None:
        """Gives the role's attributes the values that it was built with."""

    def remember(self, messages: list[Message]) -> None: ...

    def memory(self) -> list[Message]: ...

    def fields(self) -> dict[str, Any]:
        """What `Result.state` shows of the role."""

    def description(self) -> dict[str, Any]:
        """What the meaning of a run's events depends on: the role's actions, and what wakes it."""

    def adopt(self, description: dict[str, Any]) -> None:
        """Makes a remote role's place behave as the role does."""

    def waits_for(self) -> tuple[str, frozenset[str]] | None:
        """A message field, and the values of it that must all have arrived before the role reacts.

        Or "idle", and the causes whose roles must have no news left.
        """

    def awaited(self) -> list[str]:
        """The roles from which it needs a message to finish work that it has begun."""

    def causes(self) -> list[str]:
        """What its messages are caused by, unless its own code says otherwise."""

    def current_action(self) -> str: ...


class World(Protocol):
    """The shared state and the roster. Turns change their own view of those, and the round's end merges that."""

    # By role, for the turns under way that have looked at either.
    drafts: dict[str, Any]
    # The runners that have joined and the names that have left, until the round loop has recorded that.
    joined: list[Any]
    left: list[str]
    admit: Callable[[list[Any]], Awaitable[None]] | None

    def start(self) -> Any:
        """Begins a new run with the hired roles, and returns a copy of the state."""

    def reset(self, state: Any) -> None:
        """Goes back to the hired roles, and to this state."""

    def checkpoint(self) -> Callable[[], None]: ...

    def begin_round(self, turns: Callable[[], int]) -> None:
        """`turns` counts those that the round will have."""

    def outside_changes(self) -> list[Edit]:
        """What code outside the turns has done to the state since it was last asked."""

    def apply(self, edits: list[Edit]) -> None:
        """Makes recorded outside changes."""

    def end_turn(self, turn: Turn) -> WorldChanges | None:
        """For a turn that has a draft: what that holds."""

    def keep(self, role: str, changes: WorldChanges) -> None:
        """Notes the changes of a finished turn."""

    def end_round(self, round: int) -> None:
        """Merges the changes. If two clash, it raises UsageError and changes nothing."""


class Router(AddressBook, Protocol):
    # None for a role that runs alone.
    @property
    def world(self) -> World | None: ...

    # The environment's own attributes.
    @property
    def attributes(self) -> State: ...

    def runner(self, name: str) -> Runner: ...

    def runners(self) -> Iterable[Runner]: ...

    def recipients(self, message: Message, sender: str) -> Iterable[tuple[str, bool]]:
        """Who gets the message, and whether it wakes them."""
