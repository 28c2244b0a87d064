"""`Run`: the round loop. `Role.run`, `Environment.run` and `Team.run` all advance one."""

import asyncio
import contextlib
import contextvars
import dataclasses
import re
import secrets
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from time import monotonic, strftime, time
from typing import Any

from rolebus import events
from rolebus.errors import LedgerError, RunFailed, describe
from rolebus.events import Changes, RoundFinished, RoundStarted, RunStopped
from rolebus.files.attachments import digests, own_words
from rolebus.files.recorded import is_vacant
from rolebus.ledger.base import Journal
from rolebus.runtime.bus import MessageBus
from rolebus.runtime.clock import Expired
from rolebus.runtime.context import RunContext, current_scope, scope_var, thread_scope_var
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.options import RunOptions
from rolebus.runtime.people import matched_answers
from rolebus.runtime.protocols import Router, Runner
from rolebus.runtime.result import Result
from rolebus.runtime.resuming import options_in_effect
from rolebus.runtime.stopping import AT_A_LIMIT, Outcome, why_idle, why_interrupted
from rolebus.runtime.threads import follow_into_threads
from rolebus.runtime.turns import Failure, TurnLoop
from rolebus.runtime.workers import run_all
from rolebus.schema import USER_REQUIREMENT, Message, StopReason, seal
from rolebus.text import listing

# Turns that never suspend would starve the event loop, so the round loop yields to it this often.
_YIELD_SECONDS = 0.02
_HOOK_TIMEOUT_SECONDS = 1.0
_POLL_SECONDS = 0.2
_CANCELLED: Any = StopReason.CANCELLED, "The run was cancelled."


def new_run_id() -> str:
    return f"{strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def new_workspace(run_id: str) -> Path:
    """A folder that does not exist yet, and is made only if the run writes a file."""
    path = Path("workspace", re.sub(r"[^\w.-]", "_", run_id)[:60]).absolute()
    return path.with_name(f"{path.name}-{secrets.token_hex(3)}") if path.exists() else path


