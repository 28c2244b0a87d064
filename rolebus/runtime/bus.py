"""One run's messages: the transcript, who has news, and the bookkeeping of a round."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

from rolebus.events import Ending
from rolebus.runtime.mailbox import Mailbox
from rolebus.runtime.protocols import Player, Router
from rolebus.schema import Message

_by_rank = attrgetter("rank")


class Bus:
    def __init__(self, router: Router, enter: Callable[[Player], None]) -> None:
        self.router = router
        # Called when a role first has anything to do with the run, so that idle roles cost nothing.
        self.enter = enter
        self.boxes: dict[str, Mailbox] = {}
        self.round = 0
        self.open = False
        self.active: list[Mailbox] = []
        self.posts = 0
        self.last_post: Message | None = None
        self.ending: tuple[str, Ending] | None = None
        self._transcript: list[Message] = []
        self._last_said: Message | None = None
        self._woken: dict[str, Mailbox] = {}
        self._said: list[tuple[int, int, str, list[Message], Ending | None]] = []
        self._posted: list[Message] = []

    def _deliver(self, message: Message, sender: str) -> None:
        self._transcript.append(message)
        for name, wakes in self.router.recipients(message, sender):
            box = self.boxes.get(name)
            if box is None:
                box = self.boxes[name] = Mailbox(self.router.player(name), self.router.rank(name))
                self.enter(box.player)
            box.put(message, wakes, name == sender)
            if wakes:
                self._woken[name] = box

    def post(self, message: Message) -> None:
        """Takes a message from outside the team. It reopens a run that had ended."""
        self.posts += 1
        self.last_post = message
        if self.open:
            self._posted.append(message)
        else:
            self.ending = None
            self._deliver(message, "")

    def anyone_ready(self) -> bool:
        if not self.open:
            active = self.active = []
            for box in self._woken.values():
                if box.player.waits_for() is None or not box.missing():
                    active.append(box)
            if len(active) > 1:
                active.sort(key=_by_rank)
        return self.open or bool(self.active)

    def open_round(self) -> None:
        self.round += 1
        self.open = True
        self._woken = {}
        for box in self.active:
            box.round, box.turns, box.sequence = self.round, 0, 0

    def finish_turn(self, box: Mailbox, used: int, published: list[Message], ending: Ending | None) -> None:
        box.turns += 1
        box.sequence += len(published)
        box.drop(used)
        if published or ending:
            self._said.append((box.rank, box.turns, box.player.name, published, ending))

    def close_round(self) -> list[Message]:
        """Delivers what the round's turns published, in hire order, and returns it."""
        said, self._said = self._said, []
        said.sort()
        self.open = False
        first = len(self._transcript)
        for _, _, sender, published, ending in said:
            for message in published:
                self._deliver(message, sender)
                self._last_said = message
            if ending and (self.ending is None or (ending.error is not None and self.ending[1].error is None)):
                self.ending = sender, ending
        spoken = self._transcript[first:]
        if self._posted:
            posted, self._posted = self._posted, []
            for message in posted:
                self._deliver(message, "")
        return spoken

    def _undelivered(self) -> list[Message]:
        return [message for _, _, _, published, _ in sorted(self._said) for message in published]

    def messages(self, settled: bool = False) -> list[Message]:
        """The transcript; unless `settled`, with what an unfinished round has published so far."""
        return self._transcript + ([] if settled else self._undelivered() + self._posted)

    def since(self, count: int) -> list[Message]:
        """The delivered messages after the first `count`."""
        return self._transcript[count:]

    def last_said(self) -> Message | None:
        undelivered = self._undelivered()
        return undelivered[-1] if undelivered else self._last_said

    def pending(self) -> list[str]:
        """The roles that have news, or will once the round closes."""
        names = {name for name, box in self.boxes.items() if box.queue}
        unsent = [(sender, message) for _, _, sender, published, _ in self._said for message in published]
        for sender, message in unsent + [("", message) for message in self._posted]:
            names.update(name for name, wakes in self.router.recipients(message, sender) if wakes)
        return sorted(names, key=self.router.rank)
