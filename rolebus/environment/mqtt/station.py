"""One process in a room: it stays connected to the broker, and carries notes to and from the other processes.

It has a thread of its own, so that a role which blocks its event loop is not taken for dead.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Any, Protocol

import aiomqtt

from rolebus.environment.mqtt import packets
from rolebus.environment.mqtt.address import Address
from rolebus.environment.mqtt.channel import MAX_LINE_BYTES
from rolebus.environment.mqtt.connection import Client, Refused, connected
from rolebus.environment.mqtt.roster import SILENT_SECONDS, Roster
from rolebus.errors import RolebusError, TransportError, UsageError
from rolebus.logs import logger
from rolebus.text import printable

_BEAT_SECONDS = 1.0
_TICK_SECONDS = 0.05
_FIRST_CONNECT_SECONDS = 3.0
_FAREWELL_SECONDS = 2.0
_MAX_NOTICES = 10_000


class Listener(Protocol):
    """It is called on the event loop that opened the station."""

    def met(self, peer: str) -> None:
        """A host has appeared."""

    def received(self, peer: str, note: dict[str, Any]) -> None: ...

    def posted(self, post: packets.Post) -> None: ...

    def left(self, peer: str) -> None: ...

    def failed(self, error: RolebusError) -> None: ...


def _settle(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Station:
    def __init__(self, address: Address, names: list[str], listener: Listener) -> None:
        self._roster = Roster(
            address,
            names,
            announce=self._queue_notice,
            met=functools.partial(self._tell, listener.met),
            left=functools.partial(self._tell, listener.left),
            ousted=functools.partial(self._tell, self._fail),
        )
        self.address, self.id = address, self._roster.id
        self._listener, self._home = listener, asyncio.get_running_loop()
        self._ready = self._home.create_future()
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
        self._there(self._queue_notice, level, notice)

    def forget(self, peer: str) -> None:
        """Has nothing more to do with it."""
        self._there(self._roster.forget, peer)

    def present(self, peer: str) -> bool:
        return self._roster.present(peer)

    @property
    def online(self) -> bool:
        return self._roster.online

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
        topics = [self.address.topic(level) for level in ("presence", "post" if self._roster.is_host else "beacon")]
        began, known = monotonic(), False
        while self._leave_by is None:
            self._roster.note_time()
            try:
                async with connected(self.address, self.id, topics) as client:
                    if known:
                        logger.info("The broker {} is back.", self.address.shown)
                    self._roster.online = known = True
                    await self._exchange(client)
            except (aiomqtt.MqttError, Refused) as error:
                if not known and isinstance(error, Refused):
                    raise
                if not known and monotonic() - began > _FIRST_CONNECT_SECONDS:
                    raise TransportError(f"Cannot reach the broker {self.address.shown}: {error}.") from None
                if self.online or isinstance(error, Refused):
                    logger.warning("Lost the broker {}, and trying again. {}", self.address.shown, error)
                self._roster.online = False
                await asyncio.sleep(SILENT_SECONDS if isinstance(error, Refused) else 0.2)

    async def _exchange(self, client: Client) -> None:
        async def read() -> None:
            async for message in client.messages:
                try:
                    self._take(message.topic.value, message.payload)
                except ValueError as error:
                    self.drop(f"a payload on {printable(message.topic.value)}", error)

        for peer in self._roster.peers.values():
            peer.channel.retry_now()
        self._roster.claim()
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
            now = self._roster.note_time()
            if beat := now >= beat_at:
                beat_at = now + _BEAT_SECONDS
                if self._roster.is_host:
                    await client.publish(self.address.topic("beacon"), json.dumps({"from": self.id}))
            due, self._stirred = self._stirred, set()
            if beat or now >= tick_at:
                due, tick_at = set(self._roster.peers), now + _TICK_SECONDS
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

    def _leave(self) -> None:
        self._leave_by = monotonic() + _FAREWELL_SECONDS
        self._work.set()

    def _all_said(self) -> bool:
        unsaid = (id for id, peer in self._roster.peers.items() if not peer.channel.drained)
        return not self._notices and not any(map(self.present, unsaid))

    async def _send_to(self, client: Client, id: str, beat: bool) -> None:
        # One that has gone silent is told nothing until it is heard again. A host is heard by its beacon.
        if self.present(id):
            size = packets.text_size(client.payload_size)
            channel = self._roster.peers[id].channel
            for at, ack, text in channel.packets(size, monotonic(), beat and not self._roster.is_host):
                packet = {"from": self.id, "at": at, "ack": ack, "text": text}
                await client.publish(self.address.topic("to", id), json.dumps(packet, separators=(",", ":")))

    def _write(self, id: str, line: str) -> None:
        if (peer := self._roster.peers.get(id)) is not None:
            peer.channel.write(line)
            self._stirred.add(id)
            self._work.set()

    def _queue_notice(self, level: str, notice: dict[str, Any]) -> None:
        self._notices.append((self.address.topic(level), notice))
        self._work.set()

    def _take(self, topic: str, payload: bytes) -> None:
        level = topic.removeprefix(self.address.topic("")).partition("/")[0]
        if level == "post":
            self._tell(self._listener.posted, packets.read(packets.Post, payload))
        elif level == "beacon":
            self._roster.hear(packets.read(packets.Presence, payload).sender, True)
        elif level == "presence":
            self._roster.take(packets.read(packets.Presence, payload))
        elif payload.strip():
            packet = packets.read(packets.Piece, payload)
            if peer := self._roster.hear(packet.sender, self._roster.is_host and not packet.at and not packet.ack):
                for line in peer.channel.take(packet.at, packet.ack, packet.text, monotonic()):
                    self._tell(self._listener.received, packet.sender, packets.note_in(line))
                if packet.text or not peer.channel.drained:
                    self._stirred.add(packet.sender)
                    self._work.set()
