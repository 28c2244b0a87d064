"""`RemoteRole` holds a place in the host's team for a role that a guest brings."""

import functools
from types import SimpleNamespace
from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from rolebus.edits import Edits, extend
from rolebus.errors import UsageError
from rolebus.events import Changes, Joiner
from rolebus.roles.attributes import Attributes
from rolebus.roles.recipes import Recipes
from rolebus.roles.role import Role
from rolebus.roles.runner import WAKE_RULES, RoleRunner
from rolebus.runtime.context import Turn
from rolebus.schema import Message


class Description(BaseModel, strict=True, defer_build=True):
    """What routing needs to know of a guest's role."""

    actions: list[str]
    watch: list[str]
    sees: list[str] | Literal["all"]
    wait_for: list[str] | Literal["all", "idle"] | None
    each: bool
    kinds: list[str] = []


class _RemoteAttributes(Attributes):
    """The host lacks the role's class, so it only collects the edits, for the guest that takes the next turn."""

    def __init__(self) -> None:
        super().__init__(SimpleNamespace())
        self.edits: Edits = {}

    def apply(self, changes: Edits) -> None:
        extend(self.edits, changes)

    def since_built(self) -> Edits:
        return {name: list(edits) for name, edits in self.edits.items()}

    def reset(self) -> None:
        self.edits = {}


class RemoteRunner(RoleRunner):
    """Keeps the role's memory and what it has changed, so that any guest can take its next turn."""

    remote = True
    # For one that a remote role has added: how a guest builds it, and the offered role whose guests can.
    recipe = ""
    origin = ""
    # What the turn has changed, and which guest took it in which attempt.
    outcome: tuple[Changes | None, str, str]
    # The guest that has the role's state, the attempt that left it so, and the length of the memory then.
    synced: tuple[str, str, int] | None = None
    adopted: dict[str, Any] | None = None

    @functools.cached_property
    def attributes(self) -> _RemoteAttributes:
        return _RemoteAttributes()

    def adopt(self, description: dict[str, Any]) -> None:
        """Takes on the watches of the real role."""
        if description != self.adopted:
            self.adopted = description
            self.rc.env.message_router.classify(self.name, description.get("kinds", ()))
            self.reset()

    def remote_classes(self) -> list[str]:
        return list((self.adopted or {}).get("kinds", ()))

    def rebuild(self, joiner: Joiner, recipes: Recipes) -> Role:
        """The new role stays in the guest's process, and the host never builds it."""
        role = RemoteRole(joiner.name)
        runner = role.rc.runner
        if joiner.recipe:
            runner.recipe, runner.origin, runner.adopted = joiner.recipe, self.origin or self.name, joiner.description
            runner.reset()
            runner.apply(joiner.changes, [])
        return role

    def reset(self) -> None:
        self.attributes.reset()
        for name in WAKE_RULES if self.adopted else ():
            setattr(self.role, name, self.description()[name])

    def description(self) -> dict[str, Any]:
        return self.adopted or super().description()

    def causes(self) -> list[str]:
        return self.description()["actions"] or [self.name]

    async def take_turn(self, turn: Turn, arrived: list[Message], news: list[Message]) -> None:
        if (dispatch := self.rc.env and self.rc.env.message_router.dispatch) is None or self.alone:
            raise UsageError(f"{self.name} is remote, so it acts only in the rounds of its team. Send it a message.")
        await dispatch(self, turn, arrived, news)
        self._remembered = arrived

    def commit(self, turn: Turn, edits: Edits) -> Changes | None:
        changes, guest, attempt = self.outcome
        self.remember(self._remembered)
        self.apply(changes, turn.outbox)
        self.synced = guest, attempt, len(self.rc.memory)
        return changes

    def roll_back(self, turn: Turn) -> None:
        self.synced = None

    def apply(self, changes: Changes | None, published: list[Message]) -> None:
        super().apply(changes, published)
        for name in WAKE_RULES:
            if changes is not None and name in changes.fields:
                setattr(self.role, name, changes.fields[name][-1].value)
        self.synced = None


class RemoteRole(Role):
    """The place of a role that joins through the team's broker. Its watches and actions come with it.

    Args:
        name: The name of that role.
    """

    runner_class: ClassVar[type[RoleRunner]] = RemoteRunner

    def __init__(self, name: str = "", **others: Any) -> None:
        if not name or others:
            raise UsageError(
                'RemoteRole takes a name and nothing else: RemoteRole(name="Bob"). The role brings the rest.'
            )
        super().__init__(name=name)
