"""`RoleRunner` adapts a role to the round loop: take a turn, commit it, roll it back, restore it from a ledger."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from rolebus.actions.action import Component
from rolebus.edits import Edit, Edits
from rolebus.errors import UsageError
from rolebus.events import Changes, Joiner
from rolebus.roles.attributes import Attributes
from rolebus.roles.context import RoleContext
from rolebus.roles.recipes import Recipes
from rolebus.runtime.context import Turn
from rolebus.schema import Message
from rolebus.snapshot import snapshot

# The fields that say what wakes a role.
WAKE_RULES = ("watch", "sees", "wait_for", "each")


class RoleRunner:
    """The runtime's `Runner` protocol says what each method is for."""

    remote = False
    # Whether it has joined during a run, which has then recorded how it came.
    has_joined = False
    # The session whose memory and attributes the role has.
    session: str | None = None

    def __init__(self, rc: RoleContext) -> None:
        self.rc, self.role = rc, rc.role
        self.name: str = rc.role.name
        self.has_fields = bool(rc.role.own_field_names())
        # Messages that were put to the role before it joined an environment.
        self.inbox: list[Message] = []
        # Set while the role runs alone, where there is nobody to wait for. Such runs take the lock in turn.
        self.alone = False
        self.lock: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None
        # Kept, since changes that the role's own turns make are recorded as edits.
        self.described: dict[str, Any] | None = None
        self._arrived = 0

    @functools.cached_property
    def attributes(self) -> Attributes:
        return Attributes(self.role)

    def take_turn(self, turn: Turn, arrived: list[Message], news: list[Message]) -> Awaitable[None]:
        rc = self.rc
        if rc.turn is not None:
            raise UsageError(f"{self.name} is already in a turn of another run. A role works in one run at a time.")
        rc.turn, rc.news, self._arrived = turn, news, len(arrived)
        rc.memory.begin(arrived)
        reacting: Awaitable[None] = self.role.observe_and_react()
        return reacting

    def commit(self, turn: Turn, edits: Edits) -> Changes | None:
        if edits:
            edits = self._saved(edits)
        added = self.rc.memory.commit()
        self.rc.end_turn()
        if added is not None and added[self._arrived :] == turn.outbox:
            return Changes(edits) if edits else None
        places = {id(message): place for place, message in enumerate(turn.outbox)}
        kept = self.memory() if added is None else added[self._arrived :]
        return Changes(edits, [places.get(id(message), message) for message in kept], added is None)

    def _saved(self, edits: Edits) -> Edits:
        self.attributes.save(edits)
        if edits.pop("actions", None) and (described := self.described) is not None:
            # Actions of the same names are what the program gives the role again.
            names = [action.address_name() for action in self.role.actions]
            edits["actions"] = [Edit((), "lost" if names != described["actions"] else "add", [])]
        return edits

    def roll_back(self, turn: Turn) -> None:
        if self.rc.turn is turn:
            self.rc.memory.roll_back()
            self.rc.end_turn()
            self.attributes.roll_back()
            self.reindex()

    def checkpoint(self) -> Callable[[], None]:
        messages, put_back_attributes = list(self.memory()), self.attributes.checkpoint()

        def put_back() -> None:
            self.rc.memory.messages = list(messages)
            put_back_attributes()
            self.reindex()

        return put_back

    def apply(self, changes: Changes | None, published: list[Message]) -> None:
        if changes is None or changes.memory is None:
            self.remember(published)
        else:
            if changes.rewritten:
                self.rc.memory.messages = []
            self.remember([published[entry] if isinstance(entry, int) else entry for entry in changes.memory])
        if changes is not None and changes.fields:
            self.attributes.apply(changes.fields)
            self.reindex()

    def rebuild(self, joiner: Joiner, recipes: Recipes) -> Any:
        """A role that this one has added in a finished turn."""
        return recipes.build(joiner, self.role) if joiner.recipe else recipes.placeholder(joiner.name)

    def reset(self) -> None:
        if "attributes" in vars(self):
            self.attributes.reset()
            self.reindex()

    def reindex(self) -> None:
        """Tells the environment that what the role watches may have changed."""
        if self.rc.env is not None:
            self.rc.env.message_router.index(self.role)

    def remember(self, messages: list[Message]) -> None:
        self.rc.memory.messages += messages

    def memory(self) -> list[Message]:
        return self.rc.memory.messages

    def fields(self) -> dict[str, Any]:
        own = ((name, self.role.__dict__[name]) for name in self.role.own_field_names())
        return {name: snapshot(value) for name, value in own if not isinstance(value, Component)}

    def description(self) -> dict[str, Any]:
        if self.described is None:
            rules = ((name, getattr(self.role, name)) for name in WAKE_RULES)
            self.described = {"actions": [action.address_name() for action in self.role.actions]}
            self.described |= {name: sorted(rule) if isinstance(rule, frozenset) else rule for name, rule in rules}
            self.described |= {"kinds": kinds} if (kinds := self.role.class_names()[:-1]) else {}
        return self.described

    def waits_for(self) -> tuple[str, frozenset[str]] | None:
        wait_for = self.role.wait_for
        if wait_for is None or self.alone:
            return None
        if wait_for == "idle":
            return "idle", self.role.watch
        if wait_for == "all":
            return "cause_by", self.role.watch
        gone = self.rc.env.message_router.gone if self.rc.env else None
        return "sent_from", wait_for - gone if gone else wait_for

    def adopt(self, description: dict[str, Any]) -> None:
        """A role of this process describes itself."""

    def remote_classes(self) -> list[str]:
        """Those of the role that this one stands for."""
        return []

    def awaited(self) -> list[str]:
        return []

    def causes(self) -> list[str]:
        return list(dict.fromkeys(action.address_name() for action in self.role.actions)) or [self.name]

    def current_action(self) -> str:
        return self.rc.current_action()
