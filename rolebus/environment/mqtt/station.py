"""One process in a room: who else is there, who has which role, and a channel to each process that it talks to.

It has a thread of its own, so that a role which blocks its event loop is not taken for dead.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from time import monotonic, time
from typing import Any, Protocol

import aiomqtt

from rolebus._text import listing, printable
from rolebus.environment.mqtt import packets
from rolebus.environment.mqtt.address import Address
from rolebus.environment.mqtt.channel import MAX_LINE_BYTES, Channel
from rolebus.environment.mqtt.connection import Client, Refused, connected
from rolebus.errors import RolebusError, TransportError, UsageError
from rolebus.logs import logger
from rolebus.runtime.record import digest

# The name that a host claims. No role can have it.
HOST = "<host>"

_BEAT_SECONDS = 1.0
_SILENT_SECONDS = 5.0
_FROZEN_SECONDS = 2.0
_TICK_SECONDS = 0.05
_FIRST_CONNECT_SECONDS = 3.0
_FAREWELL_SECONDS = 2.0
# After this long, a process keeps its names even against an older one, which must have been cut off.
_PROBATION_SECONDS = 10.0
_MAX_PEERS = 10_000
_MAX_NOTICES = 10_000
# Even the smallest packet has room for this many.
_NAMES_A_PACKET = 40


class Listener(Protocol):
    """It is called on the event loop that opened the station."""

    def met(self, peer: str) -> None:
        """A host has appeared."""

    def received(self, peer: str, note: dict[str, Any]) -> None: ...

    def posted(self, post: packets.Post) -> None: ...

    def left(self, peer: str) -> None: ...

    def failed(self, error: RolebusError) -> None: ...


@dataclass(slots=True)
class _Peer:
    heard: float
    channel: Channel = field(default_factory=Channel)


def _settle(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Station:
    def __init__(self, address: Address, names: list[str], listener: Listener) -> None:
        self.address, self.id, self.online = address, secrets.token_hex(8), False
        self._is_host = names == [HOST]
        self._names = {digest(name, 8): name for name in names}
        self._since, self._awake = time(), monotonic()
        self._listener, self._home = listener, asyncio.get_running_loop()
        self._ready = self._home.create_future()
        self._peers: dict[str, _Peer] = {}
        self._departed: set[str] = set()
        self._stirred: set[str] = set()
        self._notices: deque[tuple[str, dict[str, Any]]] = deque(maxlen=_MAX_NOTICES)
        self._work = asyncio.Event()
        self._leave_by: float | None = None
        self._dropped, self._complained = 0, 0.0

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        # paho needs a selector loop, which is not the default on Windows.
        self._loop = asyncio.SelectorEventLoop()
        ended = self._home.create_future()

        def run() -> None:
            try:
                with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                    runner.run(self._stay_connected())
            except Exception as error:
                self._tell(self._fail, error if isinstance(error, RolebusError) else TransportError(repr(error)))
            finally:
                self._tell(_settle, ended)

        threading.Thread(target=run, name="rolebus-mqtt", daemon=True).start()
        try:
            await self._ready
            yield
        finally:
            self._there(self._leave)
            await asyncio.wait([ended], timeout=_FAREWELL_SECONDS + 1)

    def send(self, peer: str, note: dict[str, Any]) -> None:
        """Once and in order, as long as both processes live."""
        line = json.dumps(note, separators=(",", ":"))
        if len(line) > MAX_LINE_BYTES:
            raise UsageError(f"A turn can send at most {MAX_LINE_BYTES:,} bytes at once to another process.")
        self._there(self._write, peer, line)

    def announce(self, level: str, notice: dict[str, Any]) -> None:
        """For whoever is watching. It may be lost."""
        self._there(self._queue_notice, self.address.topic(level), notice)

    def forget(self, peer: str) -> None:
        """Has nothing more to do with it."""
        self._there(self._forget, peer)

    def present(self, peer: str) -> bool:
        known = self._peers.get(peer)
        return self.online and known is not None and monotonic() - known.heard < _SILENT_SECONDS

    def drop(self, what: str, why: object) -> None:
        """Logs junk, at most once a second."""
        self._dropped += 1
        if monotonic() - self._complained > 1:
            more = f" ({self._dropped} so far)" if self._dropped > 1 else ""
            logger.warning("Dropped {}{}: {}", what, more, printable(str(why)[:300]))
            self._complained = monotonic()

    def _there(self, call: Callable[..., object], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(call, *args)

    def _tell(self, call: Callable[..., object], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):
            self._home.call_soon_threadsafe(call, *args)

    def _fail(self, error: RolebusError) -> None:
        if not self._ready.done():
            self._ready.set_exception(error)
        elif self._leave_by is None:
            self._listener.failed(error)

    # All below runs on the station's thread.

    async def _stay_connected(self) -> None:
        topics = [self.address.topic("presence")]
        topics += [self.address.topic("beacon") if not self._is_host else self.address.topic("post")]
        began, known = monotonic(), False
        while self._leave_by is None:
            self._note_time()
            try:
                async with connected(self.address, self.id, topics) as client:
                    if known:
                        logger.info("The broker {} is back.", self.address.shown)
                    self.online = known = True
                    await self._exchange(client)
            except (aiomqtt.MqttError, Refused) as error:
                if not known and isinstance(error, Refused):
                    raise
                if not known and monotonic() - began > _FIRST_CONNECT_SECONDS:
                    raise TransportError(f"Cannot reach the broker {self.address.shown}: {error}.") from None
                if self.online or isinstance(error, Refused):
                    logger.warning("Lost the broker {}, and trying again. {}", self.address.shown, error)
                self.online = False
                await asyncio.sleep(_SILENT_SECONDS if isinstance(error, Refused) else 0.2)

    async def _exchange(self, client: Client) -> None:
        async def read() -> None:
            async for message in client.messages:
                try:
                    self._take(message.topic.value, message.payload)
                except ValueError as error:
                    self.drop(f"a payload on {printable(message.topic.value)}", error)

        for peer in self._peers.values():
            peer.channel.retry_now()
        self._claim()
        self._tell(_settle, self._ready)
        tasks = [asyncio.create_task(read()), asyncio.create_task(self._send_all(client))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def _send_all(self, client: Client) -> None:
        beat_at = tick_at = 0.0
        while True:
            self._work.clear()
            now = self._note_time()
            if beat := now >= beat_at:
                beat_at = now + _BEAT_SECONDS
                if self._is_host:
                    await client.publish(self.address.topic("beacon"), json.dumps({"from": self.id}))
            due, self._stirred = self._stirred, set()
            if beat or now >= tick_at:
                due, tick_at = set(self._peers), now + _TICK_SECONDS
            for id in due:
                await self._send_to(client, id, beat)
            for _ in range(min(len(self._notices), 20)):
                topic, notice = self._notices[0]
                await client.publish(topic, packets.fitted(notice, client.payload_size))
                self._notices.popleft()
            if self._leave_by is not None and (self._all_said() or now > self._leave_by):
                await client.publish(self.address.topic("presence"), json.dumps({"from": self.id, "left": True}), qos=1)
                return
            if not self._notices:
                alarm = self._loop.call_later(_TICK_SECONDS, self._work.set)
                await self._work.wait()
                alarm.cancel()

    def _note_time(self) -> float:
        """A process that has been frozen counts as new, so that it yields to one which has taken its place."""
        if (now := monotonic()) - self._awake > _FROZEN_SECONDS and self.online:
            self._since = time()
        self._awake = now
        return now

    def _leave(self) -> None:
        self._leave_by = monotonic() + _FAREWELL_SECONDS
        self._work.set()

    def _all_said(self) -> bool:
        return not self._notices and all(p.channel.drained or not self.present(id) for id, p in self._peers.items())

    async def _send_to(self, client: Client, id: str, beat: bool) -> None:
        # One that has gone silent is told nothing until it is heard again. A host is heard by its beacon.
        if self.present(id):
            size = packets.text_size(client.payload_size)
            for at, ack, text in self._peers[id].channel.packets(size, monotonic(), beat and not self._is_host):
                packet = {"from": self.id, "at": at, "ack": ack, "text": text}
                await client.publish(self.address.topic("to", id), json.dumps(packet, separators=(",", ":")))

    def _write(self, id: str, line: str) -> None:
        if (peer := self._peers.get(id)) is not None:
            peer.channel.write(line)
            self._stirred.add(id)
            self._work.set()

    def _queue_notice(self, topic: str, notice: dict[str, Any]) -> None:
        self._notices.append((topic, notice))
        self._work.set()

    def _claim(self, names: list[str] | None = None) -> None:
        marks = list(self._names) if names is None else names
        for start in range(0, len(marks), _NAMES_A_PACKET):
            claim = {"from": self.id, "since": self._since, "claims": marks[start : start + _NAMES_A_PACKET]}
            self._queue_notice(self.address.topic("presence"), claim)
        if self._is_host:
            self._queue_notice(self.address.topic("beacon"), {"from": self.id})

    def _take(self, topic: str, payload: bytes) -> None:
        level = topic.removeprefix(self.address.topic("")).partition("/")[0]
        if level == "post":
            self._tell(self._listener.posted, packets.read(packets.Post, payload))
        elif level == "beacon":
            self._hear(packets.read(packets.Presence, payload).sender, True)
        elif level == "presence":
            self._take_presence(packets.read(packets.Presence, payload))
        elif payload.strip():
            packet = packets.read(packets.Piece, payload)
            if peer := self._hear(packet.sender, self._is_host and not packet.at and not packet.ack):
                for line in peer.channel.take(packet.at, packet.ack, packet.text, monotonic()):
                    self._tell(self._listener.received, packet.sender, packets.note_in(line))
                if packet.text or not peer.channel.drained:
                    self._stirred.add(packet.sender)
                    self._work.set()

    def _hear(self, id: str, may_be_new: bool) -> _Peer | None:
        if id not in self._peers and may_be_new and id not in self._departed:
            if len(self._peers) >= _MAX_PEERS:
                self._forget(min(self._peers, key=lambda other: self._peers[other].heard))
            self._peers[id] = _Peer(0)
            self._tell(self._listener.met, id)
        if (peer := self._peers.get(id)) is not None:
            if not self.present(id):
                peer.channel.retry_now()
            peer.heard = monotonic()
        return peer

    def _forget(self, id: str) -> None:
        if self._peers.pop(id, None) is not None:
            self._departed.add(id)
            self._tell(self._listener.left, id)

    def _take_presence(self, other: packets.Presence) -> None:
        """Of two processes that claim a name, the one that started later gives up. That needs no referee."""
        self._note_time()
        if other.sender == self.id:
            return
        if other.left:
            self._forget(other.sender)
        elif other.gone and other.sender in self._peers:
            self._peers[other.sender].heard = -_SILENT_SECONDS
        elif both := [mark for mark in other.claims if mark in self._names]:
            what = "hosts a team" if self._is_host else f"plays {listing(self._names[mark] for mark in both)}"
            if (other.since, other.sender) > (self._since, self.id):
                self._claim(both)
            elif time() - self._since < _PROBATION_SECONDS:
                self._tell(self._fail, TransportError(f"Another process already {what} in {self.address.shown}."))
            else:
                logger.warning("Another process also {} in {}.", printable(what), self.address.shown)
        elif other.claims and self._is_host:
            self._queue_notice(self.address.topic("beacon"), {"from": self.id})
