"""Reads a typed value out of a model's reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, ValidationError
from pydantic.fields import FieldInfo

from rolebus.text import shorten

M = TypeVar("M", bound=BaseModel)

MAX_DEPTH = 100
_MAX_CANDIDATES = 50
_MAX_REPAIRED = 100_000
_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)


def without_thoughts(text: str) -> str:
    """A reply without the reasoning that leads it. Some templates open the tag themselves, so only its end shows."""
    if text.lstrip().startswith("<think>"):
        return text.partition("</think>")[2].lstrip("\r\n")
    end = re.search(r"^</think>[ \t]*\r?$", text, re.MULTILINE)
    if end and "```" not in text[: end.start()][:3] and text.count("```", 0, end.start()) % 2 == 0:
        return text[end.end() :].lstrip("\r\n") if "<think>" not in text[: end.start()] else text
    return text


def _bracketed(text: str) -> Iterator[str]:
    """Each outermost {...} or [...]. One that never closes runs to the end."""
    position = 0
    opening = re.compile(r"[\[{]")
    for _ in range(_MAX_CANDIDATES):
        if not (start := opening.search(text, position)):
            return
        depth, position = 0, start.end()
        for token in _TOKENS.finditer(text, start.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth > MAX_DEPTH:
                raise ValueError(f"the JSON is nested more than {MAX_DEPTH} deep")
            if depth == 0:
                position = token.end()
                yield text[start.start() : position]
                break


def _values(text: str) -> Iterator[Any]:
    """What the reply may have meant, likeliest first. What never closes is not repaired: part of it is missing."""
    broken = []
    for candidate in sorted(_bracketed(text), key=len, reverse=True):
        try:
            yield json.loads(candidate, strict=False)
        except ValueError:
            broken.append(candidate)
    for candidate in broken:
        if len(candidate) <= _MAX_REPAIRED:
            from json_repair import loads

            try:
                value = loads(candidate)
            except (ValueError, RecursionError):
                continue
            if value:
                yield value


def problems(error: ValidationError) -> str:
    found = (f"{'.'.join(map(str, item['loc'])) or 'the object'}: {item['msg']}" for item in error.errors()[:5])
    return shorten("; ".join(found), 800)


def _keys(name: str, field: FieldInfo) -> list[str]:
    """The keys that a reply may give a field under; first the one that its schema shows."""
    alias = field.validation_alias or field.alias or name
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [str(choice.path[0]) if isinstance(choice, AliasPath) else choice for choice in choices]


def parse(text: str, output: type[M]) -> M:
    """Raises ValueError with a reason that the model can act on."""
    text = without_thoughts(text).strip()
    names = {_keys(name, field)[0] for name, field in output.model_fields.items()}
    known = {key for name, field in output.model_fields.items() for key in _keys(name, field)}
    known |= output.model_fields.keys() if output.model_config.get("validate_by_name") else set()
    complaint = None
    for value in _values(text):
        if isinstance(value, list) and len(names) == 1 and not output.__pydantic_root_model__:
            value = dict.fromkeys(names, value)
        # An echo of the schema, or some other object, would pass as a model whose fields all have defaults.
        if not output.__pydantic_root_model__ and (not isinstance(value, dict) or (value and not known & set(value))):
            complaint = complaint or f"the object needs the keys {', '.join(sorted(names))}"
            continue
        try:
            return output.model_validate_json(json.dumps(value))
        except ValidationError as error:
            complaint = complaint or problems(error)
    raise ValueError(complaint or "it holds no complete JSON object")


def outline(schema: dict[str, Any]) -> str:
    """The schema without its titles, which cost tokens and say nothing."""

    def lean(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: lean(value) for key, value in node.items() if key != "title" or not isinstance(value, str)}
        return [lean(item) for item in node] if isinstance(node, list) else node

    return json.dumps(lean(schema), ensure_ascii=False, separators=(",", ":"))
