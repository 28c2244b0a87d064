"""What a joined process knows of one host's run, and how it plays a turn of it with the ordinary engine."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rolebus.environment.environment import Environment
from rolebus.environment.mqtt.uplink import Uplink
from rolebus.environment.remote import RemoteRole
from rolebus.events import ArtifactSaved, Changes, Event
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import Reader
from rolebus.ledger.memory import MemoryJournal
from rolebus.ledger.packing import Packer
from rolebus.logs import logger
from rolebus.roles.role import Role
from rolebus.roles.seat import Seat
from rolebus.runtime.bus import Bus
from rolebus.runtime.engine import Run
from rolebus.runtime.limits import Limits
from rolebus.runtime.mailbox import Mailbox
from rolebus.runtime.record import digest
from rolebus.runtime.turns import Turns
from rolebus.schema import Message
from rolebus.text import printable


class _Handed(Mailbox):
    """One turn's messages, as the host has picked them."""

    def __init__(self, seat: Seat, arrived: list[Message], news: list[Message], request: dict[str, Any]) -> None:
        super().__init__(seat, 0)
        self._handed = 1, arrived, news
        self.round, self.turns, self.sequence = request["turn"]
        self.given = request.get("given", {})
        self.put(news[0], True, False)

    def peek(self) -> tuple[int, list[Message], list[Message]]:
        return self._handed


class Visit:
    def __init__(self, about: dict[str, Any], roles: dict[str, Role], llm: Any, workspace: Path | None) -> None:
        self._about, self._llm = about, llm
        # Steps are counted by the host, which also keeps the time.
        self._limits = dataclasses.replace(Limits(**about["limits"]), max_steps=None, timeout_seconds=None)
        # The same at each visit to a run. An id alone can recur, in another ledger or after a delete.
        own = Path("workspace", f"joined-{digest([about['id'], about['born']], 6)}")
        self._workspace = workspace or own.absolute()
        self._shares_files = workspace is not None
        self._decode = Decoder(typed=True, lenient=True)
        self._reader = Reader(Packer(), False, self._decode)
        self._noted: list[Event] = []
        self._resources: dict[Any, Any] = {}
        self._warned: set[str] = set()
        self.closing = contextlib.AsyncExitStack()
        for role in roles.values():
            role.rc.env = None
        self._env = Environment(about["setting"], [roles.get(name) or RemoteRole(name) for name in about["team"]])
        for name, kinds in about["team"].items():
            self._env._routes.classify(name, kinds)
        # So that `env.history` and `put_message` work as they do on the host.
        self._run = self._env._host.run = Run(about["id"], self._env._routes, MemoryJournal())
        self._env._host.task = asyncio.current_task()
        self._transcript = self._run.bus._transcript

    def catch_up(self, request: dict[str, Any]) -> None:
        self._transcript += map(self._reader.message, request["transcript"])
        self._noted += [ArtifactSaved(0, 0, "", name, content) for name, content in request["artifacts"]]

    def _messages(self, named: list[Any]) -> list[Message]:
        return [self._transcript[each] if type(each) is int else self._reader.message(each) for each in named]

    def uplink(self, request: dict[str, Any], send: Callable[[dict[str, Any]], None]) -> Uplink:
        about = self._about
        link = Uplink(about["id"], send, about["stream"])
        gate = link.gate
        gate.born, gate.setting, gate.allowed_tools = about["born"], about["setting"], about["allowed_tools"]
        gate.round, gate.limits, gate.llm, gate.workspace = request["turn"][0], self._limits, self._llm, self._workspace
        gate.noted, gate.resources, gate.closing, gate._warned = (
            self._noted,
            self._resources,
            self.closing,
            self._warned,
        )
        gate.record.take_part(self._decode(request["record"]))
        gate.clock.start()
        link.update(request)
        return link

    async def play(self, role: Role, request: dict[str, Any], link: Uplink) -> dict[str, Any]:
        """Says how the turn ended, unless it finished."""
        seat, role.rc.env = role.rc._seat, self._env
        if request["after"] is None:
            seat.reset()
            seat.apply(Changes(self._decode(request["fields"]), [], rewritten=True), [])
            seat.rewire()
        seat.remember(self._messages(request["memory"]))
        turns = Turns(link.gate, Bus(self._env._routes, lambda player: None))
        await turns.play(_Handed(seat, self._messages(request["arrived"]), self._messages(request["news"]), request))
        if not self._shares_files and self._workspace.is_dir():
            where = f"Remote roles have files in their workspace/{self._workspace.name}"
            link.gate.warn(f"{where}, which the host neither sees nor records. Share a --workspace.")
        for _, text, error in turns.errors:
            logger.error("{}", printable(f"{text}\n{''.join(traceback.format_tb(error.__traceback__)[-3:])}".strip()))
            return {"error": text}
        return next(({"stop": [stop.reason, stop.detail, stop.output]} for _, stop in turns.stops), {})

    async def close(self) -> None:
        self._env._host.task = None
        await self.closing.aclose()
