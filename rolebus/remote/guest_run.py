"""What a guest knows of the host's run, and how it takes one of its turns with the ordinary turn loop."""

import asyncio
import contextvars
import traceback
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from rolebus.environment.environment import Environment
from rolebus.errors import UsageError
from rolebus.events import AttributesChanged, Changes, Joiner, RunStarted
from rolebus.ledger.codec import Decoder, Foreign
from rolebus.ledger.format import Reader
from rolebus.ledger.memory import MemoryJournal
from rolebus.ledger.packing import Packer, digest
from rolebus.logs import logger
from rolebus.remote.files import receive_files
from rolebus.remote.journal import HostBudget, HostJournal
from rolebus.remote.role import RemoteRole
from rolebus.remote.transport import Envelope
from rolebus.roles.role import Role
from rolebus.runtime.bus import Mailbox
from rolebus.runtime.context import RunContext
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.options import Limits, RunOptions
from rolebus.runtime.run import Run
from rolebus.runtime.threads import follow_into_threads
from rolebus.runtime.turns import TurnLoop
from rolebus.schema import Message
from rolebus.text import listing, printable


class _OneTurn(Mailbox):
    """One turn's messages, as the host has picked them."""

    def __init__(self, role: Role, arrived: list[Message], news: list[Message], request: Envelope) -> None:
        super().__init__(role.rc.runner, 0)
        self._messages = 1, arrived, news
        _, self.turns, self.message_count = request["turn"]
        self.sent = Counter(request["sent"])
        self.put(news[0], True, False)

    def peek(self) -> tuple[int, list[Message], list[Message]]:
        return self._messages


async def _host_admits(joined: list[Any]) -> None:
    """A guest ends no round."""


