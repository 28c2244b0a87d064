"""What a role remembers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rolebus.errors import UsageError
from rolebus.schema import Message, addresses, as_message


class _Loan(list[Message]):
    """A copy of the memory that knows whether its borrower has edited it."""

    edited = False


def _noting(edit: Callable[..., Any]) -> Callable[..., Any]:
    def noted(loan: _Loan, *args: Any, **kwargs: Any) -> Any:
        loan.edited = True
        return edit(loan, *args, **kwargs)

    return noted


for _edit in ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"):
    setattr(_Loan, _edit, _noting(getattr(list, _edit)))
for _edit in ("__delitem__", "__iadd__", "__imul__", "__setitem__"):
    setattr(_Loan, _edit, _noting(getattr(list, _edit)))


class Memory:
    """Messages, oldest first. What is added is kept as an unchangeable copy, like a published message."""

    __slots__ = ("_before", "_drafts", "_due", "_kept", "_latest", "_loan", "_mark", "_scanned", "_seal")

    def __init__(self, seal: Callable[[Message, int], Message]) -> None:
        self._seal = seal
        self._kept: list[Message] = []
        # The draft of an action's text, with the content, role and cause that it was made with. A copy of that is kept
        # only when someone next looks, since most drafts are published unchanged before then.
        self._due: tuple[Message, str, str, str] | None = None
        self._loan: _Loan | None = None
        # The position of the newest payload of each type, among the first `_scanned` messages.
        self._latest: dict[type | str, int] = {}
        self._scanned = 0
        # For the turn under way: the length at its start, the list before any deletion, and what was added, by id().
        self._mark = 0
        self._before: list[Message] | None = None
        self._drafts: dict[int, tuple[Message, int]] = {}

    @property
    def _messages(self) -> list[Message]:
        self._settle()
        return self._kept

    def _settle(self) -> None:
        if self._due is not None:
            (draft, content, role, cause), self._due = self._due, None
            self._put(draft, self._seal(Message(content, role=role, cause_by=cause), len(self._kept)))

    def __len__(self) -> int:
        return len(self._messages)

    def __iter__(self) -> Iterator[Message]:
        return iter(self.get())

    def count(self) -> int:
        return len(self._messages)

    def get(self, k: int = 0) -> list[Message]:
        """The newest `k` messages, or with 0 all of them, in a list that is the caller's own."""
        if k < 0:
            raise UsageError(f"k is a number of messages, or 0 for all; got {k}.")
        if k:
            return self._messages[-k:]
        # A fresh copy for every turn would make a long run quadratic. So the last one is topped up and lent again,
        # unless its borrower edited it or still holds it (the two references are ours and getrefcount's).
        if self._loan is None or self._loan.edited or sys.getrefcount(self._loan) > 2:
            self._loan = _Loan(self._messages)
        else:
            list.extend(self._loan, self._messages[len(self._loan) :])
        return self._loan

    def get_by_actions(self, actions: object) -> list[Message]:
        causes = addresses(actions)
        return [message for message in self._messages if message.cause_by in causes]

    get_by_action = get_by_actions

    def get_by_role(self, role: str) -> list[Message]:
        return [message for message in self._messages if role in (message.role, message.sent_from)]

    def add(self, message: Message | str) -> None:
        """Adding one message object twice in a turn keeps it once."""
        message = as_message(message)
        if message.id and any(known is message for known in reversed(self._messages[self._mark :])):
            return
        self._put(message, message if message.id else self._seal(message, len(self._messages)))

    def add_batch(self, messages: Iterable[Message]) -> None:
        for message in list(messages):
            self.add(message)

    def delete(self, message: Message) -> None:
        self._settle()
        kept = self._kept[self._drafts[id(message)][1]] if id(message) in self._drafts else message
        self._rewrite([known for known in self._messages if known is not kept])

    def clear(self) -> None:
        self._rewrite([])

    def _put(self, draft: Message, sealed: Message, published: bool = False) -> None:
        """Keeps `sealed`, in the place of this turn's note of the same draft if there is one."""
        if self._due is not None:
            if self._due[0] is draft and self._due[1] == sealed.content:
                self._due = None
            else:
                self._settle()
        noted = self._drafts.pop(id(draft), None) if self._drafts else None
        if noted is not None and self._kept[noted[1]].content == sealed.content:
            place = noted[1]
            self._kept[place] = sealed
            if self._loan is not None and place < len(self._loan):
                self._loan = self._shortened_loan(place)
        else:
            place = len(self._kept)
            self._kept.append(sealed)
        if not published and not draft.id:
            self._drafts[id(draft)] = draft, place

    def _shortened_loan(self, length: int) -> _Loan | None:
        if self._loan is None or sys.getrefcount(self._loan) > 2:
            return None
        list.__delitem__(self._loan, slice(length, None))
        return self._loan

    def _rewrite(self, messages: list[Message]) -> None:
        if self._before is None:
            self._before = self._kept
        self._replace(messages)

    def _replace(self, messages: list[Message]) -> None:
        self._kept, self._latest, self._scanned, self._drafts = messages, {}, 0, {}
        self._loan = self._due = None

    def _payload(self, models: tuple[type | str, ...]) -> Any:
        """The newest payload of one of these types, or None."""
        for place in range(self._scanned, len(self._messages)):
            if (payload := self._kept[place].__dict__["instruct_content"]) is not None:
                for kind in type(payload).__mro__:
                    self._latest[kind] = self._latest[kind.__name__] = place
        self._scanned = len(self._messages)
        place = max(self._latest.get(model, -1) for model in models)
        return self._messages[place].instruct_content if place >= 0 else None
