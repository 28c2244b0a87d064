"""Reads a typed value out of a model's reply."""

from __future__ import annotations

import json
from typing import Any, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, ValidationError
from pydantic.fields import FieldInfo

from rolebus.llm.lenient import bracketed, loads
from rolebus.llm.thoughts import without_thoughts as without_thoughts
from rolebus.text import shorten

M = TypeVar("M", bound=BaseModel)


def problems(error: ValidationError) -> str:
    found = (f"{'.'.join(map(str, item['loc'])) or 'the object'}: {item['msg']}" for item in error.errors()[:5])
    return shorten("; ".join(found), 800)


def _keys(name: str, field: FieldInfo) -> list[str]:
    """The keys that a reply may give a field under; first the one that its schema shows."""
    alias = field.validation_alias or field.alias or name
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [str(choice.path[0]) if isinstance(choice, AliasPath) else choice for choice in choices]


def parse(text: str, output: type[M]) -> M:
    """The one value that the reply gives. Raises ValueError with a reason that the model can act on."""
    names = {_keys(name, field)[0] for name, field in output.model_fields.items()}
    known = {key for name, field in output.model_fields.items() for key in _keys(name, field)}
    known |= output.model_fields.keys() if output.model_config.get("validate_by_name") else set()
    is_root = output.__pydantic_root_model__
    # Each with the length of its text, since the longest is likeliest to be what was meant.
    valid: list[tuple[int, M]] = []
    complaints = [(0, "it holds no complete JSON object")]
    objects: list[Any] = []
    for candidate in bracketed(without_thoughts(text, for_value=True)):
        try:
            written = loads(candidate)
        except ValueError as error:
            # What came before a broken answer was an example or a draft.
            if ":" in candidate and (is_root or any(key in candidate for key in known)):
                valid, objects = [], []
            complaints.append((len(candidate), str(error)))
            continue
        value = dict.fromkeys(names, written) if isinstance(written, list) and len(names) == 1 else written
        # An echo of the schema, or some other object, would pass as a model whose fields all have defaults.
        if not is_root and (not isinstance(value, dict) or (value and not known & set(value))):
            complaints.append((len(candidate), f"the object needs the keys {', '.join(sorted(names))}"))
            continue
        try:
            valid.append((len(candidate), output.model_validate_json(json.dumps(written if is_root else value))))
            objects += [written] if written and isinstance(written, dict) else []
        except ValidationError as error:
            complaints.append((len(candidate), problems(error)))
    if any(other != objects[0] for other in objects[1:]):
        raise ValueError("it holds several different JSON objects, and only one is wanted")
    if not valid:
        raise ValueError(max(complaints)[1])
    return max(valid, key=lambda found: found[0])[1]


def outline(schema: dict[str, Any]) -> str:
    """The schema without its titles, which cost tokens and say nothing."""

    def lean(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: lean(value) for key, value in node.items() if key != "title" or not isinstance(value, str)}
        return [lean(item) for item in node] if isinstance(node, list) else node

    return json.dumps(lean(schema), ensure_ascii=False, separators=(",", ":"))
