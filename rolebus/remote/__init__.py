"""Roles in other processes. The host runs the rounds and owns the ledger; a guest brings roles to it."""

import os
from collections.abc import Iterable

from rolebus.llm.model import LLM
from rolebus.remote.transport import Connection, Envelope, Listener, Transport
from rolebus.roles.role import Role

__all__ = ["Connection", "Envelope", "Listener", "Transport"]


def open_transport(broker: str | Transport) -> Transport:
    if isinstance(broker, Transport):
        return broker
    from rolebus.remote.mqtt import MqttTransport

    return MqttTransport(broker)


async def join(
    roles: Role | Iterable[Role],
    broker: str | Transport,
    *,
    llm: LLM | str | None = None,
    workspace: str | os.PathLike[str] | None = None,
    once: bool = False,
) -> None:
    """Takes the turns of these roles in each run that is hosted on the broker, until it is cancelled.

    Args:
        roles: Those that the host's team has as `RemoteRole`.
        broker: The host's mqtt:// URL, or a `Transport`.
        llm: The model of each role that has none of its own.
        workspace: The folder for their copy of the run's files. The default is a new one for each run.
        once: Whether to return when a run has stopped.

    Raises:
        TransportError: The broker refuses it. Over MQTT, also if another process has brought one of the roles.
    """
    from rolebus.remote.guest import Guest

    await Guest([roles] if isinstance(roles, Role) else list(roles), open_transport(broker), llm, workspace).serve(once)
