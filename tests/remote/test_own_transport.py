"""A transport of one's own needs nothing but the public classes."""

import asyncio
import contextlib
import json

from parts import role

from rolebus import RemoteRole, Team, join
from rolebus.remote import Connection, Transport


class InProcess(Transport):
    """A guest's id is its first role's name, so ids are used again."""

    def __init__(self):
        self.listeners = {}

    @contextlib.asynccontextmanager
    async def connect(self, listener, roles):
        me = roles[0] if roles else "host"
        for peer, other in self.listeners.items():
            if "host" in (me, peer):
                other.connected(me)
                listener.connected(peer)
        self.listeners[me] = listener
        try:
            yield End(self.listeners, me)
        finally:
            del self.listeners[me]
            for other in self.listeners.values():
                other.disconnected(me)


class End(Connection):
    def __init__(self, listeners, me):
        self.listeners, self.me = listeners, me

    def send(self, peer, envelope):
        if peer in self.listeners:
            self.listeners[peer].received(self.me, json.loads(json.dumps(envelope)))


async def test_a_guest_that_leaves_in_its_turn_is_replaced_under_the_same_id():
    transport, began = InProcess(), asyncio.Event()

    async def hang(text):
        began.set()
        await asyncio.Event().wait()

    first = asyncio.create_task(join(role("Bob", "Work", body=hang), transport))
    running = asyncio.create_task(Team([RemoteRole("Bob")], broker=transport).run(idea="x"))
    await began.wait()
    # Its last words are lost, as when its process is killed.
    transport.listeners["host"].disconnected("Bob")
    first.cancel()
    await asyncio.wait([first])
    async with asyncio.timeout(20):
        await join(role("Bob", "Work"), transport, once=True)
    assert (await running).output == "Work(x)"
