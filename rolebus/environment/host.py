"""An environment's runs: starting one, picking one up again, and one at a time."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rolebus.environment.routing import Routes
from rolebus.errors import UsageError
from rolebus.events import Event, RunStarted, RunStopped
from rolebus.importing import needing_extra
from rolebus.ledger.base import Journal, Ledger
from rolebus.ledger.memory import MemoryJournal, MemoryLedger
from rolebus.roles.seat import Seat
from rolebus.runtime.engine import CausedBy, Run, Terms, new_run_id
from rolebus.runtime.limits import Limits
from rolebus.runtime.mailbox import count_given
from rolebus.runtime.people import matched_answers
from rolebus.runtime.restore import restore
from rolebus.runtime.result import Result
from rolebus.runtime.turn import current
from rolebus.schema import USER_REQUIREMENT, Message, StopReason, seal
from rolebus.text import shorten, suggestion

if TYPE_CHECKING:
    from rolebus.environment.mqtt.address import Address

_RUN_ID = re.compile(r"\w[\w.:@+= -]{0,199}")
_ENDED = (StopReason.COMPLETED, StopReason.FAILED, StopReason.STALLED)
_BUDGETS = ("max_cost", "max_tokens")
AT_A_LIMIT = (StopReason.BUDGET, StopReason.MAX_STEPS, StopReason.MAX_ITERATIONS, StopReason.TIMEOUT)


def checked_run_id(run_id: str | None) -> str:
    if run_id is not None and not (isinstance(run_id, str) and _RUN_ID.fullmatch(run_id)):
        raise UsageError(
            f"A run id is up to 200 letters, digits, spaces and ._-:@+= signs, and starts with a letter or a digit; "
            f"got {run_id!r}."
        )
    return run_id or new_run_id()


def no_such_run(ledger: Ledger, run_id: str) -> UsageError:
    where = getattr(ledger, "path", None) or getattr(ledger, "location", "this team's memory")
    if isinstance(where, Path) and not where.exists():
        return UsageError(
            f'There is no run "{run_id}", since there is no ledger {where}. Name it with --ledger or ledger=.'
        )
    return UsageError(f'There is no run "{run_id}" in {where}.{suggestion(run_id, ledger.run_ids()[:1000], 0.7)}')


@dataclass(slots=True, kw_only=True)
class Order:
    """Which run the caller wants, and what it brings. Without `run_id` or `idea`, it is the latest run."""

    run_id: str | None = None
    idea: Message | None = None
    answers: Mapping[str, str] | str | None = None
    # Rounds to play from where the run stands, whatever `max_rounds` says.
    further: int | None = None
    # Whether the caller left these to their defaults, so that the recorded ones may come back.
    default_limits: bool = False
    default_rounds: bool = False
    listen: bool = False
    # Sees the run's events just before it is claimed, and raises to leave it alone.
    admit: Callable[[list[Event]], None] | None = None


class Host:
    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        self.ledger: Ledger = MemoryLedger()
        self.llm: Any = None
        self.broker: Address | None = None
        self.run: Run | None = None
        self.task: asyncio.Task[Any] | None = None
        # Published while no run was under way: by anyone, and to single roles.
        self.posts: list[Message] = []
        self.guidance: list[tuple[str, str]] = []
        self._expecting: dict[str, Seat] = {}

    @property
    def running(self) -> bool:
        return self.task is not None

    def expect(self, seat: Seat) -> None:
        self._expecting[seat.name] = seat

    def post(self, message: Message) -> None:
        sealed = seal(message, "waiting", "", USER_REQUIREMENT)
        self.routes.check(sealed, "")
        if self.run is not None and self.running and self.run.stopped is None:
            self.run.post(sealed)
            self.run.gate.commit()
        else:
            self.posts.append(sealed)

    def waiting(self) -> list[Message]:
        return self.posts + [message for seat in self._expecting.values() for message in seat.waiting]

    def pending(self) -> set[str]:
        names = set(self.run.bus.pending() if self.run and self.run.bus.ending is None else ())
        given = dict(self.run.bus.given) if self.run else {}
        for message in self.waiting():
            count_given(given, post := self.routes.resolve(message, "", lambda: given))
            names.update(name for name, wakes in self.routes.recipients(post, "") if wakes)
        return names

    def abandon(self) -> None:
        """Ends the run under way as a crash would, so that it is not recorded as cancelled. For any thread."""

        def let_go() -> None:
            if self.run is not None:
                self.run.gate.journal.release()
                self.run.cancel()

        if (task := self.task) is not None:
            with contextlib.suppress(RuntimeError):
                task.get_loop().call_soon_threadsafe(let_go)

    async def become_free(self) -> None:
        if self.task is not None and self.task.cancelling() and self.task is not asyncio.current_task():
            await asyncio.wait([self.task])
        if self.running:
            raise UsageError("This team is already running. Its roles hold one run at a time; build one for each.")

    async def advance(self, terms: Terms, order: Order) -> Result:
        await self.become_free()
        self.routes.check_waits()
        live = self.run if self.run and self.run.gate.outer is current.get() else None
        latest = live.gate.run_id if live and order.idea is None else None
        run_id = checked_run_id(order.run_id or latest)
        live = live if live and live.gate.run_id == run_id and not live.stale else None
        journal = live.gate.journal if live else MemoryJournal() if current.get() else self.ledger.open(run_id)
        self.task = asyncio.current_task()
        try:
            async with self._room(journal, terms, order):
                if journal.durable:
                    terms.roles = self._described()
                if live is None or not self._fits(live.started, terms, order) or not journal.claim():
                    live = self._load(run_id, journal, terms, order)
                self.run = live
                return await live.advance(self._settled(live, terms, order))
        finally:
            self.task = None
            journal.release()

    def _room(self, journal: Journal, terms: Terms, order: Order) -> contextlib.AbstractAsyncContextManager[object]:
        """The team's place on its broker, for one stretch."""
        if self.broker is None:
            if self.routes.remote or order.listen:
                what = "Listening" if order.listen else f"{self.routes.remote[0].name} is a remote role, which"
                raise UsageError(f'{what} needs a broker: Team(broker="mqtt://host:1883/room"), or --broker.')
            return contextlib.nullcontext()
        if current.get() is not None:
            raise UsageError("A team inside a turn cannot have a broker.")
        with needing_extra("mqtt", "A broker"):
            from rolebus.environment.mqtt.room import Room

        terms.listen = order.listen
        return Room(self, self.broker, terms).opened(journal)

    def _described(self) -> dict[str, dict[str, Any]]:
        from rolebus.environment.durability import check_fields, describe

        for role in self.routes.roles.values():
            check_fields(role)
        return {name: describe(role) for name, role in self.routes.roles.items()}

    @staticmethod
    def _fits(started: Event | None, terms: Terms, order: Order) -> bool:
        """Whether the run has begun. Raises if it began with another idea or another team."""
        if not isinstance(started, RunStarted):
            return False
        if order.idea is not None and order.idea.content != started.idea:
            raise UsageError(
                f'The run "{started.run_id}" was started with another idea: {shorten(started.idea, 200)!r}. '
                "Use a new run id, or add to this run with follow_up=."
            )
        if order.run_id and terms.allowed_tools not in (None, started.allowed_tools):
            raise UsageError(f'The run "{started.run_id}" keeps the allowed_tools that it began with.')
        if terms.roles is not None:
            from rolebus.environment.durability import check_match

            check_match(started, terms.roles)
        return True

    def _load(self, run_id: str, journal: Journal, terms: Terms, order: Order) -> Run:
        """The run as its ledger has it. It is checked before it is claimed, so that a mistake disturbs no writer."""
        while True:
            events = journal.read()
            first = next(events, None)
            if (
                not self._fits(first, terms, order)
                and order.run_id
                and not (order.idea or order.listen or self.waiting())
            ):
                raise no_such_run(self.ledger, run_id)
            history = [first, *events] if first else []
            if order.admit is not None:
                order.admit(history)
            if journal.claim():
                break
        run = Run(run_id, self.routes, journal)
        terms.warnings = list(self.routes.misspelt_watches())
        if not history and terms.session is not None and current.get() is None:
            self._take_up(terms)
        if history:
            self.run = None
            restore(run, history)
            # A script that is run again makes its opening posts again.
            opening = [m for m in run.bus.messages() if m.id.startswith("0::")]
            self.posts = [m for m in self.posts if not any(self._became(m, old) for old in opening)]
            for seat in self._expecting.values():
                seat.waiting = [m for m in seat.waiting if not any(self._became(m, old) for old in opening)]
        return run

    def _became(self, post: Message, old: Message) -> bool:
        """Whether a post was published as `old`. Each `AnyOf` in it is made to choose as it did then."""
        if post.content != old.content:
            return False
        favoured = dict.fromkeys(old.send_to, -1) | dict.fromkeys(old.send_to - post.send_to, -2)
        return self.routes.resolve(post, "", lambda: favoured).send_to == old.send_to

    def _take_up(self, terms: Terms) -> None:
        """Leaves the roles as the session's latest completed run left them."""
        for run_id in self.ledger.run_ids():
            journal = self.ledger.open(run_id)
            started = next(journal.read(typed=False))
            if isinstance(started, RunStarted) and started.session == terms.session:
                history = list(journal.read())
                if isinstance(history[-1], RunStopped) and history[-1].stop_reason is StopReason.COMPLETED:
                    self._fits(started, terms, Order())
                    restore(Run(run_id, self.routes, journal), history)
                    return

    def _settled(self, run: Run, terms: Terms, order: Order) -> Terms:
        """The terms, completed from the run so far."""
        reason = run.stopped.stop_reason if run.stopped else None
        if run.terms is not None:
            terms.launch = terms.launch if {"target", "served"} & {*(terms.launch or ())} else run.terms.launch
            if order.default_limits and reason not in AT_A_LIMIT:
                terms.limits = Limits(**run.terms.limits)
            recorded = run.terms.max_rounds
            used_up = recorded is not None and run.bus.round >= recorded and not run.bus.open
            moving_on = reason is not None or (run.started is not None and run.started.forked_from)
            if order.default_rounds and not (used_up and moving_on):
                terms.max_rounds = run.terms.max_rounds
        before = Limits(**run.terms.limits) if run.terms else run.gate.limits
        if lifted := [n for n in _BUDGETS if getattr(before, n) is not None and getattr(terms.limits, n) is None]:
            terms.warnings = [*terms.warnings, f"The run had a {' and a '.join(lifted)}, and goes on without."]
        if isinstance(terms.until, CausedBy):
            terms.warnings = [*terms.warnings, *self.routes.misspelt_until(terms.until.cause)]
        if run.started and not terms.roaming and (run.started.forked_from or run.gate.workspace.is_dir()):
            # A run keeps its folder, unless that has moved. For a fork, the team's folder is the original's.
            terms.workspace = None
        if terms.workspace is not None:
            try:
                terms.workspace.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"Cannot use {terms.workspace} as the workspace: {error.strerror}.") from None
        if order.further is not None:
            terms.pause_after = order.further + run.bus.round - run.bus.open
        # Likewise, a script whose follow-up did not come to an end gives that again.
        repeated = (
            run.bus.last_post.content if run.bus.last_post and run.bus.posts > 1 and reason not in _ENDED else None
        )
        posts = [*([order.idea] if order.idea and run.started is None else []), *self.waiting()]
        posts += [message for message in terms.posts if message.content != repeated]
        for message in posts:
            self.routes.check(message, "")
        answers = None if order.answers is None else matched_answers(run.gate.record, order.answers)
        terms.guidance, self.guidance, self.posts = self.guidance, [], []
        while self._expecting:
            self._expecting.popitem()[1].waiting = []
        return dataclasses.replace(terms, idea=posts[0].content if posts else "", posts=posts, answers=answers)
