"""`Flow`: nodes in sequence, as one action."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from rolebus.actions.action import Action, Named, _flag
from rolebus.actions.inputs import Need, needs, returns
from rolebus.errors import UsageError
from rolebus.flows.context import comes_by_itself
from rolebus.flows.signatures import Want, Wiring, in_sequence, kinds_of, want_of
from rolebus.flows.state import State, text_of
from rolebus.flows.suspend import suspend
from rolebus.llm.model import INHERITED
from rolebus.schema import Message
from rolebus.text import shorten, suggestion
from rolebus.tools.tool import Tool, nested_tool

MAX_DEPTH = 40

# An action, the class of one, or a function.
Node = Action | Callable[..., Any]


class Function(Named):
    """A function as a node."""

    function: Any = Field(exclude=True)

    def run_parameters(self) -> tuple[Need, ...]:
        return needs(self.function, method=False)

    async def run(self, /, *args: Any, **kwargs: Any) -> Any:
        outcome = self.function(*args, **kwargs)
        return await outcome if inspect.isawaitable(outcome) else outcome


def as_action(node: Any) -> Action:
    if isinstance(node, Action):
        return node
    if isinstance(node, type) and issubclass(node, Action):
        return node()
    function = node.function if isinstance(node, Tool) else node
    if not callable(function) or isinstance(function, type):
        raise UsageError(f"A node of a flow is an action or a function; got {node!r}.")
    plain = getattr(function, "func", function)
    return Function(name=getattr(plain, "__name__", type(plain).__name__).strip("<>"), function=function)


def wiring_of(node: Action) -> Wiring:
    if isinstance(node, Flow):
        return node._wiring
    is_action = not isinstance(node, Function)
    wants = tuple(want_of(node.name, need, is_action) for need in node.run_parameters())
    return Wiring(wants, frozenset(kinds_of(returns(node.function if isinstance(node, Function) else type(node).run))))


class Flow(Named):
    """Runs nodes in order, and returns the last result that is not None. `a >> b` makes one too.

    Its parameters are those of its first node, and the models in `given`. It is suspended before each node that
    `suspend_before` names.
    """

    nodes: tuple[Action, ...] = Field((), exclude=True)
    given: tuple[type, ...] = Field((), exclude=True)
    suspend_before: frozenset[str] = Field(frozenset(), exclude=True)

    open_ended: ClassVar[bool] = True

    def __init__(
        self, *nodes: Node, name: str = "", given: Iterable[type] = (), suspend_before: Any = (), **fields: Any
    ) -> None:
        actions = tuple(map(as_action, nodes))
        if not actions:
            raise UsageError(f"{type(self).__name__} needs at least one node.")
        # Its record would hold its result, but not what it did to the state that it shares with the flow around it.
        for node in (node for node in actions if isinstance(node, Flow) and _flag(node, "recorded", False)):
            raise UsageError(f"{node.name} is a flow inside a flow, so it cannot be recorded whole. Record its nodes.")
        tags = suspend_before if isinstance(suspend_before, list | tuple | set | frozenset) else [suspend_before]
        names = frozenset(tag if isinstance(tag, str) else as_action(tag).name for tag in tags)
        super().__init__(**{"nodes": actions, "given": tuple(given), "suspend_before": names, **fields})
        self.name = name or self._spelt()
        if self._depth > MAX_DEPTH:
            raise UsageError(f"Flows nest at most {MAX_DEPTH} deep.")
        known = {node.name for node in self._within()} if names else set()
        for tag in sorted(names - known):
            raise UsageError(f'The flow has no node named "{tag}" to suspend before.{suggestion(tag, known)}')
        self.__dict__["_wiring"] = self._wire()

    def _spelt(self) -> str:
        return shorten(" >> ".join(node.name for node in self.nodes), 120)

    def _is_bare(self) -> bool:
        settings = self.desc or self.given or self.suspend_before or self.__pydantic_extra__
        return not settings and self.name == self._spelt() and self.llm is INHERITED

    @functools.cached_property
    def _depth(self) -> int:
        return 1 + max((node._depth for node in self.nodes if isinstance(node, Flow)), default=0)

    def _within(self) -> Iterator[Action]:
        for node in self.nodes:
            yield node
            yield from node._within() if isinstance(node, Flow) else ()

    @functools.cached_property
    def _wirings(self) -> dict[Action, Wiring]:
        return {node: wiring_of(node) for node in self.nodes}

    @functools.cached_property
    def _wiring(self) -> Wiring:
        return self._wire()

    def _wire(self) -> Wiring:
        return in_sequence([self._wirings[node] for node in self.nodes], self.given, self.name)

    def sub_actions(self) -> Sequence[Action]:
        return self.nodes

    def identity_key(self) -> object:
        return type(self), [node.name for node in self.nodes]

    def describe_purpose(self) -> str:
        return self.desc or " Then: ".join(
            filter(None, (n.describe_purpose() for n in self.nodes if type(n) is not Function))
        )

    def run_parameters(self) -> tuple[Need, ...]:
        """The text, the history, and the latest payload of each model that it takes from outside."""
        found = [Need("task", "text", True), Need("history", "history", False)]
        for place, want in enumerate(self._wiring.wants):
            models = want.kinds and all(isinstance(k, str) or issubclass(k, BaseModel) for k in want.kinds)
            # A context starts afresh in each run of the flow, unless it is `given`.
            if models and (not any(map(comes_by_itself, want.kinds)) or want.kinds[0] in self.given):
                found.append(Need(f"given{place}", "payload", False, want.kinds, has_default=True))
        return tuple(found)

    def as_tool(self) -> Tool:
        async def on_text(task: str) -> Any:
            return await self.run(task)

        return nested_tool(on_text, self.name, self.describe_purpose())

    async def run(self, task: Any = "", *given: Any, history: Sequence[Message] = (), **named: Any) -> Any:
        """Further arguments are held by type, for the nodes that ask for one. A context among them is changed."""
        state = task if isinstance(task, State) else _begin(task, [*given, *named.values()], list(history))
        around, state.suspend_before = state.suspend_before, state.suspend_before | self.suspend_before
        await self._walk(state)
        state.suspend_before = around
        return state.value if state.has_result else None

    async def _walk(self, state: State) -> None:
        for node in self.nodes:
            await self._do(node, state)

    async def _call(self, node: Action, state: State) -> Any:
        wants: Sequence[Want] = self._wirings[node].wants
        if node.name in state.suspend_before:
            # So that the contexts which the node is about to use can be seen and edited.
            for want in wants:
                state.find(want.kinds)
            await suspend(state, node.name)
        if isinstance(node, Flow):
            return await node.run(state)
        args, kwargs = state.arguments(wants)
        return await node.run(*args, **kwargs)

    async def _do(self, node: Action, state: State) -> None:
        result = await self._call(node, state)
        if not isinstance(node, Flow):
            state.take(node.name, result)


def _begin(task: Any, given: list[Any], history: list[Message]) -> State:
    if isinstance(task, list) and task and all(isinstance(message, Message) for message in task):
        history, task = list(task), task[-1].content
    text = text_of(task)
    if not history or not text.endswith(history[-1].content):
        history.append(task if isinstance(task, Message) else Message(text))
    state = State(history, task, text)
    for value in (task.instruct_content if isinstance(task, Message) else task, *given):
        if value is not None:
            state.hold(value)
    return state


def joined(left: Node, right: Node) -> Flow:
    """`left >> right`. A flow that is no more than a sequence is opened up, so that a long chain does not nest."""
    nodes: list[Action] = []
    for side in map(as_action, (left, right)):
        nodes += side.nodes if type(side) is Flow and side._is_bare() else [side]
    return Flow(*nodes)


Action.make_flow = joined
