"""The transport for MQTT 5. A room is a topic prefix, under which one host meets its guests."""

from contextlib import AbstractAsyncContextManager

from rolebus.importing import needing_extra
from rolebus.remote.mqtt.broker import Broker
from rolebus.remote.transport import Connection, Listener, Transport


class MqttTransport(Transport):
    def __init__(self, url: str) -> None:
        self._broker = Broker(url)
        self.name, self.wait_seconds = self._broker.shown, self._broker.wait

    def connect(self, listener: Listener, roles: list[str] | None) -> AbstractAsyncContextManager[Connection]:
        with needing_extra("mqtt", "A broker"):
            from rolebus.remote.mqtt.connection import MqttConnection

        return MqttConnection(self._broker, roles, listener).opened()
