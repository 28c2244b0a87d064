"""A process that has joined a room: it offers its roles to each host, and plays the turns that it is handed."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolebus.environment.durability import check_fields, describe
from rolebus.environment.environment import Environment
from rolebus.environment.mqtt.address import Address
from rolebus.environment.mqtt.station import Station
from rolebus.environment.mqtt.uplink import Uplink
from rolebus.environment.mqtt.visit import Visit
from rolebus.errors import RolebusError, UsageError
from rolebus.ledger.format import MALFORMED
from rolebus.llm.model import as_llm
from rolebus.logs import logger
from rolebus.roles.role import Role
from rolebus.runtime.gate import describe as describe_error
from rolebus.runtime.turn import Stop
from rolebus.schema import StopReason
from rolebus.text import listing, printable


@dataclass(slots=True)
class _Try:
    host: str
    link: Uplink
    task: asyncio.Task[None]


class Guest:
    def __init__(self, roles: list[Role], broker: str, llm: Any, workspace: str | os.PathLike[str] | None) -> None:
        self._address, self._llm = Address(broker), as_llm(llm)
        self._workspace = Path(workspace).expanduser().absolute() if workspace else None
        self._roles = Environment(roles=roles).roles
        if not roles or any(role.rc._seat.remote for role in roles):
            raise UsageError("join needs the roles themselves. A RemoteRole only holds a place on the host.")
        for role in roles:
            check_fields(role)
        self._offer = {name: describe(role) for name, role in self._roles.items()}
        self._inbox: asyncio.Queue[tuple[str, dict[str, Any]] | RolebusError] = asyncio.Queue()
        self._visits: dict[str, Visit] = {}
        self._tries: dict[str, _Try] = {}
        # For each role: its try under way, and the finished one that left it as it is.
        self._playing: dict[str, str] = {}
        self._after: dict[str, str] = {}

    async def serve(self, once: bool) -> None:
        self._station = Station(self._address, list(self._roles), self)
        async with self._station.opened():
            logger.info("{} joined {}.", printable(listing(self._roles)), self._address.shown)
            try:
                while not isinstance(entry := await self._inbox.get(), RolebusError):
                    try:
                        await self._take(*entry)
                    except (*MALFORMED, UsageError) as error:
                        self._station.drop("a note from a host", repr(error))
                    if once and entry[1]["type"] == "stopped":
                        return
                raise entry
            finally:
                for host in list(self._visits):
                    await self._end_visit(host)

    async def _take(self, host: str, note: dict[str, Any]) -> None:
        match note["type"]:
            case "turn":
                await self._begin(host, note)
            case "go" if note["try"] in self._tries:
                self._tries[note["try"]].link.answered(note)
            case "abort":
                await self._abort(note["try"])
            case "stopped" | "left":
                await self._end_visit(host)
            case "unwanted":
                names, places = listing(note["roles"]), listing(note["places"]) or "no role"
                logger.warning("{}", printable(f"The team has no place for {names}. It has one for {places}."))

    async def _begin(self, host: str, request: dict[str, Any]) -> None:
        id, role = request["try"], self._roles[request["role"]]
        if request["run"] is not None:
            # A host that was killed has said no goodbye.
            for other in list(self._visits):
                await self._end_visit(other)
                self._station.forget(other)
            self._visits[host] = Visit(request["run"], self._roles, self._llm, self._workspace)
        visit = self._visits[host]
        visit.catch_up(request)
        await self._abort(self._playing.get(role.name, ""))
        if request["after"] not in (None, self._after.pop(role.name, None)):
            self._station.send(host, {"type": "dropped", "try": id})
            return
        link = visit.uplink(request, lambda note: self._station.send(host, note | {"try": id}))
        self._playing[role.name] = id
        self._tries[id] = _Try(host, link, asyncio.create_task(self._play(visit, role, request, link)))

    async def _play(self, visit: Visit, role: Role, request: dict[str, Any], link: Uplink) -> None:
        try:
            ending = await visit.play(role, request, link)
            link.flush("end", **ending)
            if not ending:
                self._after[role.name] = request["try"]
        except Exception as error:
            link.flush("end", error=f"{role.name} failed in round {link.gate.round}: {describe_error(error)}")
        self._tries.pop(request["try"], None)

    async def _abort(self, id: str) -> None:
        if (doomed := self._tries.pop(id, None)) is not None:
            gate = doomed.link.gate
            gate.interrupt(Stop(StopReason.CANCELLED, "The host no longer wants this turn.", gate))
            doomed.task.cancel()
            await asyncio.wait([doomed.task])
            doomed.link.flush("dropped")

    async def _end_visit(self, host: str) -> None:
        for id in [id for id, each in self._tries.items() if each.host == host]:
            await self._abort(id)
        if (visit := self._visits.pop(host, None)) is not None:
            await visit.close()

    def met(self, peer: str) -> None:
        self._station.send(peer, {"type": "join", "roles": self._offer})

    def received(self, peer: str, note: dict[str, Any]) -> None:
        self._inbox.put_nowait((peer, note))

    def posted(self, post: object) -> None:
        """Only a host takes posts."""

    def left(self, peer: str) -> None:
        self._inbox.put_nowait((peer, {"type": "left"}))

    def failed(self, error: RolebusError) -> None:
        self._inbox.put_nowait(error)
