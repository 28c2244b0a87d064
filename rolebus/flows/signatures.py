"""What a node takes and gives, read from its signature, so that a flow can be checked when it is built."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rolebus.actions.inputs import RunParameter
from rolebus.errors import UsageError
from rolebus.flows.context import is_auto_created
from rolebus.schema import Message

# A class, or the name of one that is local to a function and cannot be looked up.
TypeRef = type | str


def _type_name(kind: TypeRef) -> str:
    return kind if isinstance(kind, str) else kind.__name__


def fits(given: TypeRef, wanted: TypeRef) -> bool:
    if isinstance(given, type) and isinstance(wanted, type):
        return wanted in given.__mro__ or (inspect.isabstract(wanted) and issubclass(given, wanted))
    return _type_name(wanted) in ([given] if isinstance(given, str) else [base.__name__ for base in given.__mro__])


def kinds_of(options: Iterable[Any]) -> tuple[TypeRef, ...]:
    plain = (typing.get_origin(option) or option for option in options)
    return tuple(kind for kind in plain if isinstance(kind, type | str) and kind not in (inspect.Parameter.empty, Any))


@dataclass(frozen=True, slots=True)
class NodeInput:
    """A node's parameter. `source` is "result" for the last result as it is, and "kind" for the latest of a type."""

    node: str
    parameter: RunParameter
    source: Literal["text", "message", "history", "result", "kind"]
    kinds: tuple[TypeRef, ...] = ()

    def met_by(self, given: Iterable[TypeRef]) -> bool:
        if self.source != "kind" or self.parameter.has_default or self.parameter.may_be_none:
            return True
        return any(map(is_auto_created, self.kinds)) or any(fits(g, kind) for g in given for kind in self.kinds)

    def __str__(self) -> str:
        types = " or ".join(map(_type_name, self.kinds))
        return f'{self.node} needs {types} for its parameter "{self.parameter.name}"'


def input_of(node: str, parameter: RunParameter, is_action: bool) -> NodeInput:
    kinds = kinds_of(parameter.options)
    if parameter.kind == "text" or parameter.kind == "message":
        return NodeInput(node, parameter, parameter.kind)
    if parameter.kind == "history":
        # An action gets what a role would give it.
        if any(Message in typing.get_args(option) for option in parameter.options) or (is_action and not kinds):
            return NodeInput(node, parameter, "history")
        if is_action and parameter.options == (list,):
            return NodeInput(node, parameter, "history")
        if not kinds:
            return NodeInput(node, parameter, "result")
    if not kinds:
        raise UsageError(f'Nothing can supply the parameter "{parameter.name}" of {node}. Give it a type or a default.')
    return NodeInput(node, parameter, "text") if kinds == (str,) else NodeInput(node, parameter, "kind", kinds)


@dataclass(frozen=True, slots=True)
class Signature:
    """`inputs` must be met from outside. `outputs` are the types that later nodes can count on."""

    inputs: tuple[NodeInput, ...] = ()
    outputs: frozenset[TypeRef] = frozenset()

    def guaranteed(self) -> frozenset[TypeRef]:
        """What is there once it has run."""
        return self.outputs | {item.kinds[0] for item in self.inputs if len(item.kinds) == 1 and not item.met_by(())}


def in_sequence(nodes: Sequence[Signature], given: Sequence[type], flow: str) -> Signature:
    """The first node's parameters, and `given`, are the flow's. Every other must be supplied before it is needed."""
    inputs = [NodeInput(flow, RunParameter(k.__name__, "payload", False, (k,)), "kind", (k,)) for k in given]
    inputs += nodes[0].inputs
    have = {*given, *nodes[0].guaranteed()}
    for node in nodes[1:]:
        for item in node.inputs:
            if not item.met_by(have):
                raise UsageError(
                    f"{item}, but nothing before it supplies one. Annotate an earlier node as returning it, "
                    "make it a Context with defaults, or take it from outside with Flow(..., given=[...])."
                )
        # Optional ones may still come from outside.
        inputs += [item for item in node.inputs if item.met_by(()) and item.source == "kind"]
        have |= node.outputs
    return Signature(tuple(inputs), frozenset(have))
