"""What a role remembers."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rolebus.errors import UsageError
from rolebus.schema import Message, addresses, as_message


class Memory:
    """A role's messages, oldest first. What is added is kept as an unchangeable copy, like a published message."""

    # Only `messages` is in `__dict__`, which is what is saved of a role that another keeps in a field.
    __slots__ = ("__dict__", "_before", "_drafts", "_latest", "_mark", "_scanned", "_seal")

    def __init__(self, seal: Callable[[Message, str], Message]) -> None:
        self.messages: list[Message] = []
        self._seal = seal
        # For the turn under way: the length at its start, the list before any deletion, and what it added, by id().
        self._mark = 0
        self._before: list[Message] | None = None
        self._drafts: dict[int, tuple[Message, int]] = {}
        # The place of the newest payload of each type, up to the message that was looked at last.
        self._latest: dict[type | str, int] = {}
        self._scanned: tuple[int, Message | None] = -1, None

    def __len__(self) -> int:
        return len(self.messages)

    def __iter__(self) -> Iterator[Message]:
        return iter(self.get())

    def count(self) -> int:
        """The number of messages."""
        return len(self.messages)

    def get(self, k: int = 0) -> list[Message]:
        """The newest `k` messages, or with 0 all of them, in a list that is the caller's own."""
        if k < 0:
            raise UsageError(f"k is a number of messages, or 0 for all; got {k}.")
        return self.messages[-k:]

    def get_by_actions(self, actions: object) -> list[Message]:
        """The messages that these `actions` caused. They may be classes, instances or names."""
        causes = addresses(actions)
        return [message for message in self.messages if message.cause_by in causes]

    get_by_action = get_by_actions

    def get_by_role(self, role: str) -> list[Message]:
        """The messages whose `role` or `sent_from` is this text."""
        return [message for message in self.messages if role in (message.role, message.sent_from)]

    def add(self, message: Message | str) -> None:
        """Remembers a message. Adding one message object twice in a turn keeps it once."""
        message = as_message(message)
        if not message.id:
            sealed = self._seal(message, f"note:{len(self.messages)}")
            self._drafts[id(message)] = message, self.put(message, sealed)
        elif not any(known is message for known in self.messages[self._mark :]):
            self.messages.append(message)

    def add_batch(self, messages: Iterable[Message]) -> None:
        """`add` for each of the messages."""
        for message in list(messages):
            self.add(message)

    def delete(self, message: Message) -> None:
        """Forgets this message."""
        kept = self.messages[self._drafts[id(message)][1]] if id(message) in self._drafts else message
        self._rewrite([known for known in self.messages if known is not kept])

    def clear(self) -> None:
        """Forgets all messages."""
        self._rewrite([])

    def _rewrite(self, messages: list[Message]) -> None:
        self._before = self.messages if self._before is None else self._before
        self.messages, self._drafts = messages, {}

    def put(self, draft: Message, sealed: Message) -> int:
        """Keeps `sealed`, in the place of this turn's copy of the same draft if there is one. Returns its place."""
        _, place = self._drafts.pop(id(draft), (None, -1))
        if place < 0 or self.messages[place].content != sealed.content:
            self.messages.append(sealed)
            return len(self.messages) - 1
        self.messages[place] = sealed
        return place

    def latest_payload(self, models: tuple[type | str, ...]) -> Any:
        """The newest payload of one of these types, or None."""
        last, seen = self._scanned
        if not 0 <= last < len(self.messages) or self.messages[last] is not seen:
            last, self._latest = -1, {}
        for place, message in enumerate(self.messages[last + 1 :], last + 1):
            if (payload := message.__dict__["instruct_content"]) is not None:
                for kind in type(payload).__mro__:
                    self._latest[kind] = self._latest[kind.__name__] = place
            self._scanned = place, message
        place = max(self._latest.get(model, -1) for model in models)
        return self.messages[place].instruct_content if place >= 0 else None

    def begin(self, arrived: list[Message]) -> None:
        """Starts a turn, with the messages that have reached the role."""
        self._mark, self._before = len(self.messages), None
        self.messages += arrived

    def commit(self) -> list[Message] | None:
        """Ends the turn. Returns all that it has added, or None if it has deleted anything."""
        self._drafts.clear()
        return self.messages[self._mark :] if self._before is None else None

    def roll_back(self) -> None:
        self.messages, self._drafts = (self.messages if self._before is None else self._before)[: self._mark], {}
