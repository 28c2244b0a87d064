"""One process in a room: it stays connected to the broker, and carries envelopes to and from the other processes.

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
from typing import Any, Self

import aiomqtt

from rolebus.errors import RolebusError, TransportError, UsageError
from rolebus.logs import logger
from rolebus.remote.mqtt import packets
from rolebus.remote.mqtt.broker import Broker
from rolebus.remote.mqtt.channel import MAX_LINE_BYTES
from rolebus.remote.mqtt.client import Client, Refused, connected
from rolebus.remote.mqtt.presence import HOST, SILENT_SECONDS, Peers
from rolebus.remote.transport import Connection, Envelope, Listener
from rolebus.text import printable

_HEARTBEAT_SECONDS = 1.0
_TICK_SECONDS = 0.05
_FIRST_CONNECT_SECONDS = 3.0
_LEAVE_SECONDS = 2.0
# Long enough for a host that has the room already to object.
_GRACE_SECONDS = 0.1
_MAX_NOTICES = 10_000


def _settle(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class MqttConnection(Connection):
    def __init__(self, broker: Broker, roles: list[str] | None, listener: Listener) -> None:
        self._peers = Peers(
            broker,
            [HOST] if roles is None else roles,
            announce=self._queue_notice,
            connected=functools.partial(self._on_home_loop, listener.connected),
            disconnected=functools.partial(self._on_home_loop, listener.disconnected),
            rejected=functools.partial(self._on_home_loop, self._fail),
        )
        self.broker, self.id = broker, self._peers.id
        self._listener, self._home = listener, asyncio.get_running_loop()
        self._ready = self._home.create_future()
        self._to_flush: set[str] = set()
        self._notices: deque[tuple[str, Envelope]] = deque(maxlen=_MAX_NOTICES)
        self._work = asyncio.Event()
        self._leave_by: float | None = None

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        # paho needs a selector loop, which is not the default on Windows.
        self._loop = asyncio.SelectorEventLoop()
        ended = self._home.create_future()

        def run() -> None:
            try:
                with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                    runner.run(self._stay_connected())
            except Exception as error:
                self._on_home_loop(
                    self._fail, error if isinstance(error, RolebusError) else TransportError(repr(error))
                )
            finally:
                self._on_home_loop(_settle, ended)

        threading.Thread(target=run, name="rolebus-mqtt", daemon=True).start()
        try:
            await self._ready
            await asyncio.sleep(_GRACE_SECONDS * self._peers.is_host)
            yield self
        finally:
            self._on_thread(self._leave)
            await asyncio.wait([ended], timeout=_LEAVE_SECONDS + 1)

    def send(self, peer: str, envelope: Envelope) -> None:
        line = json.dumps(envelope, separators=(",", ":"))
        if len(line) > MAX_LINE_BYTES:
            raise UsageError(f"A turn can send at most {MAX_LINE_BYTES:,} bytes at once to another process.")
        self._on_thread(self._write, peer, line)

    def announce(self, topic: str, notice: Envelope) -> None:
        self._on_thread(self._queue_notice, topic, notice)

    def is_present(self, peer: str) -> bool:
        return self._peers.present(peer)

    def why_absent(self) -> str:
        if not self._peers.online:
            return "The broker has not come back."
        return (
            f"Start it with `rolebus join`, and let its user read and write {self.broker.topic('#')}. "
            "?wait=SECONDS in the URL waits longer."
        )

    def _on_thread(self, call: Callable[..., object], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(call, *args)

    def _on_home_loop(self, call: Callable[..., object], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):
            self._home.call_soon_threadsafe(call, *args)

    def _fail(self, error: RolebusError) -> None:
        if not self._ready.done():
            self._ready.set_exception(error)
        elif self._leave_by is None:
            self._listener.failed(error)

    # All below runs on the connection's thread.

    async def _stay_connected(self) -> None:
        topics = [self.broker.topic(level) for level in ("presence", "post" if self._peers.is_host else "beacon")]
        began, known = monotonic(), False
        while self._leave_by is None:
            self._peers.note_time()
            try:
                async with connected(self.broker, self.id, topics) as client:
                    if known:
                        logger.info("The broker {} is back.", self.broker.shown)
                    self._peers.online = known = True
                    await self._exchange(client)
            except (aiomqtt.MqttError, Refused) as error:
                if not known and isinstance(error, Refused):
                    raise
                if not known and monotonic() - began > _FIRST_CONNECT_SECONDS:
                    raise TransportError(f"Cannot reach the broker {self.broker.shown}: {error}.") from None
                if self._peers.online or isinstance(error, Refused):
                    logger.warning("Lost the broker {}, and trying again. {}", self.broker.shown, error)
                self._peers.online = False
                await asyncio.sleep(SILENT_SECONDS if isinstance(error, Refused) else 0.2)

    async def _exchange(self, client: Client) -> None:
        async def read() -> None:
            async for message in client.messages:
                try:
                    self._take(message.topic.value, message.payload)
                except ValueError as error:
                    self.log_dropped(f"a payload on {printable(message.topic.value)}", error)

        for peer in self._peers.known.values():
            peer.channel.retry_now()
        self._peers.claim()
        self._on_home_loop(_settle, self._ready)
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
            now = self._peers.note_time()
            if beat := now >= beat_at:
                beat_at = now + _HEARTBEAT_SECONDS
                if self._peers.is_host:
                    await client.publish(self.broker.topic("beacon"), json.dumps({"from": self.id}))
            due, self._to_flush = self._to_flush, set()
            if beat or now >= tick_at:
                due, tick_at = set(self._peers.known), now + _TICK_SECONDS
            for id in due:
                await self._send_to(client, id, beat)
            for _ in range(min(len(self._notices), 20)):
                topic, notice = self._notices[0]
                await client.publish(topic, packets.fitted(notice, client.payload_size))
                self._notices.popleft()
            if self._leave_by is not None and (self._all_sent() or now > self._leave_by):
                await client.publish(self.broker.topic("presence"), json.dumps({"from": self.id, "left": True}), qos=1)
                return
            if not self._notices:
                alarm = self._loop.call_later(_TICK_SECONDS, self._work.set)
                await self._work.wait()
                alarm.cancel()

    def _leave(self) -> None:
        self._leave_by = monotonic() + _LEAVE_SECONDS
        self._work.set()

    def _all_sent(self) -> bool:
        unsent = (id for id, peer in self._peers.known.items() if not peer.channel.drained)
        return not self._notices and not any(map(self.is_present, unsent))

    async def _send_to(self, client: Client, id: str, beat: bool) -> None:
        # One that has gone silent is told nothing until it is heard again. A host is heard by its beacon.
        if self.is_present(id):
            size = packets.text_size(client.payload_size)
            channel = self._peers.known[id].channel
            for at, ack, text in channel.packets(size, monotonic(), beat and not self._peers.is_host):
                packet = {"from": self.id, "at": at, "ack": ack, "text": text}
                await client.publish(self.broker.topic("to", id), json.dumps(packet, separators=(",", ":")))

    def _write(self, id: str, line: str) -> None:
        if (peer := self._peers.known.get(id)) is not None:
            peer.channel.write(line)
            self._to_flush.add(id)
            self._work.set()

    def _queue_notice(self, level: str, notice: Envelope) -> None:
        self._notices.append((self.broker.topic(level), notice))
        self._work.set()

    def _take(self, topic: str, payload: bytes) -> None:
        level = topic.removeprefix(self.broker.topic("")).partition("/")[0]
        if level == "post":
            self._on_home_loop(self._listener.posted, packets.read(packets.Post, payload).root)
        elif level == "beacon":
            self._peers.hear(packets.read(packets.Presence, payload).sender, True)
        elif level == "presence":
            self._peers.take(packets.read(packets.Presence, payload))
        elif payload.strip():
            packet = packets.read(packets.Piece, payload)
            if peer := self._peers.hear(packet.sender, self._peers.is_host and not packet.at and not packet.ack):
                for line in peer.channel.take(packet.at, packet.ack, packet.text, monotonic()):
                    self._on_home_loop(self._listener.received, packet.sender, packets.envelope_in(line))
                if packet.text or not peer.channel.drained:
                    self._to_flush.add(packet.sender)
                    self._work.set()
