"""`Team`: advances an environment in rounds, under limits, to one `Result`."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn, TypedDict, Unpack

from rolebus.actions.action import Action
from rolebus.environment.environment import Environment, round_count
from rolebus.environment.forking import fork
from rolebus.environment.host import Order, checked_run_id, no_such_run
from rolebus.environment.replaying import Replay, replay
from rolebus.errors import RunFailed, UsageError
from rolebus.ledger import open_ledger
from rolebus.llm.model import LLM, as_llm
from rolebus.roles.copying import copies
from rolebus.roles.role import Role
from rolebus.runtime.engine import DEFAULT_ROUNDS, CausedBy, Terms, new_workspace
from rolebus.runtime.hooks import Hooks, handlers
from rolebus.runtime.iterations import here
from rolebus.runtime.limits import Limits
from rolebus.runtime.result import Result
from rolebus.runtime.stream import EventStream, Feed
from rolebus.runtime.threads import block_on
from rolebus.schema import Message, address, as_message
from rolebus.text import listing
from rolebus.tools.tool import Tool, nested_tool

__all__ = ["Team"]

Until = Callable[[Message], object] | type[Action] | Action | str


class _Unless(int):
    """A default that a ready-made team, which ends itself, can tell from the same number given by the caller."""


_ROUNDS = _Unless(DEFAULT_ROUNDS)
_NO_LIMITS_GIVEN = Limits()

# Set while the command line loads a script, to take its team instead of letting the script run it.
interceptor: ContextVar[Callable[[Team, Terms, Order], NoReturn] | None] = ContextVar("rolebus_loading", default=None)


class _Options(TypedDict, total=False):
    run_id: str | None
    until: Until | None
    answers: Mapping[str, str] | str | None
    follow_up: str | Message | None
    ask_again: bool
    listen: bool


def _predicate(until: Until | None) -> Callable[[Message], object] | None:
    if isinstance(until, type | Action | str):
        return CausedBy(address(until))
    if until is not None and (not callable(until) or inspect.iscoroutinefunction(until)):
        raise UsageError(f"until is an action, or a plain function of one message; got {until!r}.")
    return until


def _addressed(idea: str | Message, send_to: object) -> Message:
    message = as_message(idea)
    return message.model_copy(update={"send_to": send_to}) if send_to else message


def _script() -> dict[str, Any] | None:
    """The script that is running, from which `rolebus resume` can get the team again."""
    main = sys.modules.get("__main__")
    path = getattr(main, "__file__", "") if getattr(main, "__spec__", None) is None else ""
    return {"script": str(Path(path).resolve()), "cwd": str(Path.cwd())} if path.endswith(".py") else None


class Team:
    """Roles at work on an idea. `limits`, `hooks`, `llm` and `workspace` can be changed between runs."""

    def __init__(
        self,
        roles: Iterable[Role] = (),
        *,
        env: Environment | None = None,
        llm: LLM | str | None = None,
        limits: Limits | None = None,
        hooks: Iterable[object] = (),
        ledger: str | os.PathLike[str] | None = None,
        broker: str | None = None,
        workspace: str | os.PathLike[str] | None = None,
        investment: float | None = None,
        session: str | None = None,
    ) -> None:
        if not isinstance(limits, Limits | None) or not isinstance(env, Environment | None):
            raise UsageError("limits takes a Limits(...), and env an Environment(...).")
        self.env = env or Environment()
        self.llm = llm
        self.limits = limits or _NO_LIMITS_GIVEN
        self._default_limits = _NO_LIMITS_GIVEN
        if ledger is not None:
            self.env._host.ledger = open_ledger(ledger)
        if broker is not None:
            from rolebus.environment.mqtt.address import Address

            self.env._host.broker = Address(broker)
        self.hooks = list(hooks) if isinstance(hooks, Iterable) else [hooks]
        self.workspace = workspace
        self._idea: Message | None = None
        self.session = session
        self._default_rounds: int | None = DEFAULT_ROUNDS
        # For a team that can start without an idea.
        self._default_idea = ""
        self._iterations_at_a_time: int | None = None
        self._allowed_tools: list[str] | None = None
        self._launch: dict[str, Any] | None = None
        # Has the last word on a stretch, for whoever runs teams for others.
        self._adjust: Callable[[Terms, Order], None] | None = None
        self.env._terms = self._terms
        handlers(self.hooks)
        self.hire(roles)
        if investment is not None:
            self.invest(investment)

    def _needs_idea(self) -> bool:
        return self._idea is None and not self._default_idea and not self.env._host.waiting()

    @property
    def llm(self) -> Any:
        return self.env._host.llm

    @llm.setter
    def llm(self, llm: LLM | str | None) -> None:
        self.env._host.llm = as_llm(llm)

    def hire(self, roles: Iterable[Role]) -> None:
        self.env.add_roles(roles)

    def invest(self, investment: float) -> None:
        """Sets the most that a run may spend, in US dollars."""
        self.limits = dataclasses.replace(self.limits, max_cost=investment)

    def run_project(self, idea: str | Message, send_to: Any = "") -> None:
        """Sets the idea of the next run."""
        self._idea = _addressed(idea, send_to)

    async def run(
        self,
        n_round: int | None = _ROUNDS,
        idea: str | Message = "",
        send_to: Any = "",
        *,
        run_id: str | None = None,
        until: Until | None = None,
        answers: Mapping[str, str] | str | None = None,
        follow_up: str | Message | None = None,
        ask_again: bool = False,
        listen: bool = False,
    ) -> Result:
        """Runs until nobody has news, a role ends the run, `until` holds for a message, or a limit is reached.

        A known `run_id` resumes that run, and `n_round` counts from its idea. With neither an idea nor a run id, the
        team's latest run goes on for `n_round` more rounds. With `listen`, a team without news waits for messages
        from its broker. Raises RunFailed if a role raises.
        """
        return await self._run(
            None,
            n_round,
            idea,
            send_to,
            run_id=run_id,
            until=until,
            answers=answers,
            follow_up=follow_up,
            ask_again=ask_again,
            listen=listen,
        )

    def run_sync(
        self, n_round: int | None = _ROUNDS, idea: str | Message = "", send_to: Any = "", **options: Unpack[_Options]
    ) -> Result:
        """`run` for code that is not async. It also works in a notebook."""
        return block_on(lambda: self.run(n_round, idea, send_to, **options))

    def stream(
        self, n_round: int | None = _ROUNDS, idea: str | Message = "", send_to: Any = "", **options: Unpack[_Options]
    ) -> EventStream:
        """`run`, as its events. The run waits for the reader, and is cancelled if the reader leaves."""
        return EventStream(lambda feed: self._run(feed, n_round, idea, send_to, **options))

    async def step(self, idea: str | Message = "", send_to: Any = "", **options: Unpack[_Options]) -> Result:
        """Plays one more round: of a new run, of the run with this `run_id`, or of the team's latest."""
        return await self._run(None, _ROUNDS, idea, send_to, further=1, **options)

    def steer(self, text: str, role: str = "") -> None:
        """Adds guidance to the next prompt of this role's tool loop, or with no `role`, of whichever loop is next."""
        host = self.env._host
        name = self.env.get_role(address(role)).name if role else ""
        if host.running and host.run is not None and host.run.stopped is None:
            host.run.steer(name, text)
        else:
            host.guidance.append((name, text))

    def as_tool(self) -> Tool:
        async def ask(task: str) -> Any:
            # A team holds one run at a time.
            async with here().turn.gate.root.resources.setdefault(self, asyncio.Lock()):
                for role in self.env.roles.values():
                    role.rc.memory.clear()
                result = await self.run(idea=task)
            if not result.success:
                raise RunFailed(f"The team stopped as {result.stop_reason}: {result.error}", result)
            return result.output

        return nested_tool(ask, "team", f"Gives a task to the team of {listing(self.env.roles)}. {self.env.desc}")

    def cancel(self) -> None:
        """Has the run under way return as `cancelled`. It can be called from any thread."""
        host = self.env._host
        if (task := host.task) is not None and (run := host.run) is not None:
            task.get_loop().call_soon_threadsafe(run.cancel)

    async def replay(self, run: str | os.PathLike[str]) -> Replay:
        """Runs today's code against a run's recorded calls. `run` is a run id, or the path of an exported run."""
        host = self.env._host
        await host.become_free()
        for role in self.env._routes.remote:
            raise UsageError(f"A replay runs the roles' code here. Build the team with {role.name} itself.")
        if isinstance(run, str) and run in host.ledger.run_ids():
            read: Any = host.ledger.open(run).read
        elif isinstance(run, os.PathLike) or run.lower().endswith(".jsonl"):
            from rolebus.ledger.export import read_export

            read = functools.partial(read_export, Path(run))
        else:
            raise no_such_run(host.ledger, run)
        return await replay(lambda requests: read(requests=requests), self.env._routes, self.llm, self.env.desc)

    def replay_sync(self, run: str | os.PathLike[str]) -> Replay:
        return block_on(lambda: self.replay(run))

    def fork(
        self,
        run_id: str,
        round: int,
        *,
        edits: Mapping[str, str] | None = None,
        new_run_id: str | None = None,
        workspace: str | os.PathLike[str] | None = None,
    ) -> str:
        """Copies a run up to the end of `round`, and returns the id to run the copy by.

        `edits` gives new text for messages of that round, by id. The copy gets a workspace of its own.
        """
        ledger, new = self.env._host.ledger, checked_run_id(new_run_id)
        known = ledger.run_ids()
        if run_id not in known:
            raise no_such_run(ledger, run_id)
        if new in known:
            raise UsageError(f'There is already a run "{new}".')
        folder = Path(workspace).expanduser().absolute() if workspace else new_workspace(new)
        fork(ledger.open(run_id), ledger.open(new), new, round_count("round", round) or 0, edits or {}, folder)
        return new

    def _twin(self, roles: list[Role] | None = None) -> Team:
        """A team like this one that can hold a run of its own: with these roles, or else with copies of its own."""
        twin, host = copy.copy(self), self.env._host
        twin.env = Environment(self.env.desc, roles or copies(self.env.roles.values()))
        twin.env._terms, twin.llm, twin.hooks = twin._terms, self.llm, list(self.hooks)
        twin.env._host.ledger, twin.env._host.posts = host.ledger, list(host.posts) if roles else host.waiting()
        twin.env._host.broker = host.broker
        return twin

    def _terms(self, max_rounds: int | None, feed: Feed | None = None) -> Terms:
        return Terms(
            max_rounds=max_rounds,
            limits=self.limits,
            hooks=Hooks(self.hooks, feed) if self.hooks or feed else None,
            llm=self.llm,
            setting=self.env.desc,
            workspace=Path(self.workspace).expanduser().absolute() if self.workspace else None,
            launch=self._launch or _script(),
            iterations=self._iterations_at_a_time,
            session=self.session,
            allowed_tools=self._allowed_tools,
        )

    async def _run(
        self,
        feed: Feed | None,
        n_round: int | None,
        idea: str | Message,
        send_to: Any,
        *,
        run_id: str | None = None,
        until: Until | None = None,
        answers: Mapping[str, str] | str | None = None,
        follow_up: str | Message | None = None,
        ask_again: bool = False,
        listen: bool = False,
        further: int | None = None,
    ) -> Result:
        usual = None if listen else self._default_rounds
        terms = self._terms(usual if n_round is _ROUNDS else round_count("n_round", n_round), feed)
        terms.posts = [_addressed(follow_up, send_to)] if follow_up else []
        terms.until, terms.ask_again = _predicate(until), ask_again
        if not self.env._routes.roles:
            raise UsageError("The team has no roles. Give it some: Team(roles=[...]) or team.hire([...]).")
        host = self.env._host
        first = _addressed(idea, send_to) if idea else self._idea
        if first is None and self._default_idea and not (answers or follow_up or host.waiting()):
            begun = run_id in host.ledger.run_ids() if run_id else host.run is not None
            first = None if begun else _addressed(self._default_idea, send_to)
        order = Order(
            run_id=run_id,
            idea=first,
            answers=answers,
            further=further or (terms.max_rounds if run_id is None and first is None else None),
            default_limits=self.limits is self._default_limits,
            default_rounds=n_round is _ROUNDS and not listen,
            listen=listen and not further,
        )
        if (intercept := interceptor.get()) is not None:
            intercept(self, terms, order)
        if self._adjust is not None:
            self._adjust(terms, order)
        if first is None and run_id is None and host.run is None and not (host.waiting() or follow_up or listen):
            raise UsageError("The team has nothing to do. Give it an idea: team.run(idea=...).")
        project, self._idea = self._idea, None
        try:
            return await host.advance(terms, order)
        except UsageError:
            self._idea = project
            raise
