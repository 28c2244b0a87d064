"""Flows that branch, loop and fan out."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, Field

from rolebus.actions.action import Action
from rolebus.errors import RolebusError, UsageError
from rolebus.flows.flow import Flow, Node
from rolebus.flows.signatures import NodeInput, Signature
from rolebus.flows.state import State
from rolebus.runtime.context import current_scope
from rolebus.runtime.workers import all_of
from rolebus.schema import StopReason
from rolebus.text import shorten

_deferred: ContextVar[list[Callable[[], None]] | None] = ContextVar("rolebus_branch", default=None)


def in_order(change: Callable[[], None]) -> None:
    """Makes a change now; or in a parallel branch, when all have ended and in their order."""
    change() if (later := _deferred.get()) is None else later.append(change)


class _Control(Flow):
    def derive_name(self) -> str:
        return shorten(f"{type(self).__name__}({', '.join(node.name for node in self.nodes)})", 120)

    def _all_inputs(self) -> tuple[NodeInput, ...]:
        return tuple(each for node in self.nodes for each in self._signatures[node].inputs)

    async def _is_true(self, condition: Action, state: State) -> bool:
        """A condition's answer is not a result, so the next node still gets the one before it."""
        own = state.for_condition() if isinstance(condition, Flow) else state
        answer = await self._call(condition, own)
        state.values |= own.contexts
        # A model's "No." would count as true.
        if isinstance(answer, str | BaseModel) or dataclasses.is_dataclass(answer):
            what = "text" if isinstance(answer, str) else f"a {type(answer).__name__}"
            raise UsageError(f"The condition {condition.name} returned {what}. It must return True or False.")
        return bool(answer)


class If(_Control):
    """Runs `then` if the node `condition` returns true, else `otherwise`. The `options` are those of `Flow`."""

    def __init__(self, condition: Node, then: Node, otherwise: Node | None = None, **options: Any) -> None:
        Flow.__init__(self, condition, then, *([] if otherwise is None else [otherwise]), **options)

    def _build_signature(self) -> Signature:
        inner = [self._signatures[node] for node in self.nodes]
        outputs = inner[1].outputs & inner[2].outputs if len(inner) == 3 else frozenset()
        return Signature(self._all_inputs(), outputs)

    async def _run_nodes(self, state: State) -> None:
        for node in self.nodes[1:2] if await self._is_true(self.nodes[0], state) else self.nodes[2:]:
            await self._run_node(node, state)


class _Loop(_Control):
    max_loops: int | None = Field(default=100, ge=1, exclude=True)

    async def _repeat(self, condition: Action, body: Action, state: State, done: int) -> None:
        while await self._is_true(condition, state):
            if done == self.max_loops:
                detail = f"{self.name} went round {done} times, which is its max_loops."
                if (scope := current_scope()) is None:
                    raise RolebusError(detail)
                raise scope.turn.halt(StopReason.MAX_ITERATIONS, detail)
            await self._run_node(body, state)
            done += 1
            # A body that never waits must still let a timeout or a cancel in.
            await asyncio.sleep(0)


class While(_Loop):
    """Runs `body` as long as the node `condition` returns true. The `options` are those of `Flow`.

    Past `max_loops`, the run stops as `max_iterations`; None means no limit.
    """

    def __init__(self, condition: Node, body: Node, *, max_loops: int | None = 100, **options: Any) -> None:
        Flow.__init__(self, condition, body, max_loops=max_loops, **options)

    def _build_signature(self) -> Signature:
        return Signature(self._all_inputs())

    async def _run_nodes(self, state: State) -> None:
        await self._repeat(self.nodes[0], self.nodes[1], state, 0)


class DoWhile(_Loop):
    """`While`, but the body runs once before the condition is first asked."""

    def __init__(self, body: Node, condition: Node, *, max_loops: int | None = 100, **options: Any) -> None:
        Flow.__init__(self, body, condition, max_loops=max_loops, **options)

    def _build_signature(self) -> Signature:
        body, condition = (self._signatures[node] for node in self.nodes)
        unmet = tuple(each for each in condition.inputs if not each.met_by(body.outputs))
        return Signature(body.inputs + unmet, body.outputs)

    async def _run_nodes(self, state: State) -> None:
        await self._run_node(self.nodes[0], state)
        await self._repeat(self.nodes[1], self.nodes[0], state, 1)


class Parallel(_Control):
    """Runs its nodes at once, each on a copy of the contexts. Its result is the list of theirs, in their order."""

    def __init__(self, *nodes: Node, **options: Any) -> None:
        Flow.__init__(self, *nodes, **options)

    def _build_signature(self) -> Signature:
        inner = [self._signatures[node] for node in self.nodes]
        return Signature(self._all_inputs(), frozenset([list]).union(*(each.outputs for each in inner)))

    def _branches(self, state: State) -> list[tuple[Action, State]]:
        return [(node, state.branch()) for node in self.nodes]

    async def _run_nodes(self, state: State) -> None:
        branches = self._branches(state)
        changes = await all_of(self._branch(node, branch) for node, branch in branches)
        state.join([branch for _, branch in branches])
        for change in (change for some in changes for change in some):
            in_order(change)

    async def _branch(self, node: Action, state: State) -> list[Callable[[], None]]:
        changes: list[Callable[[], None]] = []
        token = _deferred.set(changes)
        try:
            await self._run_node(node, state)
        finally:
            _deferred.reset(token)
        return changes


class Each(Parallel):
    """Runs a `node` on every item of the last result, a list, at once. Its result is the list of theirs, in order."""

    def __init__(self, node: Node, **options: Any) -> None:
        Flow.__init__(self, node, **options)

    def _build_signature(self) -> Signature:
        # What the node needs may be the items, whose type is not known yet.
        return Signature(tuple(each for each in self._all_inputs() if each.met_by(())), frozenset([list]))

    def _branches(self, state: State) -> list[tuple[Action, State]]:
        if not isinstance(state.value, list | tuple):
            kind = type(state.value).__name__
            raise UsageError(f"{self.name} needs a list, but got a {kind}. Put a node before it that returns a list.")
        return [(self.nodes[0], state.branch_for(item)) for item in state.value]

    async def _run_nodes(self, state: State) -> None:
        await super()._run_nodes(state)
        state.value, state.has_result = state.values[list], True
