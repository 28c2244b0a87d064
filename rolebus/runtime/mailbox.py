"""What has reached one role in one run, and when that is enough for it to react."""

from __future__ import annotations

from collections import deque
from collections.abc import MutableMapping

from rolebus.runtime.protocols import Player
from rolebus.schema import Message


def count_given(given: MutableMapping[str, int], message: Message) -> None:
    """Counts every message by name, since a recorded one does not say whether an `AnyOf` chose that name."""
    for name in message.send_to:
        given[name] = given.get(name, 0) + 1


class Mailbox:
    __slots__ = ("_arrived", "given", "player", "queue", "rank", "round", "sequence", "turns")

    def __init__(self, player: Player, rank: int) -> None:
        self.player = player
        self.rank = rank
        # The turns that the role has finished in `round`, and the message ids that they used.
        self.round = self.turns = self.sequence = 0
        # How many messages the role's finished turns have sent to each name.
        self.given: dict[str, int] = {}
        # Each message, whether it is news, and whether it is already in memory. The first one is always news.
        self.queue: list[tuple[Message, bool, bool]] | deque[tuple[Message, bool, bool]] = []
        self._arrived: set[tuple[str, str]] | None = None

    def put(self, message: Message, wakes: bool, own: bool) -> None:
        if wakes or self.queue:
            self.queue.append((message, wakes, own))
            if wakes and self._arrived is not None:
                self._arrived.update((("cause_by", message.cause_by), ("sent_from", message.sent_from)))
        else:
            self.player.remember((message,))

    def missing(self) -> list[str]:
        """The causes or senders that the role is still waiting for."""
        wait = self.player.waits_for()
        if wait is None:
            return []
        if self._arrived is None:
            news = [message for message, wakes, _ in self.queue if wakes]
            self._arrived = {
                (field, getattr(message, field)) for message in news for field in ("cause_by", "sent_from")
            }
        field, wanted = wait
        return sorted(value for value in wanted if (field, value) not in self._arrived)

    def peek(self) -> tuple[int, list[Message], list[Message]]:
        """For the next turn: how many messages it uses up, those of them to remember, and its news."""
        queue = self.queue
        if len(queue) == 1 or self.player.takes_each():
            message, _, own = queue[0]
            return 1, [] if own else [message], [message]
        return len(queue), [entry[0] for entry in queue if not entry[2]], [entry[0] for entry in queue if entry[1]]

    def drop(self, count: int) -> None:
        """Removes what a finished turn used, and lets what was only seen behind it into memory."""
        self._arrived = None
        if count == len(self.queue):
            self.queue = []
            return
        queue = self.queue = self.queue if isinstance(self.queue, deque) else deque(self.queue)
        for _ in range(count):
            queue.popleft()
        while queue and not queue[0][1]:
            self.player.remember((queue.popleft()[0],))
