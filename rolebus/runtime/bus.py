"""`MessageBus`: which roles have news, and which of them may act in the next round."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from rolebus.events import MessagePublished
from rolebus.runtime.protocols import Router, Runner
from rolebus.schema import ALL, EVERYONE, USER_REQUIREMENT, Message
from rolebus.text import listing

_NONE_SENT: Counter[str] = Counter()


class Mailbox:
    """What has reached one role in one run."""

    __slots__ = ("_arrived", "message_count", "queue", "rank", "runner", "sent", "turns")

    def __init__(self, runner: Runner, rank: int) -> None:
        self.runner = runner
        self.rank = rank
        # The turns that the role has finished in this round, and the messages that they published.
        self.turns = self.message_count = 0
        # How many messages its finished turns have sent to each name, for `AnyOf`.
        self.sent = _NONE_SENT
        # Each message, whether it is news, and whether it is already in memory. The first one is always news.
        self.queue: list[tuple[Message, bool, bool]] | deque[tuple[Message, bool, bool]] = []
        self._arrived: set[tuple[str, str]] | None = None

    def put(self, message: Message, wakes: bool, own: bool) -> None:
        if wakes or self.queue:
            self.queue.append((message, wakes, own))
            if wakes and self._arrived is not None:
                self._arrived.update((("cause_by", message.cause_by), ("sent_from", message.sent_from)))
        else:
            self.runner.remember([message])

    def missing(self) -> list[str]:
        """The causes or senders that the role is still waiting for."""
        if (wait := self.runner.waits_for()) is None:
            return []
        if self._arrived is None:
            news = [message for message, wakes, _ in self.queue if wakes]
            self._arrived = {(field, getattr(each, field)) for each in news for field in ("cause_by", "sent_from")}
        field, wanted = wait
        return sorted(value for value in wanted if (field, value) not in self._arrived)

    def peek(self) -> tuple[int, list[Message], list[Message]]:
        """For the next turn: how many messages it uses up, those of them to remember, and its news."""
        queue = self.queue
        if len(queue) == 1 or self.runner.role.each:
            message, _, own = queue[0]
            return 1, [] if own else [message], [message]
        return len(queue), [entry[0] for entry in queue if not entry[2]], [entry[0] for entry in queue if entry[1]]

    def finish_turn(self, used: int, published: list[Message]) -> None:
        """Removes what a finished turn used, and lets what was only seen behind it into memory."""
        self.turns += 1
        self._arrived = None
        for message in published:
            self.message_count += 1
            if message.send_to is not EVERYONE:
                self.sent = self.sent or Counter()
                self.sent.update(message.send_to)
        if used == len(self.queue):
            self.queue = []
            return
        queue = self.queue = self.queue if isinstance(self.queue, deque) else deque(self.queue)
        for _ in range(used):
            queue.popleft()
        while queue and not queue[0][1]:
            self.runner.remember([queue.popleft()[0]])


def _blockers(box: Mailbox, busy: dict[str, list[str]]) -> Iterator[str]:
    """The other roles that keep one with `wait_for="idle"` waiting."""
    _, watched = box.runner.waits_for() or ("", ())
    return (name for cause in watched for name in busy.get(cause, ()) if name != box.runner.name)


class MessageBus:
    def __init__(self, router: Router, on_enter: Callable[[Runner], None]) -> None:
        self.router = router
        # Called when a role first has anything to do with the run, so that idle roles cost nothing.
        self.on_enter = on_enter
        self.boxes: dict[str, Mailbox] = {}
        # Those of the roles that have left.
        self.closed: dict[str, Mailbox] = {}
        # The broadcast idea and follow-ups, which every role gets to know when it first has a message.
        self.shares_idea = True
        self._ideas: list[Message] = []
        # The roles of the round under way, or those that `find_ready` has found for the next.
        self.active: list[Mailbox] = []
        self._woken: dict[str, Mailbox] = {}
        # Roles that wait for others to be idle are looked at every round. Those that lack a message are not.
        self._held: dict[str, Mailbox] = {}
        self._lacking: dict[str, Mailbox] = {}

    def deliver(self, published: Iterable[MessagePublished]) -> None:
        for event in published:
            message, sender = event.message, event.role
            recipients = self.router.recipients(message, sender)
            is_idea = (
                not sender and self.shares_idea and ALL in message.send_to and message.cause_by == USER_REQUIREMENT
            )
            for name, wakes in (dict.fromkeys(self.boxes, False) | dict(recipients)).items() if is_idea else recipients:
                box = self.boxes.get(name)
                if box is None:
                    box = self.boxes[name] = Mailbox(self.router.runner(name), self.router.rank(name))
                    if not box.runner.has_joined:
                        self.on_enter(box.runner)
                    box.runner.remember(self._ideas)
                box.put(message, wakes, name == sender)
                if wakes:
                    self._woken[name] = box
            if is_idea:
                self._ideas.append(message)

    def find_ready(self) -> bool:
        """Between two rounds: whether any role can act."""
        active = self.active = []
        held = self._held = {}
        for name, box in self._woken.items():
            if (wait := box.runner.waits_for()) is None:
                active.append(box)
            elif wait[0] == "idle":
                held[name] = box
            elif box.missing():
                self._lacking[name] = box
            else:
                active.append(box)
        if held:
            busy = self._busy()
            active += [held.pop(name) for name, box in list(held.items()) if not any(_blockers(box, busy))]
        if len(active) > 1:
            active.sort(key=attrgetter("rank"))
        return bool(active)

    def open_round(self) -> None:
        self._woken = self._held
        for box in self.active:
            box.turns = box.message_count = 0
        if (world := self.router.world) is not None:
            world.begin_round(self._count_turns)

    def _count_turns(self) -> int:
        return sum(len(box.queue) if box.runner.role.each else 1 for box in self.active)

    def follow_roster(self) -> None:
        """Drops the news of the roles that have just left. Whoever waited for one of them may be ready now."""
        if (world := self.router.world) is None:
            return
        for name in world.left:
            if (box := self.boxes.pop(name, None)) is not None:
                self.closed[name], box.queue = box, []
            self._woken.pop(name, None)
        if world.left:
            self._woken |= {name: box for name, box in self._lacking.items() if box.queue}
        world.joined, world.left = [], []

    def _busy(self) -> dict[str, list[str]]:
        """For each cause, the roles with news that have that action. Roles without news are not looked at."""
        self._lacking = {name: box for name, box in self._lacking.items() if box.queue}
        busy: dict[str, list[str]] = {}
        for name, box in (self._lacking | self._woken).items():
            for cause in (*box.runner.causes(), ALL):
                busy.setdefault(cause, []).append(name)
        return busy

    def waits(self) -> Iterator[tuple[str, str]]:
        """Once nobody is ready: the roles that still wait, in hire order, each with what it waits for."""
        busy = self._busy()
        waiting = (box for box in self.boxes.values() if box.queue or box.runner.has_fields)
        for box in sorted(waiting, key=attrgetter("rank")):
            if (name := box.runner.name) in self._held:
                yield name, f"{listing(sorted(set(_blockers(box, busy)), key=self.router.rank))} to be idle"
            elif names := box.missing() if box.queue else box.runner.awaited():
                yield name, listing(names)

    def pending(self, undelivered: Iterable[MessagePublished]) -> list[str]:
        """The roles that have news, or will once the round's messages are delivered."""
        names = {name for name, box in self.boxes.items() if box.queue}
        for event in undelivered:
            names.update(name for name, wakes in self.router.recipients(event.message, event.role) if wakes)
        return sorted(names, key=self.router.rank)
