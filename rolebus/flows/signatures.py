"""What a node takes and gives, read from its signature, so that a flow can be checked when it is built."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rolebus.actions.inputs import Need
from rolebus.errors import UsageError
from rolebus.flows.context import comes_by_itself
from rolebus.schema import Message

# A class, or the name of one that is local to a function and cannot be looked up.
Kind = type | str


def name_of(kind: Kind) -> str:
    return kind if isinstance(kind, str) else kind.__name__


def fits(given: Kind, wanted: Kind) -> bool:
    if isinstance(given, type) and isinstance(wanted, type):
        return wanted in given.__mro__ or (inspect.isabstract(wanted) and issubclass(given, wanted))
    return name_of(wanted) in ([given] if isinstance(given, str) else [base.__name__ for base in given.__mro__])


def kinds_of(options: Iterable[Any]) -> tuple[Kind, ...]:
    plain = (typing.get_origin(option) or option for option in options)
    return tuple(kind for kind in plain if isinstance(kind, type | str) and kind not in (inspect.Parameter.empty, Any))


@dataclass(frozen=True, slots=True)
class Want:
    """A node's parameter. `source` is "result" for the last result as it is, and "kind" for the latest of a type."""

    node: str
    need: Need
    source: Literal["text", "message", "history", "result", "kind"]
    kinds: tuple[Kind, ...] = ()

    def met_by(self, given: Iterable[Kind]) -> bool:
        if self.source != "kind" or self.need.has_default or self.need.may_be_none:
            return True
        return any(map(comes_by_itself, self.kinds)) or any(fits(g, kind) for g in given for kind in self.kinds)

    def __str__(self) -> str:
        return f'{self.node} needs {" or ".join(map(name_of, self.kinds))} for its parameter "{self.need.name}"'


def want_of(node: str, need: Need, is_action: bool) -> Want:
    kinds = kinds_of(need.options)
    if need.kind == "text" or need.kind == "message":
        return Want(node, need, need.kind)
    if need.kind == "history":
        # An action gets what a role would give it.
        if any(Message in typing.get_args(option) for option in need.options) or (is_action and not kinds):
            return Want(node, need, "history")
        if is_action and need.options == (list,):
            return Want(node, need, "history")
        if not kinds:
            return Want(node, need, "result")
    if not kinds:
        raise UsageError(f'Nothing can supply the parameter "{need.name}" of {node}. Give it a type or a default.')
    return Want(node, need, "text") if kinds == (str,) else Want(node, need, "kind", kinds)


@dataclass(frozen=True, slots=True)
class Wiring:
    """`wants` must be met from outside. `gives` are the types that later nodes can count on."""

    wants: tuple[Want, ...] = ()
    gives: frozenset[Kind] = frozenset()

    def certain(self) -> frozenset[Kind]:
        """What is there once it has run."""
        return self.gives | {w.kinds[0] for w in self.wants if len(w.kinds) == 1 and not w.met_by(())}


def in_sequence(parts: Sequence[Wiring], given: Sequence[type], flow: str) -> Wiring:
    """The first part's parameters, and `given`, are the whole's. Every other must be supplied before it is needed."""
    wants = [Want(flow, Need(k.__name__, "payload", False, (k,)), "kind", (k,)) for k in given] + list(parts[0].wants)
    have = {*given, *parts[0].certain()}
    for part in parts[1:]:
        for want in part.wants:
            if not want.met_by(have):
                raise UsageError(
                    f"{want}, but nothing before it supplies one. Annotate an earlier node as returning it, "
                    "make it a Context with defaults, or take it from outside with Flow(..., given=[...])."
                )
        # Optional ones may still come from outside.
        wants += [want for want in part.wants if want.met_by(()) and want.source == "kind"]
        have |= part.gives
    return Wiring(tuple(wants), frozenset(have))
