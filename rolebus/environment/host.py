"""An environment's runs: starting one, picking one up again, and one at a time."""

from __future__ import annotations

import asyncio
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from rolebus._text import shorten, suggestion
from rolebus.environment.routing import Routes
from rolebus.errors import UsageError
from rolebus.ledger.base import Ledger
from rolebus.ledger.memory import MemoryJournal, MemoryLedger
from rolebus.roles.context import Seat
from rolebus.runtime.engine import Run, Terms, new_run_id
from rolebus.runtime.people import matched_answers
from rolebus.runtime.restore import restore
from rolebus.runtime.result import Result
from rolebus.runtime.turn import current
from rolebus.schema import USER_REQUIREMENT, Message, seal

_RUN_ID = re.compile(r"\w[\w.:@+= -]{0,199}")


class Host:
    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        self.ledger: Ledger = MemoryLedger()
        self.llm: Any = None
        self.run: Run | None = None
        self.task: asyncio.Task[Any] | None = None
        # Published while no run was under way: by anyone, and to single roles.
        self.posts: list[Message] = []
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
        else:
            self.posts.append(sealed)

    def waiting(self) -> list[Message]:
        return self.posts + [message for seat in self._expecting.values() for message in seat.waiting]

    def pending(self) -> set[str]:
        names = set(self.run.bus.pending() if self.run and self.run.bus.ending is None else ())
        names.update(name for m in self.waiting() for name, wakes in self.routes.recipients(m, "") if wakes)
        return names

    def _open(self, run_id: str | None) -> Run:
        """The run of this id, as far as it got; or a new one."""
        if current.get() is not None:
            return Run(run_id or new_run_id(), self.routes, MemoryJournal())
        if run_id is not None and not (isinstance(run_id, str) and _RUN_ID.fullmatch(run_id)):
            raise UsageError(f"A run id is up to 200 letters, digits, spaces and ._-:@+= signs; got {run_id!r}.")
        if self.run is not None and self.run.gate.run_id == run_id:
            return self.run
        run_id = run_id or new_run_id()
        journal = self.ledger.open(run_id)
        run = Run(run_id, self.routes, journal)
        self.run = None
        restore(run, journal.read())
        return run

    async def advance(
        self,
        terms: Terms,
        *,
        run_id: str | None = None,
        carry_on: bool = False,
        idea: Message | None = None,
        answers: Mapping[str, str] | str | None = None,
    ) -> Result:
        """With `carry_on`, the latest run gets `max_rounds` more rounds."""
        if self.task is not None and self.task.cancelling() and self.task is not asyncio.current_task():
            await asyncio.wait([self.task])
        if self.running:
            raise UsageError("This team is already running. Its roles hold one run at a time; build one for each.")
        self._check_waits()
        run = self.run if carry_on and self.run and self.run.gate.outer is current.get() else self._open(run_id)
        if carry_on and terms.max_rounds is not None:
            terms.max_rounds += run.bus.round - run.bus.open
        self.run = run
        posts = [*self._first_posts(run, idea), *terms.posts]
        for message in posts:
            self.routes.check(message, "")
        given = None if answers is None else matched_answers(run.gate.record, answers)
        self.posts = []
        while self._expecting:
            self._expecting.popitem()[1].waiting = []
        self.task = asyncio.current_task()
        try:
            text = idea.content if idea else next((message.content for message in posts), "")
            return await run.advance(dataclasses.replace(terms, idea=text, posts=posts, answers=given))
        finally:
            self.task = None

    def _first_posts(self, run: Run, idea: Message | None) -> list[Message]:
        if run.started is None:
            return [*([idea] if idea else []), *self.waiting()]
        if idea is not None and idea.content != run.started.idea:
            raise UsageError(
                f'The run "{run.gate.run_id}" was started with another idea: {shorten(run.started.idea, 200)!r}. '
                "Use a new run id, or add to this run with follow_up=."
            )
        return self.waiting()

    def _check_waits(self) -> None:
        roles = self.routes.roles
        for role in self.routes.waiters:
            for name in sorted(role.wait_for if isinstance(role.wait_for, frozenset) else ()):
                if name not in roles:
                    raise UsageError(
                        f'{role.name} waits for "{name}", but no role has that name.{suggestion(name, roles)}'
                    )
