"""One run's messages: the transcript, who has news, and the bookkeeping of a round."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter

from rolebus.events import Ending
from rolebus.runtime.mailbox import Mailbox, count_given
from rolebus.runtime.protocols import Player, Router
from rolebus.schema import ALL, EVERYONE, Message
from rolebus.text import listing

_by_rank = attrgetter("rank")


def _blockers(box: Mailbox, busy: dict[str, list[str]]) -> Iterator[str]:
    """The other roles that keep one with `wait_for="idle"` waiting."""
    _, watched = box.player.waits_for() or ("", ())
    return (name for cause in watched for name in busy.get(cause, ()) if name != box.player.name)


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
        # How many posts have gone to each name.
        self.given: dict[str, int] = {}
        self.ending: tuple[str, Ending] | None = None
        self._transcript: list[Message] = []
        self._last_said: Message | None = None
        self._woken: dict[str, Mailbox] = {}
        # Roles that wait for others to be idle are looked at every round. Those that lack a message are not.
        self._held: dict[str, Mailbox] = {}
        self._lacking: dict[str, Mailbox] = {}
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
        count_given(self.given, message)
        if self.open:
            self._posted.append(message)
        else:
            self.ending = None
            self._deliver(message, "")

    def anyone_ready(self) -> bool:
        if not self.open:
            active = self.active = []
            held = self._held = {}
            for box in self._woken.values():
                if (wait := box.player.waits_for()) is None:
                    active.append(box)
                elif wait[0] == "idle":
                    held[box.player.name] = box
                elif box.missing():
                    self._lacking[box.player.name] = box
                else:
                    active.append(box)
            if held:
                busy = self._busy()
                active += [held.pop(name) for name, box in list(held.items()) if not any(_blockers(box, busy))]
            if len(active) > 1:
                active.sort(key=_by_rank)
        return self.open or bool(self.active)

    def _busy(self) -> dict[str, list[str]]:
        """For each cause, the roles with news that have that action. Roles without news are not looked at."""
        self._lacking = {name: box for name, box in self._lacking.items() if box.queue}
        busy: dict[str, list[str]] = {}
        for name, box in (self._lacking | self._woken).items():
            for cause in (*box.player.causes(), ALL):
                busy.setdefault(cause, []).append(name)
        return busy

    def waits(self) -> Iterator[tuple[str, str]]:
        """Once nobody is ready: the roles that still wait, in hire order, each with what it waits for."""
        busy = self._busy()
        waiting = (box for box in self.boxes.values() if box.queue or box.player.stateful)
        for box in sorted(waiting, key=_by_rank):
            if (name := box.player.name) in self._held:
                yield name, f"{listing(sorted(set(_blockers(box, busy)), key=self.router.rank))} to be idle"
            elif names := box.missing() if box.queue else box.player.awaiting():
                yield name, listing(names)

    def open_round(self) -> None:
        self.round += 1
        self.open = True
        self._woken = self._held
        for box in self.active:
            box.round, box.turns, box.sequence = self.round, 0, 0

    def finish_turn(self, box: Mailbox, used: int, published: list[Message], ending: Ending | None) -> None:
        box.turns += 1
        box.sequence += len(published)
        box.drop(used)
        for message in published:
            if message.send_to is not EVERYONE:
                count_given(box.given, message)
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
