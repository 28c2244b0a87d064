"""`Flow`: nodes in sequence, as one action."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from rolebus.actions.action import Action, Named, flag_of
from rolebus.actions.inputs import RunParameter, parameters_of, return_types
from rolebus.errors import UsageError
from rolebus.flows.context import is_auto_created
from rolebus.flows.signatures import NodeInput, Signature, in_sequence, input_of, kinds_of
from rolebus.flows.state import State, content_of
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

    def run_parameters(self) -> tuple[RunParameter, ...]:
        return parameters_of(self.function, method=False)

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


def _signature_of(node: Action) -> Signature:
    if isinstance(node, Flow):
        return node.flow_signature
    is_action = not isinstance(node, Function)
    inputs = tuple(input_of(node.name, parameter, is_action) for parameter in node.run_parameters())
    function = node.function if isinstance(node, Function) else type(node).run
    return Signature(inputs, frozenset(kinds_of(return_types(function))))


def _descendants(flow: Action) -> Iterator[Action]:
    for node in flow.nodes if isinstance(flow, Flow) else ():
        yield node
        yield from _descendants(node)


class Flow(Named):
    """Runs nodes in order, and returns the last result that is not None. `a >> b` makes one too.

    Args:
        *nodes: Actions, their classes, or functions. The first one's parameters are the flow's.
        name: The cause that other roles watch. By default it is made of the nodes' names.
        given: Models that a later node takes from outside the flow.
        suspend_before: Nodes, or their names, before which the flow waits for a person.
        **fields: An action's `desc` and `llm`.
    """

    nodes: tuple[Action, ...] = Field(default=(), exclude=True)
    given: tuple[type, ...] = Field(default=(), exclude=True)
    suspend_before: frozenset[str] = Field(default=frozenset(), exclude=True)

    open_ended: ClassVar[bool] = True

    def __init__(
        self, *nodes: Node, name: str = "", given: Iterable[type] = (), suspend_before: Any = (), **fields: Any
    ) -> None:
        actions = tuple(map(as_action, nodes))
        if not actions:
            raise UsageError(f"{type(self).__name__} needs at least one node.")
        # Its record would hold its result, but not what it did to the state that it shares with the flow around it.
        for node in (node for node in actions if isinstance(node, Flow) and flag_of(node, "recorded", False)):
            raise UsageError(f"{node.name} is a flow inside a flow, so it cannot be recorded whole. Record its nodes.")
        tags = suspend_before if isinstance(suspend_before, list | tuple | set | frozenset) else [suspend_before]
        names = frozenset(tag if isinstance(tag, str) else as_action(tag).name for tag in tags)
        super().__init__(**{"nodes": actions, "given": tuple(given), "suspend_before": names, **fields})
        self.name = name or self.derive_name()
        if self.nesting_depth > MAX_DEPTH:
            raise UsageError(f"Flows nest at most {MAX_DEPTH} deep.")
        known = {node.name for node in _descendants(self)} if names else set()
        for tag in sorted(names - known):
            raise UsageError(f'The flow has no node named "{tag}" to suspend before.{suggestion(tag, known)}')
        # At once, so that a parameter which nothing supplies is an error when the flow is built.
        self.__dict__["flow_signature"] = self._build_signature()

    def derive_name(self) -> str:
        """The name that it has unless it is given one."""
        return shorten(" >> ".join(node.name for node in self.nodes), 120)

    @functools.cached_property
    def nesting_depth(self) -> int:
        return 1 + max((node.nesting_depth for node in self.nodes if isinstance(node, Flow)), default=0)

    @functools.cached_property
    def _signatures(self) -> dict[Action, Signature]:
        return {node: _signature_of(node) for node in self.nodes}

    @functools.cached_property
    def flow_signature(self) -> Signature:
        return self._build_signature()

    def _build_signature(self) -> Signature:
        return in_sequence([self._signatures[node] for node in self.nodes], self.given, self.name)

    def sub_actions(self) -> Sequence[Action]:
        return self.nodes

    def identity_key(self) -> object:
        return type(self), [node.name for node in self.nodes]

    def describe_purpose(self) -> str:
        purposes = (node.describe_purpose() for node in self.nodes if type(node) is not Function)
        return self.desc or " Then: ".join(filter(None, purposes))

    def run_parameters(self) -> tuple[RunParameter, ...]:
        """The text, the history, and the latest payload of each model that it takes from outside."""
        found = [RunParameter("task", "text", True), RunParameter("history", "history", False)]
        for place, each in enumerate(self.flow_signature.inputs):
            models = each.kinds and all(isinstance(k, str) or issubclass(k, BaseModel) for k in each.kinds)
            # A context starts afresh in each run of the flow, unless it is `given`.
            if models and (not any(map(is_auto_created, each.kinds)) or each.kinds[0] in self.given):
                found.append(RunParameter(f"given{place}", "payload", False, each.kinds, has_default=True))
        return tuple(found)

    def as_tool(self) -> Tool:
        async def on_text(task: str) -> Any:
            return await self.run(task)

        return nested_tool(on_text, self.name, self.describe_purpose())

    async def run(self, task: Any = "", *given: Any, history: Sequence[Message] = (), **named: Any) -> Any:
        """Runs it on `task`, after `history`. Further arguments go by type to the nodes, which may change a context."""
        state = task if isinstance(task, State) else _begin(task, [*given, *named.values()], list(history))
        around, state.suspend_before = state.suspend_before, state.suspend_before | self.suspend_before
        await self._run_nodes(state)
        state.suspend_before = around
        return state.value if state.has_result else None

    async def _run_nodes(self, state: State) -> None:
        for node in self.nodes:
            await self._run_node(node, state)

    async def _call(self, node: Action, state: State) -> Any:
        inputs: Sequence[NodeInput] = self._signatures[node].inputs
        if node.name in state.suspend_before:
            # So that the contexts which the node is about to use can be seen and edited.
            for each in inputs:
                state.find(each.kinds)
            await suspend(state, node.name)
        if isinstance(node, Flow):
            return await node.run(state)
        args, kwargs = state.arguments(inputs)
        return await node.run(*args, **kwargs)

    async def _run_node(self, node: Action, state: State) -> None:
        result = await self._call(node, state)
        if not isinstance(node, Flow):
            state.take(node.name, result)


def _begin(task: Any, given: list[Any], history: list[Message]) -> State:
    if isinstance(task, list) and task and all(isinstance(message, Message) for message in task):
        history, task = list(task), task[-1].content
    text = content_of(task)
    if not history or not text.endswith(history[-1].content):
        history.append(task if isinstance(task, Message) else Message(text))
    state = State(history, task, text)
    for value in (task.instruct_content if isinstance(task, Message) else task, *given):
        if value is not None:
            state.hold(value)
    return state


def _is_bare(flow: Flow) -> bool:
    settings = flow.desc or flow.given or flow.suspend_before or flow.__pydantic_extra__
    return not settings and flow.name == flow.derive_name() and flow.llm is INHERITED


def joined(left: Node, right: Node) -> Flow:
    """`left >> right`. A flow that is no more than a sequence is opened up, so that a long chain does not nest."""
    nodes: list[Action] = []
    for side in map(as_action, (left, right)):
        nodes += side.nodes if type(side) is Flow and _is_bare(side) else [side]
    return Flow(*nodes)
