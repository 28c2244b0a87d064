"""The host's side of a room, for one stretch of a run: who has joined, and which process plays a turn."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from time import monotonic, time
from typing import TYPE_CHECKING, Any

from rolebus.environment.durability import check_match
from rolebus.environment.mqtt import packets
from rolebus.environment.mqtt.address import Address
from rolebus.environment.mqtt.briefing import Briefing
from rolebus.environment.mqtt.public import Public
from rolebus.environment.mqtt.relay import Relay
from rolebus.environment.mqtt.roster import HOST
from rolebus.environment.mqtt.station import Station
from rolebus.environment.remote import RemoteSeat
from rolebus.errors import RolebusError, TransportError
from rolebus.events import Changes, RunStarted, TurnStarted
from rolebus.ledger.base import Journal
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import MALFORMED
from rolebus.logs import logger
from rolebus.runtime.engine import Terms
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.turn import Turn
from rolebus.schema import Message
from rolebus.text import listing, printable, suggestion

if TYPE_CHECKING:
    from rolebus.environment.host import Host

_LOOK_SECONDS = 0.25
# Long enough for a host that has the room already to object.
_GRACE_SECONDS = 0.1


class Room:
    def __init__(self, host: Host, address: Address, terms: Terms) -> None:
        self._host, self._address, self._terms = host, address, terms
        self._seats: dict[str, RemoteSeat] = {role.name: role.rc._seat for role in host.routes.remote}
        self._station = Station(address, [HOST], self)
        self._public = Public(host, self._station, terms.listen)
        # For each role, the processes that offer it, each with its description.
        self._offers: dict[str, dict[str, dict[str, Any]]] = {}
        self._briefings: dict[str, Briefing] = {}
        self._relays: dict[str, Relay] = {}
        self._tries = 0
        self._decoder = Decoder(typed=True, lenient=True)
        self._failure: RolebusError | None = None
        self._changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def opened(self, journal: Journal) -> AsyncIterator[None]:
        self._terms.hooks = self._terms.hooks or Hooks([], None)
        self._terms.hooks.add(self._public)
        over = False
        async with self._station.opened():
            try:
                await asyncio.sleep(_GRACE_SECONDS)
                await self._seat_all(journal)
                yield
                over = True
            finally:
                self._public.close()
                for seat in self._seats.values():
                    seat.room = seat.synced = None
                for peer in self._briefings if over or self._public.began else ():
                    self._station.send(peer, {"type": "stopped"})

    async def _seat_all(self, journal: Journal) -> None:
        """A run that has begun knows its roles, and waits for one only when it has a turn."""
        live = self._host.run
        # Reading even the first event fetches the whole run.
        in_hand = live.started if live and live.gate.journal is journal else None
        started = in_hand or (next(journal.read(typed=False), None) if self._seats else None)
        recorded = (started.roles or {}) if isinstance(started, RunStarted) else {}
        known = {name: recorded.get(name) or (started and live and seat.adopted) for name, seat in self._seats.items()}
        await self._until(lambda: [name for name in self._seats if not known[name] and not self._player(name)])
        for name, seat in self._seats.items():
            seat.adopt(known[name] or self._offers[name][self._player(name)])
            seat.room = self

    def _player(self, name: str) -> str:
        return next((peer for peer in self._offers.get(name, ()) if self._station.present(peer)), "")

    async def _until(self, missing: Callable[[], list[str]]) -> None:
        began, told = monotonic(), False
        while (names := missing()) or self._failure:
            if self._failure is not None or monotonic() - began > self._address.wait:
                raise self._failure or self._absent(names)
            if not told and monotonic() - began > 2:
                told = True
                logger.warning("Waiting for {} to join {}.", printable(listing(names)), self._address.shown)
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._changed.wait()

    def _absent(self, names: list[str]) -> TransportError:
        seconds = f"{self._address.wait:g} seconds"
        if not self._station.online:
            return TransportError(f"The broker {self._address.shown} has not come back in {seconds}.")
        hint = suggestion(names[0], self._offers.keys() - self._seats.keys())
        return TransportError(
            f"{listing(names)} did not join {self._address.shown} in {seconds}.{hint} Start it with `rolebus join`, "
            f"and let its user read and write {self._address.topic('#')}. ?wait=SECONDS in the URL waits longer."
        )

    async def play(
        self, seat: RemoteSeat, turn: Turn, arrived: list[Message], news: list[Message]
    ) -> tuple[Changes | None, str, str]:
        """Has the turn played to its end, by another process if the first one goes. Also says by whom, in which try."""
        run = self._host.run
        assert run is not None and seat.adopted is not None
        while True:
            await self._until(lambda: [] if self._player(seat.name) else [seat.name])
            peer = self._player(seat.name)
            then = RunStarted(0, 0, run.gate.run_id, "", "", {seat.name: seat.adopted})
            check_match(then, {seat.name: self._offers[seat.name][peer]})
            self._tries += 1
            relay = Relay(self._station, peer, f"{self._station.id}.{self._tries}", turn, self._decoder)
            self._relays[relay.id] = relay
            try:
                self._station.send(peer, self._briefings[peer].request(run, seat, turn, arrived, news, relay.id))
                if await self._follow(relay, seat.name):
                    return relay.changes, peer, relay.id
            finally:
                del self._relays[relay.id]
                relay.close()
            seat.synced = None
            turn.gate.emit(TurnStarted(time(), turn.round, turn.role))

    async def _follow(self, relay: Relay, name: str) -> bool:
        """False if the turn has to be entered again."""
        while not relay.over:
            if not await relay.next(_LOOK_SECONDS) and not self._station.present(relay.peer):
                await self._until(lambda: [] if self._player(name) else [name])
                if not self._station.present(relay.peer):
                    return False
        return relay.finished

    def met(self, peer: str) -> None:
        """A process counts once it has said which roles it brings."""

    def received(self, peer: str, note: dict[str, Any]) -> None:
        try:
            if note["type"] == "join":
                self._admit(peer, note["roles"])
            elif (relay := self._relays.get(note["try"])) is not None and relay.peer == peer:
                relay.inbox.put_nowait(note)
        except MALFORMED as error:
            self._station.drop("a note from another process", repr(error))

    def _admit(self, peer: str, roles: dict[str, Any]) -> None:
        checked = {name: packets.Description(**given).model_dump(exclude_unset=True) for name, given in roles.items()}
        for name, description in checked.items():
            self._offers.setdefault(name, {})[peer] = description
        if strangers := [name for name in checked if name not in self._seats]:
            self._station.send(peer, {"type": "unwanted", "roles": strangers, "places": list(self._seats)[:100]})
        if len(strangers) < len(checked):
            self._briefings.setdefault(peer, Briefing(peer))
        self._changed.set()

    def posted(self, post: packets.Post) -> None:
        self._public.take(post)

    def left(self, peer: str) -> None:
        self._changed.set()

    def failed(self, error: RolebusError) -> None:
        self._failure = error
        self._changed.set()
        if self._public.began and (run := self._host.run) is not None and run.stopped is None:
            run.gate.fail(error)
