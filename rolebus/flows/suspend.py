"""Pauses a flow as a question to a person, whose answer can edit the contexts."""

from __future__ import annotations

import json
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from rolebus.flows.state import State
from rolebus.llm.output import problems
from rolebus.runtime.people import ask_about
from rolebus.schema import Message, as_text
from rolebus.text import listing, suggestion

_GO_ON = ("", "go", "y", "yes")
_INPUT = "input"


def _shown(state: State) -> dict[str, Any]:
    plain = {}
    for kind, context in state.contexts.items():
        plain[kind.__name__] = to_jsonable_python(context, fallback=lambda value: f"<{type(value).__name__}>")
        for name, value in context.__dict__.items():
            if isinstance(value, set | frozenset) and name in plain[kind.__name__]:
                plain[kind.__name__][name].sort(key=repr)
    return {_INPUT: state.text, **plain}


def _like(old: Any, edit: Any) -> Any:
    """The edit, as a value of the input's type. For a model, it needs only the fields that change."""
    if isinstance(old, Message) and old.instruct_content is None:
        return old.model_copy(update={"content": as_text(edit)})
    if isinstance(old, Message):
        return _like(old.instruct_content, edit)
    if isinstance(old, str):
        return as_text(edit)
    try:
        data = json.loads(edit) if isinstance(edit, str) else edit
        whole = dict(old) | data if isinstance(old, BaseModel) and isinstance(data, dict) else data
        return TypeAdapter(type(old)).validate_python(whole)
    except (ValueError, TypeError) as error:
        detail = problems(error) if isinstance(error, ValidationError) else "give it as JSON"
        raise ValueError(f"the input is a {type(old).__name__}: {detail}") from None


def _edit(state: State, node: str, answer: str) -> None:
    """Applies all of the edits, or raises ValueError and applies none."""
    try:
        edits = json.loads(answer)
    except (ValueError, RecursionError):
        edits = None
    if not isinstance(edits, dict):
        raise ValueError('it is neither "go" nor a JSON object')
    text = edits.pop(_INPUT, None)
    contexts = {kind.__name__: context.model_copy() for kind, context in state.contexts.items()}
    for name, fields in edits.items():
        if name not in contexts or not isinstance(fields, dict):
            names = listing(contexts) or "none"
            raise ValueError(f'"{name}" is not a context with its fields. The contexts are: {names}')
        for field, value in fields.items():
            if field not in (known := type(contexts[name]).model_fields):
                raise ValueError(f'{name} has no field "{field}".{suggestion(field, known)}'.rstrip("."))
            try:
                contexts[name].__pydantic_validator__.validate_assignment(contexts[name], field, value)
            except ValidationError as error:
                raise ValueError(problems(error)) from None
    if text is not None and text != state.text:
        state.replace(node, _like(state.value, text))
    for kind, context in state.contexts.items():
        context.__dict__.update(contexts[kind.__name__].__dict__)


async def suspend(state: State, node: str) -> None:
    shown, fault = _shown(state), ""
    question = (
        f"The flow is suspended before {node}:\n{json.dumps(shown, ensure_ascii=False, indent=1)}\n"
        'Answer "go", or with JSON of this shape that holds only what is to change.'
    )
    data = {"before": node, "state": shown}
    while (answer := (await ask_about(fault + question, data)).strip()).lower() not in _GO_ON:
        try:
            return _edit(state, node, answer)
        except ValueError as error:
            fault = f"That answer cannot be used: {error}.\n"
