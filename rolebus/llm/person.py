"""A person in the place of a model. Typed answers are asked for field by field, so nobody has to type JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

from rolebus.llm.window import Prompt
from rolebus.runtime.people import ask_user

T = TypeVar("T")

_ROOM = 100_000


async def ask_person(prompt: Prompt, read: Callable[[str], T], schema: dict[str, Any] | None) -> T:
    question = str(prompt(_ROOM)[-1]["content"])
    while True:
        answer = await ask_user(question) if schema is None else json.dumps(await _fill(schema, schema, question))
        try:
            if not answer.strip():
                raise ValueError("it is empty")
            return read(answer)
        except ValueError as error:
            question = f"That answer cannot be used: {error}. Please answer again."


def _resolved(node: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    return {**root["$defs"][node["$ref"].rpartition("/")[2]], **node} if "$ref" in node else node


async def _fill(node: dict[str, Any], root: dict[str, Any], question: str) -> Any:
    node = _resolved(node, root)
    if "properties" in node:
        values = {}
        for name, field in node["properties"].items():
            label = f"{name} ({field['description']})" if "description" in field else name
            optional = name not in node.get("required", ())
            note = f" [leave empty for {json.dumps(field.get('default'))}]" if optional and "default" in field else ""
            value = await _fill(field, root, f"{question}\n\n{label}{note}".strip())
            question = ""
            if not optional or value not in ("", []):
                values[name] = value
        return values
    item = _resolved(node.get("items", {}), root)
    if "properties" in item:
        count = (await ask_user(f"{question}: how many?")).strip()
        return [await _fill(item, root, f"Number {n + 1}") for n in range(int(count) if count.isdecimal() else 0)]
    choices = node.get("enum") or item.get("enum")
    question += f", from: {', '.join(map(str, choices))}" if choices else ""
    if node.get("type") == "array":
        parts = (await ask_user(f"{question}, separated by semicolons")).split(";")
        return [_value(part, item) for part in parts if part.strip()]
    return _value(await ask_user(question), node)


def _value(text: str, node: dict[str, Any]) -> Any:
    try:
        return text.strip() if node.get("type") == "string" else json.loads(text)
    except ValueError:
        return text.strip()
