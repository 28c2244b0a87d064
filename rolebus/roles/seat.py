"""A role's side of the bargain with the round engine: playing a turn, and keeping or undoing it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from rolebus.actions.action import Action, Part, last_assignment
from rolebus.actions.naming import with_parts
from rolebus.errors import UsageError
from rolebus.events import Changes
from rolebus.roles.fields import Holder, ad_hoc, own_fields
from rolebus.runtime.turn import Turn, current
from rolebus.schema import EVERYONE, Message, address, as_message, seal
from rolebus.snapshot import snapshot

if TYPE_CHECKING:
    from rolebus.roles.context import RoleContext
    from rolebus.roles.role import Role


class Seat:
    """The `Player` that the engine sees."""

    remote = False

    def __init__(self, role: Role, rc: RoleContext) -> None:
        self.role = role
        self.rc = rc
        self.name = role.name
        self.turn: Turn | None = None
        # The results of this turn's actions, with their causes; and the drafts that it has published, by id().
        self.results: list[tuple[Message, str]] = []
        self.sent: dict[int, Message] = {}
        # Messages put to the role while no run was under way.
        self.waiting: list[Message] = []
        # Set while the role runs alone, where there is nobody to wait for.
        self.alone = False
        self.queue: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None
        # What a ledger on disk is told about the role. Changes that its own turns make are recorded separately.
        self.described: dict[str, Any] | None = None
        self._holders: list[Holder] = []
        self._actions: list[Action] | None = None
        self._unrecorded: dict[str, Any] = {}
        self.stateful = bool(own_fields(type(role)))
        # While the fields are all built in and immutable, so that only an assignment changes them: the last one seen.
        self._assignment: object = None
        self._only_built_in = False
        # How things stood when `unsaved` last found nothing.
        self._all_saved: object = None
        self._arrived = 0

    def waits_for(self) -> tuple[str, frozenset[str]] | None:
        wait_for = self.role.wait_for
        if wait_for is None or self.alone:
            return None
        if wait_for == "idle":
            return "idle", self.role.watch
        return ("cause_by", self.role.watch) if wait_for == "all" else ("sent_from", wait_for)

    def causes(self) -> list[str]:
        return list(dict.fromkeys(action.address_name() for action in self.role.actions)) or [self.name]

    def takes_each(self) -> bool:
        return self.role.each

    def awaiting(self) -> list[str]:
        return self.role.awaited_roles()

    def remember(self, messages: Iterable[Message]) -> None:
        self.rc.memory._messages.extend(messages)

    def doing(self) -> str:
        """The action under way: the innermost one running, else `todo`, else the last that gave a result."""
        scope = current.get()
        if scope is not None and scope.action is not None and scope.turn is self.turn:
            return address(list(scope.actions())[-1])
        todo = self.rc.todo
        return todo.address_name() if todo is not None else self.results[-1][1] if self.results else ""

    def note(self, draft: Message, place: int) -> Message:
        """Seals a message that enters memory without being published."""
        turn = self.turn
        if turn is None:
            return seal(draft, f"note:{place}", "", "")
        return seal(draft, f"note:{place}", self.name, draft.cause_by or self.doing() or self.name)

    def publish(self, turn: Turn, draft: Message, cause: str = "") -> None:
        message = seal(draft, turn.next_id(), self.name, draft.cause_by or cause or self.doing() or self.name)
        if message.send_to is not EVERYONE:
            message = turn.router.resolve(message, self.name, turn.given)
        turn.outbox.append(message)
        self.sent[id(draft)] = draft
        self.rc.memory._put(draft, message, published=True)

    def _note_changes(self) -> None:
        role = self.role
        if role.actions != self._actions:
            self._actions = list(role.actions)
            known = {id(holder.owner): holder for holder in self._holders}
            actions = with_parts(role.actions)
            owners = [("", role), ("rc.", self.rc._planning), *((f"{n}.", action) for n, action in actions.items())]
            self._holders = [known.get(id(owner)) or Holder(prefix, owner) for prefix, owner in owners]
            self._only_built_in = not any(own_fields(type(part)) for part in (role, *actions.values()))
        elif self._assignment is last_assignment[0] and self.rc._planning.plan is None:
            return
        assignment = last_assignment[0]
        for holder in self._holders:
            holder.note_changes(self._unrecorded)
        self._assignment = assignment if self._only_built_in and all(map(Holder.is_fixed, self._holders)) else None

    async def play(self, turn: Turn, arrived: list[Message], news: list[Message]) -> None:
        if self.turn is not None:
            raise UsageError(f"{self.name} is already in a turn of another run. A role works in one run at a time.")
        self._note_changes()
        role, memory = self.role, self.rc.memory
        self.turn = turn
        self.rc.news = news
        memory._mark, memory._before = len(memory._kept), None
        memory._kept += arrived
        self._arrived = len(arrived)
        count = await role._observe()
        if count or (count is None and self.rc.news):
            said = await role._react()
            if said is not None and id(said) not in self.sent:
                if type(said) is Message and said.cause_by:
                    self.publish(turn, said)
                else:
                    self.publish(turn, as_message(said), self._cause_of(said))

    def _cause_of(self, said: object) -> str:
        return next((cause for result, cause in reversed(self.results) if result is said), "")

    def _leave(self) -> None:
        rc = self.rc
        rc.todo, rc.state, rc.task, self.turn = None, -1, None, None
        if self.results or self.sent or rc.memory._drafts:
            self.results.clear()
            self.sent.clear()
            rc.memory._drafts.clear()

    def commit(self, turn: Turn) -> Changes | None:
        memory = self.rc.memory
        if memory._due is not None:
            memory._settle()
        self._note_changes()
        self._leave()
        fields = self._unrecorded
        rewritten = memory._before is not None
        added = memory._kept[0 if rewritten else memory._mark + self._arrived :]
        plain = not rewritten and added == turn.outbox
        if plain and not fields:
            return None
        self._unrecorded = {}
        if plain:
            return Changes(fields)
        places = {id(message): place for place, message in enumerate(turn.outbox)}
        return Changes(fields, [places.get(id(message), message) for message in added], rewritten)

    def roll_back(self, turn: Turn) -> None:
        if self.turn is not turn:
            return
        memory = self.rc.memory
        memory._replace((memory._messages if memory._before is None else memory._before)[: memory._mark])
        self.role.__dict__["actions"] = list(self._actions or ())
        self._leave()
        self._put_back([holder.saved for holder in self._holders])

    def _put_back(self, values: list[tuple[Any, ...]]) -> None:
        self._assignment = None
        for holder, saved in zip(self._holders, values, strict=False):
            holder.put_back(saved)
        self.rewire()

    def rewire(self) -> None:
        if self.rc.env is not None:
            self.rc.env._routes.index(self.role)

    def checkpoint(self) -> Callable[[], None]:
        self._note_changes()
        messages, values = list(self.rc.memory._messages), [holder.saved for holder in self._holders]

        def undo() -> None:
            self.rc.memory._replace(list(messages))
            self._put_back(values)

        return undo

    def carried(self) -> Changes | None:
        fields: dict[str, Any] = {}
        if self._holders:
            self._note_changes()
            self._unrecorded = {}
            fields = {name: value for holder in self._holders for name, value in holder.since_built().items()}
        messages = self.rc.memory._messages
        return Changes(fields, list(messages), rewritten=True) if fields or messages else None

    def reset(self) -> None:
        if self._holders:
            self._note_changes()
            self._unrecorded = {}
            self._put_back([holder.built for holder in self._holders])

    def apply(self, changes: Changes | None, published: list[Message]) -> None:
        if changes is None or changes.memory is None:
            self.remember(published)
        else:
            if changes.rewritten:
                self.rc.memory._replace([])
            self.remember(published[entry] if isinstance(entry, int) else entry for entry in changes.memory)
        if changes is not None and changes.fields:
            if not self._holders:
                self._note_changes()
            self._assignment = None
            for holder in self._holders:
                holder.apply(changes.fields)
            self.rewire()

    def unsaved(self) -> list[str]:
        if self._all_saved == (standing := (last_assignment[0], self._actions, self.described)):
            return []
        actions = with_parts(self.role.actions).values()
        names = ad_hoc("", self.role) + [name for action in actions for name in ad_hoc(f"{action.name}.", action)]
        changed = self.described is not None and self.described["actions"] != [
            a.address_name() for a in self.role.actions
        ]
        self._all_saved = None if names or changed or self._actions is None else standing
        return [*names, "actions"] if changed else names

    def state(self) -> dict[str, Any]:
        own = ((name, self.role.__dict__[name]) for name in own_fields(type(self.role)))
        return {name: snapshot(value) for name, value in own if not isinstance(value, Part)}
