"""`Agent`: the ready-made role around the tool loop."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from pydantic import BaseModel, Field, SkipValidation

from rolebus.actions.loop.history import Window
from rolebus.actions.loop.loop import ToolLoop, Tools
from rolebus.actions.loop.policies import Repetition, Review
from rolebus.agent.handoffs import MAX_HANDOFFS, Handoff, by_speaker, handoff_tool, reachable
from rolebus.errors import UsageError
from rolebus.fields import Converted, given
from rolebus.files.attachments import Attachments
from rolebus.ledger import open_ledger
from rolebus.llm.model import INHERITED
from rolebus.roles.copying import copies
from rolebus.roles.role import Role
from rolebus.runtime.context import here
from rolebus.runtime.options import DEFAULT_ROUNDS, Limits
from rolebus.runtime.result import Result
from rolebus.runtime.stream import EventStream
from rolebus.runtime.threads import block_on
from rolebus.schema import USER_REQUIREMENT, Message, StopReason, as_message, as_text
from rolebus.team import Team
from rolebus.tools.tool import tool, tool_name

_FOR_THE_LOOP = ToolLoop.__pydantic_fields__.keys() - {"name", "desc", "llm", "system_prompt", "tools"}


class _Options(TypedDict, total=False):
    run_id: str | None
    allowed_tools: Iterable[Any] | None
    deps: Any
    answers: Mapping[str, str] | str | None
    follow_up: str | None
    attachments: Attachments


class Agent(Role):
    """A role with tools. It also takes the arguments of `Role` and `ToolLoop`. In a team, others watch it by its name.

    Args:
        handoffs: The agents to whom it may pass the conversation.
        deps: What a tool gets for a parameter of that name, such as a client.
        limits, ledger, hooks, workspace, session: As for `Team`. They are for `solve`; in a team, the team's hold.
    """

    system_prompt: str = Field(default="", exclude=True)
    tools: Converted[Tools, Tools] = Field(default=given(()), exclude=True)
    handoffs: Sequence[Agent] = Field(default=(), exclude=True, repr=False)
    limits: Limits | None = Field(default=None, exclude=True)
    ledger: SkipValidation[str | os.PathLike[str] | None] = Field(default=None, exclude=True)
    hooks: SkipValidation[Iterable[object]] = Field(default=(), exclude=True)
    workspace: SkipValidation[str | os.PathLike[str] | None] = Field(default=None, exclude=True)
    session: str | None = Field(default=None, exclude=True)
    deps: object = Field(default=None, exclude=True, repr=False)

    def _build(self, **fields: Any) -> None:
        options = {name: fields.pop(name) for name in _FOR_THE_LOOP & fields.keys()}
        if "actions" in fields:
            raise UsageError("An agent's one action is its loop. Give it actions as tools=[...], or use a Role.")
        if type(self) is Agent and (unknown := fields.keys() - Agent.__pydantic_fields__.keys()):
            name = min(unknown)
            hint = "limits=Limits(...)" if name in Limits.__dataclass_fields__ else "llm=" if name == "model" else ""
            raise UsageError(f'Agent has no field "{name}".{hint and f" Use {hint}"}')
        super().__init__(**fields)
        self._shared.options = options
        self.actions = [self._loop()]

    if not TYPE_CHECKING:
        __init__ = _build
    else:
        # So that type checkers know the arguments, those that go on to the loop among them.
        output_type: object = None
        final_answer: str | None = None
        require_final_answer: bool = False
        max_thoughts: int = 3
        tool_retries: int = 2
        sequential: bool = False
        max_output_chars: int = 20_000
        token_budget: int | None = None
        history: Window = Window()
        repetition: Repetition | None = Repetition()
        review: Review | bool | None = None
        code_tool: str | None = None
        instruction: str = ""
        conclude_prompt: str = ""
        keep_going_prompt: str = ""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _FOR_THE_LOOP:
            self._shared.options = self._shared.options | {name: value}
        if name in ("name", "tools", "handoffs", "system_prompt", *_FOR_THE_LOOP):
            self.actions = [self._loop()]
        if name == "ledger":
            self._shared.ledger = open_ledger(value)

    @functools.cached_property
    def _shared(self) -> _Shared:
        return _Shared(open_ledger(self.ledger))

    @functools.cached_property
    def _hand_back(self) -> Callable[[Any], None] | None:
        """In a copy that works for another agent: what takes its outcome."""
        return None

    def _loop(self, **changes: Any) -> ToolLoop:
        # A tuple, since an append would have no effect.
        vars(self)["handoffs"] = tuple(self.handoffs)
        tools = self.tools if isinstance(self.tools, list | tuple) else [self.tools] if self.tools else []
        tools = [*tools, *map(handoff_tool, self.handoffs)]
        options = {"system_prompt": self.system_prompt, "tools": tools, **self._shared.options, **changes}
        return ToolLoop(name=self.name, **options)

    def render_persona(self, setting: str) -> str:
        described = self.profile or self.goal or self.constraints or self.desc or setting
        return super().render_persona(setting) if described or self.name != type(self).__name__ else ""

    async def work(self, task: str) -> Any:
        """What the agent does with a task: run its loop. Override it for a workflow of your own."""
        return await self.actions[0].run(by_speaker(self) if task == self._task() else task, deps=self.deps)

    def _output_type(self) -> Any:
        return self._shared.options.get("output_type")

    def _task(self) -> str:
        return "\n\n".join(message.content for message in self.rc.news)

    async def _act(self) -> Message | None:
        if self._hand_back is not None:
            self._hand_back(await self.work(self._task()))
            return None
        speaker, outcome = await self._answer()
        if speaker != getattr(self, "held_by", self.name):
            self.held_by = speaker
        if self._shared.is_solving(self) and not isinstance(outcome, str | Message | None):
            self.finish(outcome)
        is_value = dataclasses.is_dataclass(outcome) or isinstance(outcome, set | Enum) or self._output_type()
        said = as_text(outcome) if is_value and not isinstance(outcome, BaseModel | dict | Message | None) else outcome
        if speaker != self.name and said is not None:
            said = as_message(said if isinstance(said, BaseModel) else as_text(said))
            # The team knows only the hired agent, so that one is the sender.
            said = said.model_copy(update={"role": speaker})
        return self.rc.add_result(said)

    async def _answer(self) -> tuple[str, Any]:
        """The name of the agent that has the conversation in the end, and what that one answers."""
        holder, notes = getattr(self, "held_by", self.name), list[Message]()
        agents = reachable(self) if self.handoffs or holder != self.name else {}
        for _ in range(MAX_HANDOFFS + 1):
            if holder == self.name:
                self.rc.memory.add_batch(notes)
                notes = []
                outcome = await self.work(self._task())
            elif holder in agents:
                outcome = await self._ask(agents[holder], notes)
            else:
                raise UsageError(f'"{holder}" has this conversation, but is no longer among the handoffs.')
            if not isinstance(outcome, Handoff):
                return holder, outcome
            notes.append(outcome.message(holder))
            holder = outcome.to
        detail = f"The conversation was passed on {MAX_HANDOFFS} times without an answer."
        raise here().turn.halt(StopReason.STALLED, detail)

    async def _ask(self, other: Agent, notes: list[Message]) -> Any:
        """Has a copy of the other agent do its work, on this one's memory."""
        twin, outcomes = copies([other])[0], list[Any]()
        twin.deps = self.deps if twin.deps is None else twin.deps
        twin.llm = self.llm if twin.llm is INHERITED else twin.llm
        if twin._output_type() is None and self._output_type() is not None:  # noqa: SLF001
            twin.actions = [twin._loop(output_type=self._output_type())]  # noqa: SLF001
        twin.__dict__["_hand_back"] = outcomes.append
        said = [*by_speaker(self), *notes]
        twin.rc.runner.remember(said[:-1])
        await twin.run(said[-1])
        return outcomes[0]

    def speaks_for(self) -> list[str]:
        return list(reachable(self))

    def as_team(self) -> Team:
        """A team of one fresh copy of the agent, on its ledger: for `replay`, `fork` and the like."""
        twin = copies([self])[0]
        twin.watch = USER_REQUIREMENT
        team = Team([twin], limits=self.limits, hooks=self.hooks, workspace=self.workspace, session=self.session)
        team.run_ledger = self._shared.ledger
        return team

    async def _solved(self, task: str, options: _Options, iterations: int | None, *hooks: object) -> Result:
        arguments: dict[str, Any] = dict(options)
        allowed, deps = arguments.pop("allowed_tools", None), arguments.pop("deps", None)
        team = self.as_team()
        twin = team.env.get_role(self.name)
        twin.deps = self.deps if deps is None else deps
        if allowed is not None:
            names = [allowed] if isinstance(allowed, str) else allowed
            allowed = sorted(tool_name(each) if isinstance(each, str) else tool(each).name for each in names)
        team.configure(allowed_tools=allowed, more_iterations=iterations)
        self._shared.teams.append(team)
        try:
            result = await team.execute(team.options_for(DEFAULT_ROUNDS, task, "", **arguments), *hooks)
        finally:
            self._shared.teams.remove(team)
        result.state = result.state.get(self.name, {}) | ({"plan": twin.rc.plan} if twin.rc.plan else {})
        return result

    async def solve(self, task: str = "", **options: Unpack[_Options]) -> Result:
        """Works on a task as a team of one, from a fresh memory.

        Args:
            task: What to do.
            options: `run_id`, `answers`, `follow_up` and `attachments`, as for `Team.run`; `allowed_tools`, the only
                tools for this run; and `deps`, in place of the agent's own.
        """
        return await self._solved(task, options, None)

    def solve_sync(self, task: str = "", **options: Unpack[_Options]) -> Result:
        """`solve`, with the same arguments, for code that is not async."""
        return block_on(lambda: self.solve(task, **options))

    async def step(self, task: str = "", **options: Unpack[_Options]) -> Result:
        """`solve`, for one more iteration. Unless that ends the task, the run stops as `max_iterations`."""
        return await self._solved(task, options, 1)

    def stream(self, task: str = "", **options: Unpack[_Options]) -> EventStream:
        """`solve`, with the same arguments, as its events."""
        return EventStream(lambda hook: self._solved(task, options, None, hook))

    def steer(self, text: str) -> None:
        """Adds guidance to the next prompt of each task that the agent is solving."""
        teams = self._shared.teams
        if not teams:
            raise UsageError(f"{self.name} is not solving anything. In a team, use team.steer(text).")
        for team in teams:
            team.steer(text)

    def cancel(self) -> None:
        """Has each `solve` under way return as `cancelled`."""
        for team in self._shared.teams:
            team.cancel()


class _Shared:
    """What outlives one `solve`, and is common to an agent and its copies."""

    def __init__(self, ledger: Any) -> None:
        self.ledger = ledger
        self.options: dict[str, Any] = {}
        self.teams: list[Team] = []

    def is_solving(self, agent: Role) -> bool:
        return any(team.env is agent.rc.env for team in self.teams)

    def __deepcopy__(self, memo: object) -> _Shared:
        return self
