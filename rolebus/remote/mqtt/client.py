"""A connection to the broker that has been shown to work: logged in, subscribed, and heard back from."""

from __future__ import annotations

import asyncio
import contextlib
import json
import socket
import ssl
from collections.abc import AsyncIterator
from typing import Any

import aiomqtt
from paho.mqtt.subscribeoptions import SubscribeOptions

from rolebus.errors import TransportError
from rolebus.remote.mqtt.broker import Broker

_PAYLOAD_SIZES = (65_536, 16_384, 4_096, 1_024)
# Room in a packet for its topic and header.
_HEADER_BYTES = 300
_ANSWER_SECONDS = 5
_NOT_ALLOWED = (4, 5, 0x86, 0x87, 0x8C)


class Refused(TransportError):
    """The broker is there, but trying again will not help."""


class Client(aiomqtt.Client):
    """`payload_size` is the largest that the broker has been seen to pass on."""

    packet_limit = 2**28
    payload_size = 0

    def _on_connect(self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None) -> None:
        # aiomqtt drops the properties, and a broker hangs up on a packet above its limit.
        self.packet_limit = getattr(properties, "MaximumPacketSize", self.packet_limit)
        super()._on_connect(client, userdata, flags, reason_code, properties)


class _ClosingSocket(ssl.SSLSocket):
    """paho leaves the socket of a failed handshake open."""

    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except OSError:
            self.close()
            raise


async def _probe(client: Client, broker: Broker, me: str) -> None:
    """A broker drops what is denied or too large without a word, so only an echo shows what gets through."""
    topic = broker.topic("to", me)
    sizes = [size for size in _PAYLOAD_SIZES if size + _HEADER_BYTES <= client.packet_limit]
    for size in [*sizes, 1]:
        await client.publish(topic, b" " * size)
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            async for message in client.messages:
                if not message.payload.strip():
                    client.payload_size = len(message.payload)
                    break
    except TimeoutError:
        raise Refused(
            f"The broker {broker.shown} passes nothing on in this room. "
            f"Let this user read and write the topics {broker.topic('#')}."
        ) from None
    if client.payload_size < _PAYLOAD_SIZES[-1]:
        raise Refused(f"The broker {broker.shown} must pass packets of {_PAYLOAD_SIZES[-1] + _HEADER_BYTES:,} bytes.")


async def _subscribe(client: Client, broker: Broker, topic: str) -> None:
    options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
    (granted,) = await client.subscribe(topic, options=options)
    if getattr(granted, "is_failure", False):
        raise Refused(f"The broker {broker.shown} denies the topic {topic}: {granted}.")


@contextlib.asynccontextmanager
async def connected(broker: Broker, me: str, topics: list[str]) -> AsyncIterator[Client]:
    """Raises Refused, or aiomqtt's error."""
    if (tls := broker.tls()) is not None:
        tls.sslsocket_class = _ClosingSocket
    client = Client(
        broker.host,
        broker.port,
        username=broker.user,
        password=broker.password(),
        identifier=f"rolebus-{me}",
        protocol=aiomqtt.ProtocolVersion.V5,
        will=aiomqtt.Will(broker.topic("presence"), json.dumps({"from": me, "gone": True})),
        tls_context=tls,
        timeout=_ANSWER_SECONDS * 2,
        keepalive=20,
        # Without it, each round trip waits for a delayed acknowledgement.
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    )
    try:
        async with client:
            await _subscribe(client, broker, broker.topic("to", me))
            await _probe(client, broker, me)
            for topic in topics:
                await _subscribe(client, broker, topic)
            yield client
    except aiomqtt.MqttError as error:
        code = getattr(error, "rc", None)
        if type(error).__name__ == "MqttConnectError" and getattr(code, "value", code) in _NOT_ALLOWED:
            raise Refused(f"The broker {broker.shown} refuses this user name or password ({code}).") from None
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise Refused(
                f"Cannot trust the broker {broker.shown}: {error}. Name its authority with ?ca=FILE."
            ) from None
        raise
    finally:
        # After a refusal or a read error, aiomqtt leaves the socket open.
        client._client._sock_close()  # noqa: SLF001