class Run:
    def __init__(self, run_id: str, router: Router, journal: Journal) -> None:
        self.context = RunContext(run_id, journal, router, current_scope())
        self.state, self.log, self.budget = self.context.state, self.context.log, self.context.budget
        self.bus = MessageBus(router, self.on_enter)
        self.turns = TurnLoop(self.context, router)
        self.running = False
        # Whether the roles may hold changes that the ledger lacks, so that they must be restored before going on.
        self.stale = False
        # More fields for `RunStarted`, warnings to begin with, and what to do just before `RunStopped`.
        self.details: dict[str, Any] = {}
        self.warnings: list[str] = []
        self.before_stop: Callable[[Run], None] | None = None
        # The watched causes that look like mistakes, each with what is wrong if no message ever has it.
        self.doubtful_watches: dict[tuple[str, str], str] = {}
        self._posts_sent: Counter[str] = Counter()
        self._posts_counted = 0
        self._posted = asyncio.Event()

    async def _rounds(self, last_round: int | None) -> Outcome:
        state, bus, world, yielded = self.state, self.bus, self.bus.router.world, monotonic()
        while state.round_open or (state.ending is None and (bus.find_ready() or await self._wait_for_post())):
            if not state.round_open:
                if last_round is not None and state.round >= last_round:
                    return StopReason.MAX_ROUNDS, f"The run stopped after round {last_round}."
                self.log.emit(RoundStarted(time(), state.round + 1))
                bus.open_round()
            self.turns.begin_round(bus.active)
            await run_all(bus.active, self.turns.take_turns)
            if self.turns.failures:
                return why_interrupted(self.turns)
            if world is not None:
                world.end_round(state.round)
                if world.joined and world.admit is not None:
                    await world.admit(world.joined)
            if self._close_round():
                return StopReason.COMPLETED, None
            if self.log.hooks is not None:
                await self.log.wait_for_observers()
            if monotonic() - yielded > _YIELD_SECONDS:
                await asyncio.sleep(0)
                yielded = monotonic()
        return why_idle(self.context, bus, self.doubtful_watches)

    def _close_round(self) -> bool:
        """Delivers the round's messages, and says whether `until` holds for one of them."""
        state, durable, until = self.state, self.log.journal.durable, self.context.options.until
        if durable:
            self.context.record_files()
        if (world := self.bus.router.world) is not None and (world.joined or world.left):
            now = time(), state.round
            joined = (events.RoleJoined(*now, runner.name, runner.description()) for runner in world.joined)
            self.log.emit_together(
                [*joined, *(events.RoleLeft(*now, name) for name in world.left), RoundFinished(*now)]
            )
            self.bus.follow_roster()
        else:
            self.log.emit(RoundFinished(time(), state.round))
        self.bus.deliver(state.delivered)
        if until and state.ending is None and any(event.role and until(event.message) for event in state.delivered):
            return True
        if durable:
            self.log.commit()
        return False

    async def _wait_for_post(self) -> bool:
        with self.budget.clock.paused():
            while self.context.options.listen and not self.bus.find_ready():
                self._posted = asyncio.Event()
                await self._posted.wait()
        return self.context.options.listen

    def is_complete(self, options: RunOptions) -> bool:
        """Whether these options bring nothing new to a run that has completed."""
        stopped = self.state.stopped
        return bool(stopped and stopped.stop_reason is StopReason.COMPLETED and not (options.posts or options.listen))

    async def advance(self, options: RunOptions) -> Result:
        """Runs rounds until the run stops. Raises RunFailed if a role raised."""
        if self.is_complete(options):
            return self.result(from_ledger=True)
        parent, outcome = self.context.parent, _CANCELLED
        with parent.turn.in_flight() if parent else contextlib.nullcontext():
            self.running, self.turns = True, TurnLoop(self.context, self.bus.router)
            self.budget.clock.start()
            try:
                outcome = await self._supervise(self._begin(options))
            except Exception as error:
                self.stale = self.log.journal.durable
                outcome = StopReason.ERROR, f"The run stopped on {describe(error)}"
                self.turns.failures.append(Failure(-1, outcome[1], error))
            finally:
                self.budget.clock.stop()
                await self._end(*outcome)
        for stop in self.turns.stops():
            if stop.budget is not self.budget:
                raise stop
        if (result := self.result()).stop_reason is StopReason.ERROR:
            raise RunFailed(str(result.error), result) from self.budget.failure or self.turns.errors()[0].cause
        return result

    def _begin(self, options: RunOptions) -> int | None:
        """Records the start and all that comes from outside, and returns the last round to run."""
        context, state, emit = self.context, self.state, self.context.emit
        options_event, last_round = options_in_effect(state, options)
        self._set_up(options.replace(limits=options.limits.updated(**options_event.limits)))
        if state.started is None:
            if context.parent is not None and self.bus.router.world is not None:
                context.parent.turn.undo += (self.bus.router.world.checkpoint(),)
            idea = own_words(options.posts[0].content) if options.posts else ""
            details = {
                "session": options.session,
                "allowed_tools": options.allowed_tools,
                "shares_idea": True,
                "attachments": digests(options.attachments) or None,
                "state": self.bus.router.world and self.bus.router.world.start(),
                **self.details,
            }
            # The time is to the millisecond, as a ledger gives it back. With the id, it tells the run from any other.
            self.log.emit(
                events.RunStarted(round(time(), 3), 0, context.run_id, idea, str(context.workspace), **details)
            )
            if context.parent is None and (edits := self.bus.router.attributes.since_built()):
                emit(events.RoleEntered, "", Changes(edits))
        else:
            self.log.emit(events.RunResumed(time(), state.round, context.run_id))
            if state.files.contents and is_vacant(context.workspace):
                state.files.write(context.workspace)
        self.log.emit(options_event)
        while self.warnings:
            context.warn(self.warnings.pop(0))
        for file in options.attached:
            if not context.root.state.has_file(file):
                self.log.emit(dataclasses.replace(file, time=time(), round=context.root.state.round))
                for doubt in file.doubts:
                    context.warn(doubt)
        context.make_folder_for_attachments()
        for message in options.posts:
            self.post(message)
        context.workspace_is_open = False
        if self.log.journal.durable and not state.round:
            context.record_files()
        for id, answer in matched_answers(context.cache, options.answers).items():
            emit(events.QuestionAnswered, id, answer)
        for role, text in options.guidance:
            emit(events.GuidanceAdded, role, text)
        if context.parent is None:
            if options.ask_again:
                emit(events.CallsDiscarded, context.cache.replies())
            context.cache.rewind()
        self.log.commit()
        return last_round

    def _set_up(self, options: RunOptions) -> None:
        context = self.context
        if self.state.started is not None:
            options = options.replace(allowed_tools=self.state.started.allowed_tools)
        context.options, context.loop = options, asyncio.get_running_loop()
        context.iterations_left = options.more_iterations
        self.budget.restart(options.limits)
        if options.workspace is not None:
            context.workspace = options.workspace
        elif self.state.started is None:
            context.workspace = context.parent.run.workspace if context.parent else new_workspace(context.run_id)
        if options.hooks:
            outside = contextvars.copy_context()
            outside.run(lambda: (scope_var.set(None), thread_scope_var.set(None)))
            self.log.hooks = Hooks(options.hooks, outside)
        follow_into_threads()

    async def _supervise(self, last_round: int | None) -> Outcome:
        """Runs the rounds on a task of their own, and cuts them off when the run is interrupted or time is up.

        Turns learn of that from the budget. A task's own count of cancellations will not do: a role can swallow one,
        and TaskGroup leaks one in Python 3.11.
        """
        budget, loop = self.budget, asyncio.get_running_loop()
        rounds, interrupted = loop.create_task(self._rounds(last_round)), loop.create_future()
        budget.on_interrupt = lambda: self.running and loop.call_soon_threadsafe(interrupted.cancel)
        seconds, poll = budget.limits.timeout_seconds, _POLL_SECONDS if self.log.journal.durable else None
        try:
            async with contextlib.nullcontext() if seconds is None else budget.clock.limit(seconds):
                while not rounds.done() and budget.interruption is None:
                    await asyncio.wait([rounds, interrupted], timeout=poll, return_when=asyncio.FIRST_COMPLETED)
                    if not rounds.done():
                        self._check_ledger()
        except Expired:
            budget.interrupt(StopReason.TIMEOUT, budget.out_of_time())
            if rounds.done() and not rounds.cancelled() and rounds.result()[0] is StopReason.COMPLETED:
                return StopReason.TIMEOUT, budget.out_of_time()
        finally:
            if not rounds.done():
                self.cancel()
                rounds.cancel()
                await asyncio.wait([rounds])
        if budget.interruption is not None and rounds.cancelled():
            self.turns.failures.append(Failure(-1, budget.interruption.detail, budget.interruption))
            return why_interrupted(self.turns)
        return rounds.result()

    def _check_ledger(self) -> None:
        try:
            with self.log.lock:
                if self.log.journal.told_to_stop():
                    self.cancel()
        except LedgerError as error:
            self.budget.fail(error)
        # So that whoever watches the ledger sees a long call begin.
        self.log.commit()

    async def _end(self, reason: StopReason, error: str | None) -> None:
        context, state, hooks = self.context, self.state, self.log.hooks
        pending = [] if reason in (StopReason.COMPLETED, StopReason.FAILED) else self.pending()
        if pending and reason in (*AT_A_LIMIT, StopReason.CANCELLED) and reason is not StopReason.MAX_ITERATIONS:
            error = f"{error} Still with news: {listing(pending)}."
        if reason is StopReason.COMPLETED and context.parent is None and (untaken := context.cache.guidance):
            context.warn(f"The run ended before a role took this guidance: {untaken[0][1]}")
        output = next((stop.output for stop in self.turns.stops() if stop.output), None)
        stopped = RunStopped(time(), state.round, reason, error, pending, self.budget.clock.now(), output)
        try:
            if self.log.journal.durable and not self.stale:
                self.turns.record_outside_changes(self.bus.boxes.values())
                if state.round_open:
                    context.record_files()
            if self.before_stop is not None and not self.stale:
                self.before_stop(self)
            # Not through `emit`: if this commit fails, the state and the hooks must hear of that instead.
            self.log.journal.append(stopped)
            self.log.commit()
            if (failure := self.budget.failure) is not None:
                self.stale = True
                stopped = dataclasses.replace(stopped, stop_reason=StopReason.ERROR, error=str(failure))
            state.apply(stopped)
            if hooks is not None:
                hooks.send(stopped)
        finally:
            self.running, self.log.hooks = False, None
            context.resources.clear()
            await context.closing.aclose()
            if hooks is not None:
                await hooks.close(
                    _HOOK_TIMEOUT_SECONDS if reason in (StopReason.CANCELLED, StopReason.TIMEOUT) else None
                )

    def on_enter(self, runner: Runner) -> None:
        """Notes how a role is when its first message reaches it."""
        if (parent := self.context.parent) is not None:
            undo = runner.checkpoint()
            for scope in parent.outwards():
                scope.turn.undo += (undo,)
        elif (edits := runner.attributes.since_built()) or runner.memory():
            self.context.emit(events.RoleEntered, runner.name, Changes(edits, [*runner.memory()], rewritten=True))

    def post(self, message: Message, post_id: str | None = None) -> None:
        """Publishes a message from outside the team."""
        state = self.state
        sealed = seal(message, f"{state.round}::{len(state.posts) + 1}", "", USER_REQUIREMENT)
        sealed = self.bus.router.resolve(sealed, "", self.posts_sent)
        self.log.emit(event := events.MessagePublished(time(), state.round, "", sealed, post_id))
        if not state.round_open:
            self.bus.deliver([event])
        self._posted.set()

    def posts_sent(self) -> Counter[str]:
        """How many posts have gone to each name, for `AnyOf`."""
        self._posts_sent.update(name for post in self.state.posts[self._posts_counted :] for name in post.send_to)
        self._posts_counted = len(self.state.posts)
        return self._posts_sent

    def pending(self) -> list[str]:
        return self.bus.pending(self.state.undelivered())

    def cancel(self) -> None:
        """It can be called from any thread."""
        self.budget.interrupt(*_CANCELLED)

    def result(self, from_ledger: bool = False) -> Result:
        state, stopped, workspace = self.state, self.state.stopped, self.context.workspace
        assert stopped is not None
        every = (self.bus.closed | self.bus.boxes).values()
        boxes = sorted((box for box in every if box.runner.has_fields), key=lambda box: box.rank)
        return Result.model_construct(
            run_id=self.context.run_id,
            stop_reason=stopped.stop_reason,
            output=state.output(),
            error=stopped.error,
            pending=list(stopped.pending),
            messages=state.messages(),
            rounds=state.round,
            iterations=state.iterations,
            steps=list(state.steps),
            state={box.runner.name: fields for box in boxes if (fields := box.runner.fields())},
            usage=state.usage(),
            questions=state.questions() if self.context.parent is None else [],
            duration_seconds=stopped.duration_seconds,
            workspace=workspace if workspace.is_dir() else None,
            trace=list(state.trace),
            artifacts=dict(state.artifacts),
            warnings=list(state.warnings),
            from_ledger=from_ledger,
        )
