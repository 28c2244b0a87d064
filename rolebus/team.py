"""`Team`: advances an environment in rounds, under limits, to one `Result`."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import os
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from rolebus.environment.environment import Environment
from rolebus.errors import RunFailed, UsageError
from rolebus.events import GuidanceAdded
from rolebus.files.attachments import Attachments, as_attachments
from rolebus.ledger import open_ledger
from rolebus.ledger.base import Journal
from rolebus.ledger.memory import MemoryJournal
from rolebus.llm.model import LLM, as_llm
from rolebus.remote import open_transport
from rolebus.remote.transport import Transport
from rolebus.roles.role import Role
from rolebus.runs.arguments import RunArguments, Until, addressed, running_script, until_test
from rolebus.runs.attaching import with_files_read
from rolebus.runs.resume import checked_run_id, open_run, prepared
from rolebus.runs.sessions import open_session
from rolebus.runtime.context import current_scope, here
from rolebus.runtime.hooks import for_one_run, handlers
from rolebus.runtime.options import DEFAULT_ROUNDS, Limits, RunOptions, round_count
from rolebus.runtime.result import Result
from rolebus.runtime.run import Run, new_workspace
from rolebus.runtime.stream import EventStream
from rolebus.runtime.threads import block_on
from rolebus.runtime.workers import fewer_collections
from rolebus.schema import Message, address
from rolebus.text import listing
from rolebus.tools.tool import Tool, nested_tool

if TYPE_CHECKING:
    from rolebus.runs.replay import Replay

__all__ = ["Team"]

# Called before any team runs in this context. The command line takes a script's team by raising from it.
before_run: ContextVar[Callable[[Team, RunOptions], None] | None] = ContextVar("before_run", default=None)


class Team:
    """Roles at work on an idea. `limits`, `hooks`, `llm` and `workspace` can be changed between runs.

    Args:
        roles: The first roles to hire.
        env: An `Environment` of your own.
        llm: The `LLM`, or the name of the model, of each role that has none of its own.
        limits: What a run may use.
        hooks: Functions of one event, or objects with methods such as `on_turn_started`.
        ledger: The SQLite file or postgresql:// URL that records the runs. Without it, they last as long as the team.
        broker: For remote roles and for `listen`: an mqtt:// URL, or a `Transport`.
        workspace: The folder for the runs' files. The default is a new one for each run.
        investment: The most that a run may spend, in US dollars.
        session: The name of a conversation, which each run starts from and adds to.
    """

    def __init__(
        self,
        roles: Iterable[Role] = (),
        *,
        env: Environment | None = None,
        llm: LLM | str | None = None,
        limits: Limits | None = None,
        hooks: Iterable[object] = (),
        ledger: str | os.PathLike[str] | None = None,
        broker: str | Transport | None = None,
        workspace: str | os.PathLike[str] | None = None,
        investment: float | None = None,
        session: str | None = None,
    ) -> None:
        if not isinstance(limits, Limits | None) or not isinstance(env, Environment | None):
            raise UsageError("limits takes a Limits(...), and env an Environment(...).")
        self.env = env or Environment()
        self.current_run: Run | None = self.env.run_driver.current_run
        self.env.run_driver = self
        self.llm = llm
        self.limits = limits or Limits()
        self.hooks = list(hooks) if isinstance(hooks, Iterable) else [hooks]
        self.run_ledger = open_ledger(ledger)
        self.remote_transport = None if broker is None else open_transport(broker)
        self.workspace = workspace
        self.session = session
        # What each run's options start from. Ready-made teams, the command line and the server set theirs here.
        self.base_options = RunOptions()
        self._task: asyncio.Task[Any] | None = None
        handlers(for_one_run(self.hooks))
        self.hire(roles)
        if investment is not None:
            self.invest(investment)

    @property
    def llm(self) -> Any:
        """The team's model. It can be set to an `LLM` or to a model's name."""
        return self._llm

    @llm.setter
    def llm(self, llm: LLM | str | None) -> None:
        self._llm = as_llm(llm)

    def __setattr__(self, name: str, value: Any) -> None:
        if type(self) is Team and name in ("roles", "ledger", "broker", "investment"):
            advice = {"roles": "hire(roles)", "investment": "invest(dollars)"}.get(name, f"Team({name}=...)")
            raise UsageError(f"Assigning a team's {name} would have no effect. Use {advice}.")
        super().__setattr__(name, value)

    def hire(self, roles: Iterable[Role]) -> None:
        """Adds the `roles`, in order. That order also orders the messages of a round."""
        self.env.add_roles(roles)

    def invest(self, investment: float) -> None:
        """Sets the most that a run may spend: `investment` US dollars."""
        self.limits = self.limits.updated(max_cost=investment)

    def run_project(self, idea: str | Message, send_to: Any = "") -> None:
        """Gives the next run an `idea`. `send_to` names the roles to give it to, if not those that watch for it."""
        message = addressed(idea, send_to)
        if self.base_options.idea is None:
            self.configure(idea=message)
        elif message != self.base_options.idea:
            self.env.publish_message(message)

    async def run(
        self,
        n_round: int | None = DEFAULT_ROUNDS,
        idea: str | Message = "",
        send_to: Any = "",
        *,
        run_id: str | None = None,
        until: Until | None = None,
        answers: Mapping[str, str] | str | None = None,
        follow_up: str | Message | None = None,
        attachments: Attachments = None,
        ask_again: bool = False,
        listen: bool = False,
    ) -> Result:
        """Runs until nobody has news, a role ends the run, `until` holds, or a limit is reached.

        With neither an idea nor a run id, the team's latest run goes on for `n_round` more rounds.

        Args:
            n_round: The most rounds since the idea or the latest follow-up; None for no limit.
            idea: What the team is to work on.
            send_to: The roles to give the idea or follow-up to, if not those that watch for it.
            run_id: A name for the run. A known one resumes that run.
            until: An action, or a function of one message. The run ends after a round with such a message.
            answers: For a waiting run: the answers by question id, or the one answer.
            follow_up: A message to add to the run.
            attachments: Files for the idea or the follow-up: paths, or `Attachment`s.
            ask_again: Whether unfinished turns get new model replies, instead of the recorded ones.
            listen: Whether a team without news waits for messages from its broker.

        Raises:
            RunFailed: A role raised. The error has the `result` so far.
        """
        given = RunArguments(
            run_id=run_id,
            until=until,
            answers=answers,
            follow_up=follow_up,
            attachments=attachments,
            ask_again=ask_again,
            listen=listen,
        )
        return await self.execute(self.options_for(n_round, idea, send_to, **given))

    def run_sync(
        self,
        n_round: int | None = DEFAULT_ROUNDS,
        idea: str | Message = "",
        send_to: Any = "",
        **options: Unpack[RunArguments],
    ) -> Result:
        """`run`, with the same arguments, for code that is not async. It also works in a notebook."""
        return block_on(lambda: self.run(n_round, idea, send_to, **options))

    def stream(
        self,
        n_round: int | None = DEFAULT_ROUNDS,
        idea: str | Message = "",
        send_to: Any = "",
        **options: Unpack[RunArguments],
    ) -> EventStream:
        """`run`, with the same arguments, as its events. The run waits for the reader, and stops if that leaves."""
        return EventStream(lambda hook: self.execute(self.options_for(n_round, idea, send_to, **options), hook))

    async def step(self, idea: str | Message = "", send_to: Any = "", **options: Unpack[RunArguments]) -> Result:
        """`run`, for one more round: of a new run, of the run with this `run_id`, or of the team's latest."""
        return await self.execute(
            self.options_for(DEFAULT_ROUNDS, idea, send_to, **options).replace(more_rounds=1, listen=False)
        )

    def steer(self, text: str, role: str = "") -> None:
        """Adds `text` to the next prompt of this `role`; or without one, of the next tool loop, or else any role."""
        name = self.env.get_role(address(role)).name if role else ""
        if (run := self.env.run_under_way()) and run.state.stopped is None:
            run.context.emit(GuidanceAdded, name, text, commit=True)
        else:
            self.configure(guidance=[*self.base_options.guidance, (name, text)])

    def cancel(self) -> None:
        """Has the run under way return as `cancelled`. It can be called from any thread."""
        if run := self.env.run_under_way():
            run.cancel()

    async def replay(self, run: str | os.PathLike[str]) -> Replay:
        """Runs today's code against a run's recorded calls. `run` is a run id, or the path of an exported run."""
        from rolebus.runs.replay import replay

        await self._become_free()
        return await replay(self.run_ledger, run, self.env, self.llm)

    def replay_sync(self, run: str | os.PathLike[str]) -> Replay:
        """`replay` of this `run`, for code that is not async."""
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
        """Copies a run up to the end of a round, and returns the id to run the copy by.

        Args:
            run_id: The run to copy.
            round: The last round to keep; 0 keeps only the idea.
            edits: New text for messages of that round, by id.
            new_run_id: A name for the copy.
            workspace: A new or empty folder for the copy's files.
        """
        from rolebus.runs.fork import fork

        ledger, new = self.run_ledger, checked_run_id(new_run_id)
        folder = Path(workspace).expanduser().absolute() if workspace else new_workspace(new)
        fork(ledger, run_id, new, round_count("round", round) or 0, edits or {}, folder)
        router = self.env.message_router
        if router.world.shared.value is not None and not (router.remote or self.env.run_under_way()):
            # So that `env.state` is the fork's, and can be changed before that runs.
            self.current_run = open_run(self.env, ledger, journal := ledger.open(new), new, None, RunOptions())
            self.current_run.warnings.clear()
            journal.release()
        return new

    # The way of every run, and what the outer packages use.

    def configure(self, **changes: Any) -> None:
        """Changes fields of the `RunOptions` that each run starts from."""
        self.base_options = self.base_options.replace(**changes)

    def options_for(
        self, n_round: int | None, idea: str | Message, send_to: Any, **given: Unpack[RunArguments]
    ) -> RunOptions:
        """The arguments of `run`, with the team's own settings."""
        base, run_id, follow_up = self.base_options, given.get("run_id"), given.get("follow_up")
        first = addressed(idea, send_to) if idea else base.idea
        if first is None and base.default_idea and not (given.get("answers") or follow_up or self.env.unsent_posts):
            begun = run_id in self.run_ledger.run_ids() if run_id else self.current_run is not None
            first = None if begun else addressed(base.default_idea, send_to)
        rounds = round_count("n_round", n_round)
        more = rounds if rounds is not DEFAULT_ROUNDS else None if given.get("listen") else base.default_rounds
        converted = {
            "follow_up": addressed(follow_up, send_to) if follow_up else None,
            "until": until_test(given.get("until")),
            "attachments": as_attachments(given.get("attachments")),
        }
        return base.replace(
            **given | converted,
            idea=first,
            max_rounds=rounds,
            more_rounds=more if run_id is None and first is None else base.more_rounds,
            limits=self.limits,
            llm=self.llm,
            setting=self.env.desc,
            hooks=self.hooks,
            workspace=Path(self.workspace).expanduser().absolute() if self.workspace else None,
            session=self.session,
            launch=base.launch or running_script(),
        )

    async def run_more(self, rounds: int | None) -> Result:
        """For `env.run`."""
        options = self.options_for(None, "", "").replace(more_rounds=rounds, idea=self.base_options.idea)
        return await self.execute(options, may_idle=True)

    @property
    def has_idea(self) -> bool:
        return self.base_options.idea is not None

    async def execute(self, options: RunOptions, *hooks: object, may_idle: bool = False) -> Result:
        """Opens the run that the options name, and advances it until it stops."""
        if intercept := before_run.get():
            intercept(self, options)
        env, scope = self.env, current_scope()
        await self._become_free()
        if not may_idle:
            self._check_has_work(options)
        env.message_router.check_waits()
        live_run = self.current_run if self.current_run and self.current_run.context.parent is scope else None
        run_id = checked_run_id(options.run_id or (live_run.context.run_id if live_run and not options.idea else None))
        live_run = live_run if live_run and live_run.context.run_id == run_id and not live_run.stale else None
        # A run inside a turn is recorded as part of that turn.
        journal = live_run.log.journal if live_run else MemoryJournal() if scope else self.run_ledger.open(run_id)
        self._task = asyncio.current_task()
        try:
            async with self._remote_roles(journal, options) as host:
                run = self.current_run = open_run(env, self.run_ledger, journal, run_id, live_run, options)
                options = await with_files_read(run, options)
                options = prepared(env, run, options.replace(hooks=[*options.hooks, *hooks, *filter(None, [host])]))
                options = open_session(env, self.run_ledger, run, options)
                env.take_posts()
                self.configure(idea=None, guidance=())
                with fewer_collections(len(env.message_router.roles)):
                    return await run.advance(options)
        finally:
            self._task = None
            journal.release()

    def _check_has_work(self, options: RunOptions) -> None:
        if not self.env.message_router.hired:
            raise UsageError("The team has no roles. Give it some: Team(roles=[...]) or team.hire([...]).")
        if type(self.env).run is not Environment.run:
            raise UsageError(f"A team would never call {type(self.env).__name__}.run. Call it yourself, or use a hook.")
        named = options.idea or options.run_id or self.current_run
        if not (named or self.env.unsent_posts or options.follow_up or options.listen):
            raise UsageError("The team has nothing to do. Give it an idea: team.run(idea=...).")

    def _remote_roles(self, journal: Journal, options: RunOptions) -> contextlib.AbstractAsyncContextManager[object]:
        """Connects to the processes that bring the remote roles, and gives a hook for the run."""
        if self.remote_transport is None:
            if (remote := self.env.message_router.remote) or options.listen:
                what = "Listening" if options.listen else f"{remote[0].name} is a remote role, which"
                raise UsageError(f'{what} needs a broker: Team(broker="mqtt://host:1883/room"), or --broker.')
            return contextlib.nullcontext()
        if current_scope() is not None:
            raise UsageError("A team inside a turn cannot have a broker.")
        from rolebus.remote.host import Host

        return Host(self.env, self.remote_transport, options.listen).opened(journal)

    async def _become_free(self) -> None:
        if self._task is not None and self._task.cancelling() and self._task is not asyncio.current_task():
            await asyncio.wait([self._task])
        if self._task is not None or self.env.run_under_way():
            raise UsageError("This team is already running. Its roles hold one run at a time; build one for each.")

    def needs_idea(self) -> bool:
        return not (self.has_idea or self.base_options.default_idea or self.env.unsent_posts)

    def abandon_run(self) -> None:
        """Ends the run under way as a crash would, so that it is not recorded as cancelled. For any thread."""

        def let_go() -> None:
            if run := self.env.run_under_way():
                run.log.journal.release()
                run.cancel()

        if (task := self._task) is not None:
            with contextlib.suppress(RuntimeError):
                task.get_loop().call_soon_threadsafe(let_go)

    def twin_team(self, roles: list[Role] | None = None) -> Team:
        """A team like this one that can hold a run of its own: with these roles, or else with copies of its own."""
        twin = copy.copy(self)
        twin.env, twin.current_run, twin.hooks = self.env.twin_environment(roles), None, list(self.hooks)
        twin.env.run_driver = twin
        return twin

    def as_tool(self) -> Tool:
        async def ask(task: str) -> Any:
            # A team holds one run at a time.
            async with here().run.root.resources.setdefault(self, asyncio.Lock()):
                for role in self.env.roles.values():
                    role.rc.memory.clear()
                result = await self.run(idea=task)
            if not result.success:
                raise RunFailed(f"The team stopped as {result.stop_reason}: {result.error}", result)
            return result.output

        return nested_tool(ask, "team", f"Gives a task to the team of {listing(self.env.roles)}. {self.env.desc}")