class GuestRun:
    """It stands in for the team as the environment's `Driver`, so that `env.history` works as it does on the host."""

    has_idea = False

    def __init__(self, about: Envelope, roles: dict[str, Role], llm: Any, workspace: Path | None) -> None:
        self.llm, self._stream = llm, about["stream"]
        self._reader = Reader(Packer(), False, Decoder(typed=True, lenient=True))
        self.roles = dict(roles)
        self._env: Environment = Environment(about["setting"], channels=about["channels"])
        self._env.message_router.world.admit = _host_admits
        # It holds what the turns share. Each has a context of its own.
        self._run = Run(about["id"], self._env.message_router, MemoryJournal())
        self.current_run: Run | None = self._run
        self._env.run_driver, self._run.running = self, True
        self._run.state.started = RunStarted(about["started"], 0, about["id"], "", "")
        # The host counts the steps, and keeps the time.
        limits = Limits(**about["limits"] | {"max_steps": None, "timeout_seconds": None})
        self._options = RunOptions(
            limits=limits, llm=llm, setting=about["setting"], allowed_tools=about["allowed_tools"], portable=True
        )
        # The same each time for one run. An id alone can recur, in another ledger or after a delete.
        self._workspace = (
            workspace or Path("workspace", f"joined-{digest([about['id'], about['started']], 6)}").absolute()
        )
        self._owns_workspace = workspace is None
        follow_into_threads()

    async def run_more(self, rounds: int | None) -> NoReturn:
        raise UsageError("This environment is already running.")

    def _stand_in(self, name: str, kinds: list[str]) -> Role:
        role = RemoteRole(name)
        role.rc.env, role.rc.runner.adopted = self._env, role.rc.runner.description() | {"kinds": kinds}
        return role

    def role_for(self, request: Envelope) -> Role:
        """Takes in the roster and the shared state. A role that one of this guest's has added is built here."""
        router, world, name = self._env.message_router, request["world"], request["role"]
        if request["recipe"]:
            recipe, origin = request["recipe"]
            self.roles[name] = router.world.recipes.build(Joiner(name, recipe, Changes({}), None), self.roles[origin])
        if world["team"] is not None:
            router.set_roster({each: self._stand_in(each, kinds) for each, kinds in world["team"].items()})
        router.stand_for(role := self.roles[name])
        shared = router.world.shared
        if world["state"] is not None:
            shared.reset(self._reader.decode(world["state"]))
        shared.apply(self._reader.state_edits(world["edits"]))
        shared.is_lazy = world["is_lazy"]
        shared.set_edits(name, [self._reader.state_edits(rows) for rows in world["own_edits"]])
        own = world["own_roster"].items()
        router.world.rosters[name] = {
            each: None if kinds is None else self._stand_in(each, kinds) for each, kinds in own
        }
        return role

    def context_for(self, request: Envelope, journal: HostJournal) -> RunContext:
        """Takes in what is new in the request, and sets up the context of its turn."""
        shared, known = self._run.context, self._run.state
        new = [self._reader.message(row) for row in request["transcript"]]
        known.transcript += new
        known.posts += [message for message in new if not message.sent_from]
        known.artifacts |= request["artifacts"]
        for row in request["attached"]:
            known.apply(self._reader.event(row))
        run = RunContext(shared.run_id, journal, shared.addresses, None)
        run.options, run.workspace, run.loop = self._options, self._workspace, asyncio.get_running_loop()
        run.resources, run.closing, state = shared.resources, shared.closing, run.state
        state.started, state.posts, state.files, state.artifacts = (
            known.started,
            known.posts,
            known.files,
            known.artifacts,
        )
        state.attached, state.attachments, state.transcript = known.attached, known.attachments, known.transcript
        run.make_folder_for_attachments()
        state.round, state.warnings = request["turn"][0], known.warnings
        state.calls.load(self._reader.decode(request["calls"]))
        state.calls.guidance = [(role, text) for role, text in request["guidance"]]
        run.budget = HostBudget(state, journal)
        run.budget.restart(self._options.limits)
        run.budget.clock.start()
        if self._stream:
            run.log.hooks = Hooks([SimpleNamespace(on_text_delta=journal.append)], contextvars.Context())
        if request["run"] or request["files"]:
            receive_files(
                run, request["files"], None if request["run"] and self._owns_workspace else state.files.contents
            )
            # What is in the folder by now is not the work of the turns to come.
            changes = state.files.changes(run.file_rules(), 0)
            state.files.apply(changes if request["run"] else {n: changes[n] for n in request["files"] if n in changes})
        return run

    async def take_turn(self, role: Role, request: Envelope, run: RunContext) -> Envelope:
        """Says how the turn ended, unless it finished."""
        runner, role.rc.env = role.rc.runner, self._env
        if isinstance(self._env.message_router.world.shared.saved, Foreign):
            raise UsageError("This process lacks the class of the shared state, or has other fields in it.")
        if request["after"] is None:
            runner.reset()
            changes = Reader(Packer(), False, self._reader.decode).changes("", request["changes"][0], [], True)
            runner.apply(changes, [])
            if lost := sorted(runner.attributes.lost):
                raise UsageError(f"It changed {listing(lost)}, which cannot be sent to this process.")
            if not changes.fields and (generated := runner.attributes.since_built()):
                run.emit(AttributesChanged, role.name, generated)
        runner.remember(self._messages(request["memory"]))
        self._env.message_router.watched_at_host[role.name] = request["watched"]
        turns = TurnLoop(run, self._env.message_router)
        await turns.take_turns(
            _OneTurn(role, self._messages(request["arrived"]), self._messages(request["news"]), request)
        )
        for _, text, error in turns.errors():
            logger.error("{}", printable(f"{text}\n{''.join(traceback.format_tb(error.__traceback__)[-3:])}".strip()))
            return {"error": text}
        return next(({"stop": [stop.reason, stop.detail, stop.output]} for stop in turns.stops()), {})

    def _messages(self, rows: list[Any]) -> list[Message]:
        return [self._run.state.transcript[row] if type(row) is int else self._reader.message(row) for row in rows]

    async def close(self) -> None:
        self._run.running = False
        await self._run.context.closing.aclose()
