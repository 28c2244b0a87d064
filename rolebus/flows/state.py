"""One run of a flow: what its nodes have returned, and its contexts."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rolebus.errors import UsageError
from rolebus.flows.context import Context, is_auto_created, merge
from rolebus.flows.signatures import NodeInput, TypeRef, fits
from rolebus.schema import Message, as_text
from rolebus.snapshot import snapshot


def content_of(value: Any) -> str:
    return value.content if isinstance(value, Message) else as_text(value)


@dataclass(slots=True)
class State:
    history: list[Message]
    # The last result that was not None. Until there is one, `value` and `text` are the flow's input.
    value: Any
    text: str
    has_result: bool = False
    # The latest value of each type, oldest first.
    values: dict[type, Any] = field(default_factory=dict)
    suspend_before: frozenset[str] = frozenset()

    @property
    def contexts(self) -> dict[type, Context]:
        return {kind: value for kind, value in self.values.items() if isinstance(value, Context)}

    def hold(self, value: Any) -> None:
        self.values.pop(type(value), None)
        self.values[type(value)] = value

    def take(self, node: str, result: Any) -> None:
        """Notes what a node returned. A context replaces the run's own, and is not a result."""
        payload = result.instruct_content if isinstance(result, Message) else None
        for value in (payload, result):
            if value is not None:
                self.hold(value)
        if result is not None and not isinstance(result, Context):
            self.value, self.text, self.has_result = result, content_of(result), True
            self.history.append(result if isinstance(result, Message) else Message(self.text, cause_by=node))

    def replace(self, node: str, result: Any) -> None:
        """Has later nodes see this in the place of the last result."""
        if self.history and self.history[-1].content == self.text:
            node = self.history.pop().cause_by or node
        self.take(node, result)

    def find(self, kinds: Sequence[TypeRef]) -> Any:
        for held, value in reversed(self.values.items()):
            if any(fits(held, kind) for kind in kinds):
                return value
        made: Any = next(filter(is_auto_created, kinds), None)
        return None if made is None else self.values.setdefault(made, made())

    def _supply(self, item: NodeInput) -> Any:
        match item.source:
            case "text":
                return self.text
            case "message":
                return self.history[-1] if self.history else Message(self.text)
            case "history":
                return list(self.history)
            case "result":
                return self.value
        return self.find(item.kinds)

    def arguments(self, inputs: Sequence[NodeInput]) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = [], {}
        for item in inputs:
            value = self._supply(item)
            if value is None and item.parameter.has_default:
                continue
            if value is None and not item.parameter.may_be_none:
                raise UsageError(f"{item}, but the flow was given none, and no node has returned one.")
            if item.parameter.positional:
                args.append(value)
            else:
                kwargs[item.parameter.name] = value
        return args, kwargs

    def for_condition(self) -> State:
        """For a flow that is a condition: it shares the contexts, and its results go nowhere."""
        return dataclasses.replace(self, history=list(self.history), values=dict(self.values), has_result=False)

    def branch(self) -> State:
        """A copy for a parallel branch, so that no branch sees how far another has come."""
        values = {kind: snapshot(v) if isinstance(v, Context) else v for kind, v in self.values.items()}
        return dataclasses.replace(self, history=list(self.history), values=values, has_result=False)

    def branch_for(self, item: Any) -> State:
        """A branch that has one item of the last result in the place of the whole."""
        branch = self.branch()
        branch.value, branch.text = item, content_of(item)
        branch.history[-1:] = [item if isinstance(item, Message) else Message(branch.text)]
        for value in (item.instruct_content if isinstance(item, Message) else None, item):
            if value is not None:
                branch.hold(value)
        return branch

    def join(self, branches: Sequence[State]) -> None:
        before, known = dict(self.values), len(self.history)
        for kind in dict.fromkeys(kind for branch in branches for kind in branch.contexts):
            copies = [branch.values[kind] for branch in branches if kind in branch.values]
            if kind in before or is_auto_created(kind):
                merge(self.values[kind] if kind in before else self.values.setdefault(kind, kind()), copies)
            else:
                self.hold(copies[-1])
        for branch in branches:
            # With a sender, so that a prompt tells the branches apart.
            for message in branch.history[known:]:
                self.history.append(message.model_copy(update={"sent_from": message.sent_from or message.cause_by}))
            for kind, value in branch.values.items():
                if not isinstance(value, Context) and value is not before.get(kind):
                    self.hold(value)
        self.hold(results := [branch.value if branch.has_result else None for branch in branches])
        if texts := [branch.text for branch in branches if branch.has_result]:
            self.value, self.text, self.has_result = results, "\n\n".join(texts), True
