"""Who else is in a room, and who has which role. Only `present` may be called off the connection's thread."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic, time
from typing import Any

from rolebus.errors import TransportError
from rolebus.ledger.packing import digest
from rolebus.logs import logger
from rolebus.remote.mqtt.broker import Broker
from rolebus.remote.mqtt.channel import Channel
from rolebus.remote.mqtt.packets import Presence
from rolebus.text import listing, printable

# The name that a host claims. No role can have it.
HOST = "<host>"
SILENT_SECONDS = 5.0

_FROZEN_SECONDS = 2.0
# After this long, a process keeps its names even against an older one, which must have been cut off.
_PROBATION_SECONDS = 10.0
_MAX_PEERS = 10_000
# Even the smallest packet has room for this many.
_NAMES_A_PACKET = 40


@dataclass(slots=True)
class Peer:
    heard: float
    channel: Channel = field(default_factory=Channel)


class Peers:
    """`announce` takes a topic's level and a payload. `rejected` is called if this process must give up its names."""

    def __init__(
        self,
        broker: Broker,
        names: list[str],
        *,
        announce: Callable[[str, dict[str, Any]], None],
        connected: Callable[[str], None],
        disconnected: Callable[[str], None],
        rejected: Callable[[TransportError], None],
    ) -> None:
        self.id, self.is_host, self.online = secrets.token_hex(8), names == [HOST], False
        self.known: dict[str, Peer] = {}
        self._broker, self._names = broker, {digest(name, 8): name for name in names}
        self._announce, self._connected, self._disconnected, self._rejected = (
            announce,
            connected,
            disconnected,
            rejected,
        )
        self._since, self._awake = time(), monotonic()
        self._departed: set[str] = set()

    def present(self, id: str) -> bool:
        peer = self.known.get(id)
        return self.online and peer is not None and monotonic() - peer.heard < SILENT_SECONDS

    def hear(self, id: str, may_be_new: bool) -> Peer | None:
        if id not in self.known and may_be_new and id not in self._departed:
            if len(self.known) >= _MAX_PEERS:
                self.forget(min(self.known, key=lambda other: self.known[other].heard))
            self.known[id] = Peer(0)
            self._connected(id)
        if (peer := self.known.get(id)) is not None:
            if not self.present(id):
                peer.channel.retry_now()
            peer.heard = monotonic()
        return peer

    def forget(self, id: str) -> None:
        if self.known.pop(id, None) is not None:
            self._departed.add(id)
            self._disconnected(id)

    def note_time(self) -> float:
        """A process that has been frozen counts as new, so that it yields to one which has taken its place."""
        if (now := monotonic()) - self._awake > _FROZEN_SECONDS and self.online:
            self._since = time()
        self._awake = now
        return now

    def claim(self, only: list[str] | None = None) -> None:
        marks = list(self._names) if only is None else only
        for start in range(0, len(marks), _NAMES_A_PACKET):
            some = marks[start : start + _NAMES_A_PACKET]
            self._announce("presence", {"from": self.id, "since": self._since, "claims": some})
        if self.is_host:
            self._announce("beacon", {"from": self.id})

    def take(self, other: Presence) -> None:
        """Of two processes that claim a name, the one that started later gives up. That needs no referee."""
        self.note_time()
        if other.sender == self.id:
            return
        if other.left:
            self.forget(other.sender)
        elif other.gone and other.sender in self.known:
            self.known[other.sender].heard = -SILENT_SECONDS
        elif both := [mark for mark in other.claims if mark in self._names]:
            what = "hosts a team" if self.is_host else f"brings {listing(self._names[mark] for mark in both)}"
            if (other.since, other.sender) > (self._since, self.id):
                self.claim(both)
            elif time() - self._since < _PROBATION_SECONDS:
                self._rejected(TransportError(f"Another process already {what} in {self._broker.shown}."))
            else:
                logger.warning("Another process also {} in {}.", printable(what), self._broker.shown)
        elif other.claims and self.is_host:
            self._announce("beacon", {"from": self.id})
