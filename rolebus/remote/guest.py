"""`Guest`: a process that offers its roles to each host, and takes the turns that it is given."""

import asyncio
import os
from pathlib import Path
from typing import Any, NamedTuple

from rolebus.environment.environment import Environment
from rolebus.errors import RolebusError, UsageError, describe
from rolebus.ledger.format import MALFORMED
from rolebus.llm.model import as_llm
from rolebus.logs import logger
from rolebus.remote.guest_run import GuestRun
from rolebus.remote.journal import HostJournal
from rolebus.remote.transport import Envelope, Transport
from rolebus.roles.role import Role
from rolebus.runtime.context import RunContext
from rolebus.schema import StopReason
from rolebus.text import listing, printable


class _Attempt(NamedTuple):
    role: str
    journal: HostJournal
    run: RunContext
    task: asyncio.Task[None]


class Guest:
    def __init__(
        self, roles: list[Role], transport: Transport, llm: Any, workspace: str | os.PathLike[str] | None
    ) -> None:
        self._transport, self._llm = transport, as_llm(llm)
        self._workspace = Path(workspace).expanduser().absolute() if workspace else None
        self._roles = dict(Environment(roles=roles).roles)
        if not roles or any(role.rc.runner.remote for role in roles):
            raise UsageError("join needs the roles themselves. A RemoteRole only holds a place on the host.")
        self._offer = {name: role.rc.runner.description() for name, role in self._roles.items()}
        self._inbox: asyncio.Queue[tuple[str, Envelope] | RolebusError] = asyncio.Queue()
        # The run of the host that was last to start one here.
        self._runs: dict[str, GuestRun] = {}
        self._attempts: dict[str, _Attempt] = {}
        # For each role, the finished attempt that left it as it is.
        self._after: dict[str, str] = {}

    async def serve(self, once: bool) -> None:
        async with self._transport.connect(self, list(self._roles)) as self._connection:
            logger.info("{} joined {}.", printable(listing(self._roles)), self._transport.name)
            try:
                while not isinstance(entry := await self._inbox.get(), RolebusError):
                    try:
                        await self._handle(*entry)
                    except (*MALFORMED, UsageError) as error:
                        self._connection.log_dropped("what a host sent", repr(error))
                    if once and entry[1].get("type") == "stopped":
                        return
                raise entry
            finally:
                await self._leave_run()

    async def _handle(self, host: str, envelope: Envelope) -> None:
        match envelope["type"]:
            case "connected":
                self._connection.send(host, {"type": "join", "roles": self._offer})
            case "turn":
                await self._begin(host, envelope)
            case "answer" if envelope["attempt"] in self._attempts:
                self._attempts[envelope["attempt"]].journal.answered(envelope)
            case "abort":
                await self._abort(envelope["attempt"])
            case "stopped" | "disconnected" if host in self._runs:
                await self._leave_run()
            case "unwanted":
                names, places = listing(envelope["roles"]), listing(envelope["places"]) or "no role"
                logger.warning("{}", printable(f"The team has no place for {names}. It has one for {places}."))

    async def _begin(self, host: str, request: Envelope) -> None:
        id = request["attempt"]
        if request["run"] is not None:
            # A host that was killed has said no goodbye.
            await self._leave_run()
            self._runs[host] = GuestRun(request["run"], self._roles, self._llm, self._workspace)
        guest_run = self._runs[host]
        for earlier in [earlier for earlier, attempt in self._attempts.items() if attempt.role == request["role"]]:
            await self._abort(earlier)
        journal = HostJournal(lambda envelope: self._connection.send(host, envelope | {"attempt": id}))
        try:
            run, role = guest_run.context_for(request, journal), guest_run.role_for(request)
        except (OSError, UsageError) as error:
            what = "write the run's files" if isinstance(error, OSError) else "take its turn"
            journal.send("end", error=f"The process of {request['role']} cannot {what}: {error}")
            return
        if request["after"] not in (None, self._after.pop(role.name, None)):
            journal.send("dropped")
            return

        async def take_turn() -> None:
            try:
                ending = await guest_run.take_turn(role, request, run)
                journal.send("end", **ending)
                self._after |= {} if ending else {role.name: id}
            except Exception as error:
                journal.send("end", error=f"{role.name} failed in round {run.state.round}: {describe(error)}")
            self._attempts.pop(id, None)

        self._attempts[id] = _Attempt(role.name, journal, run, asyncio.create_task(take_turn()))

    async def _abort(self, id: str) -> None:
        if (attempt := self._attempts.pop(id, None)) is not None:
            attempt.run.budget.interrupt(StopReason.CANCELLED, "The host no longer wants this turn.")
            attempt.task.cancel()
            await asyncio.wait([attempt.task])
            attempt.journal.send("dropped")

    async def _leave_run(self) -> None:
        for id in list(self._attempts):
            await self._abort(id)
        while self._runs:
            await self._runs.popitem()[1].close()

    # As the transport's `Listener`.

    def connected(self, peer: str) -> None:
        self.received(peer, {"type": "connected"})

    def received(self, peer: str, envelope: Envelope) -> None:
        self._inbox.put_nowait((peer, envelope))

    def disconnected(self, peer: str) -> None:
        self.received(peer, {"type": "disconnected"})

    def posted(self, post: Envelope) -> None:
        """Only a host takes posts."""

    def failed(self, error: RolebusError) -> None:
        self._inbox.put_nowait(error)
