"""`Host`: the process that runs the rounds. It knows which guests have joined, and gives each remote turn to one."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Any

from rolebus.environment.environment import Environment
from rolebus.errors import RolebusError, TransportError
from rolebus.events import TurnStarted
from rolebus.ledger.base import Journal
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import MALFORMED
from rolebus.logs import logger
from rolebus.remote.announcer import Announcer
from rolebus.remote.relay import Relay
from rolebus.remote.requests import Requests
from rolebus.remote.role import Description, RemoteRunner
from rolebus.remote.transport import Envelope, Transport
from rolebus.runs.resume import check_roles
from rolebus.runtime.context import Turn
from rolebus.schema import Message
from rolebus.text import listing, printable, suggestion

_POLL_SECONDS = 0.25


class Host:
    def __init__(self, env: Environment, transport: Transport, listen: bool) -> None:
        self._env, self._transport = env, transport
        self._router = env.message_router
        self._runners = {name: role.rc.runner for name, role in self._router.hired.items() if role.rc.runner.remote}
        self._announcer = Announcer(env, listen)
        # For each role, the guests that offer it, each with its description.
        self._offers: dict[str, dict[str, dict[str, Any]]] = {}
        self._requests: dict[str, Requests] = {}
        self._relays: dict[str, Relay] = {}
        self._decoder = Decoder(typed=True, lenient=True)
        self._failure: RolebusError | None = None
        self._changed = asyncio.Event()
        # What has come before the connection was open.
        self._early: list[tuple[str, Envelope]] | None = []
        self._files_round = -1

    @contextlib.asynccontextmanager
    async def opened(self, journal: Journal) -> AsyncIterator[Announcer]:
        """Connects, and waits until the remote roles are known. It gives a hook for the run."""
        ended = False
        async with self._transport.connect(self, None) as self._connection:
            self._announcer.connection, early, self._early = self._connection, self._early or [], None
            try:
                for peer, envelope in early:
                    self.received(peer, envelope)
                await self._adopt_roles(journal)
                yield self._announcer
                ended = True
            finally:
                self._announcer.close()
                self._router.dispatch = self._router.world.admit = None
                for runner in (*self._runners.values(), *(role.rc.runner for role in self._router.remote)):
                    runner.synced = None
                for guest in self._requests if ended or self._announcer.began else ():
                    self._connection.send(guest, {"type": "stopped"})

    async def _adopt_roles(self, journal: Journal) -> None:
        """A run that has begun knows its roles, and waits for one only when it has a turn."""
        run = self._env.run_driver.current_run
        # Reading even the first event fetches the whole run.
        started = run.state.started if run and run.log.journal is journal else None
        started = started or (next(journal.read(typed=False), None) if self._runners else None)
        recorded = getattr(started, "roles", None) or {}
        known = {name: recorded.get(name) or (started and run and each.adopted) for name, each in self._runners.items()}
        await self._wait_for(lambda: [name for name in known if not known[name] and not self._guest_for(name)])
        for name, runner in self._runners.items():
            runner.adopt(known[name] or self._offers[name][self._guest_for(name)])
        self._router.dispatch, self._router.world.admit = self._take_turn, self._adopt_joiners

    async def _adopt_joiners(self, joined: list[Any]) -> None:
        unknown = [runner for runner in joined if runner.remote and runner.adopted is None]
        await self._wait_for(lambda: [runner.name for runner in unknown if not self._guest_for(runner.name)])
        for runner in unknown:
            runner.adopt(self._offers[runner.name][self._guest_for(runner.name)])

    def _guest_for(self, name: str) -> str:
        return next((guest for guest in self._offers.get(name, ()) if self._connection.is_present(guest)), "")

    async def _wait_for(self, missing: Callable[[], list[str]]) -> None:
        began, logged, transport = monotonic(), False, self._transport
        while (names := missing()) or self._failure:
            if self._failure is not None:
                raise self._failure
            if monotonic() - began > transport.wait_seconds:
                hint = suggestion(names[0], self._offers.keys() - self._runners.keys())
                absent = f"{listing(names)} did not join {transport.name} in {transport.wait_seconds:g} seconds."
                raise TransportError(f"{absent}{hint} {self._connection.why_absent()}".strip())
            if not logged and monotonic() - began > 2:
                logged = True
                logger.warning("Waiting for {} to join {}.", printable(listing(names)), transport.name)
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._changed.wait()

    async def _take_turn(self, runner: RemoteRunner, turn: Turn, arrived: list[Message], news: list[Message]) -> None:
        """Has a guest take the turn; or another guest, if that one goes."""
        name, run = runner.origin or runner.name, self._env.run_driver.current_run
        assert run is not None
        if self._files_round != turn.round:
            self._files_round = turn.round
            run.context.record_files()
        while True:
            await self._wait_for(lambda: [] if self._guest_for(name) else [name])
            guest, attempt = self._guest_for(name), secrets.token_hex(6)
            if not runner.origin:
                check_roles(run.context.run_id, {name: runner.description()}, {name: self._offers[name][guest]})
            requests = self._requests[guest]
            relay = self._relays[attempt] = Relay(self._connection, guest, attempt, turn, self._decoder, requests.files)
            try:
                relay.send(requests.for_turn(run, runner, turn, arrived, news))
                if await self._follow(relay, name):
                    runner.outcome = relay.changes, guest, attempt
                    return
            finally:
                del self._relays[attempt]
                relay.close()
            runner.synced = None
            run.context.emit(TurnStarted, runner.name)

    async def _follow(self, relay: Relay, name: str) -> bool:
        """False if the turn has to be entered again."""

        def gone() -> bool:
            return relay.lost or not self._connection.is_present(relay.guest)

        while not relay.ended:
            if not await relay.handle_next(_POLL_SECONDS) and gone():
                await self._wait_for(lambda: [] if self._guest_for(name) else [name])
                if gone():
                    return False
        return relay.finished

    def _admit(self, guest: str, roles: dict[str, Any]) -> None:
        checked = {name: Description(**given).model_dump(exclude_unset=True) for name, given in roles.items()}
        for name, description in checked.items():
            self._offers.setdefault(name, {})[guest] = description
        if unknown := [name for name in checked if name not in self._runners and name not in self._router.roles]:
            self._connection.send(guest, {"type": "unwanted", "roles": unknown, "places": list(self._runners)[:100]})
        self._requests.setdefault(guest, Requests(guest))
        self._changed.set()

    # As the transport's `Listener`.

    def connected(self, peer: str) -> None:
        """A guest counts once it has said which roles it brings."""

    def received(self, peer: str, envelope: Envelope) -> None:
        if self._early is not None:
            self._early.append((peer, envelope))
            return
        try:
            if envelope["type"] == "join":
                self._admit(peer, envelope["roles"])
            elif (relay := self._relays.get(envelope["attempt"])) is not None and relay.guest == peer:
                relay.inbox.put_nowait(envelope)
        except MALFORMED as error:
            self._connection.log_dropped("what another process sent", repr(error))

    def disconnected(self, peer: str) -> None:
        self._requests.pop(peer, None)
        for guests in self._offers.values():
            guests.pop(peer, None)
        for relay in self._relays.values():
            relay.lost |= relay.guest == peer
        self._early = self._early and [entry for entry in self._early if entry[0] != peer]
        self._changed.set()

    def posted(self, post: Envelope) -> None:
        self._announcer.take_post(post)

    def failed(self, error: RolebusError) -> None:
        self._failure = error
        self._changed.set()
        if self._announcer.began and (run := self._env.run_under_way()):
            run.budget.fail(error)
