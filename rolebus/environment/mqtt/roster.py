"""Who else is in a room, and who has which role. Only `present` may be called off the station's thread."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic, time
from typing import Any

from rolebus.environment.mqtt.address import Address
from rolebus.environment.mqtt.channel import Channel
from rolebus.environment.mqtt.packets import Presence
from rolebus.errors import TransportError
from rolebus.logs import logger
from rolebus.runtime.record import digest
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


class Roster:
    """`announce` takes a topic's level and a payload. `ousted` is called if this process must give up its names."""

    def __init__(
        self,
        address: Address,
        names: list[str],
        *,
        announce: Callable[[str, dict[str, Any]], None],
        met: Callable[[str], None],
        left: Callable[[str], None],
        ousted: Callable[[TransportError], None],
    ) -> None:
        self.id, self.is_host, self.online = secrets.token_hex(8), names == [HOST], False
        self.peers: dict[str, Peer] = {}
        self._address, self._names = address, {digest(name, 8): name for name in names}
        self._announce, self._met, self._left, self._ousted = announce, met, left, ousted
        self._since, self._awake = time(), monotonic()
        self._departed: set[str] = set()

    def present(self, id: str) -> bool:
        peer = self.peers.get(id)
        return self.online and peer is not None and monotonic() - peer.heard < SILENT_SECONDS

    def hear(self, id: str, may_be_new: bool) -> Peer | None:
        if id not in self.peers and may_be_new and id not in self._departed:
            if len(self.peers) >= _MAX_PEERS:
                self.forget(min(self.peers, key=lambda other: self.peers[other].heard))
            self.peers[id] = Peer(0)
            self._met(id)
        if (peer := self.peers.get(id)) is not None:
            if not self.present(id):
                peer.channel.retry_now()
            peer.heard = monotonic()
        return peer

    def forget(self, id: str) -> None:
        if self.peers.pop(id, None) is not None:
            self._departed.add(id)
            self._left(id)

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
        elif other.gone and other.sender in self.peers:
            self.peers[other.sender].heard = -SILENT_SECONDS
        elif both := [mark for mark in other.claims if mark in self._names]:
            what = "hosts a team" if self.is_host else f"plays {listing(self._names[mark] for mark in both)}"
            if (other.since, other.sender) > (self._since, self.id):
                self.claim(both)
            elif time() - self._since < _PROBATION_SECONDS:
                self._ousted(TransportError(f"Another process already {what} in {self._address.shown}."))
            else:
                logger.warning("Another process also {} in {}.", printable(what), self._address.shown)
        elif other.claims and self.is_host:
            self._announce("beacon", {"from": self.id})
