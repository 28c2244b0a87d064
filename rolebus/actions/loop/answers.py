"""How a tool loop's answer is given and read, if it is to have a type."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
from typing import Any

from pydantic import BaseModel, PydanticUserError, create_model

from rolebus.errors import UsageError
from rolebus.llm.asking import schema_of
from rolebus.llm.output import outline, parse
from rolebus.tools.tool import Tool


class Exit(str):
    """An answer that ends the loop as it is, with no review and no type."""


@functools.lru_cache(maxsize=256)
def model_for(output_type: Any) -> type[BaseModel]:
    """A tool's arguments are an object, so any other type gets the one field `answer`."""
    if isinstance(output_type, type) and issubclass(output_type, BaseModel) and not output_type.__pydantic_root_model__:
        return output_type
    try:
        return create_model("Answer", answer=(output_type, ...))
    except (PydanticUserError, TypeError, NameError):
        raise UsageError(f"output_type is a pydantic model or a type like list[str]; got {output_type!r}.") from None


def read_answer(text: str, output_type: Any) -> Any:
    """Raises ValueError with what the model has to correct."""
    if (model := model_for(output_type)) is output_type:
        return parse(text, model)
    try:
        return vars(parse(text, model))["answer"]
    except ValueError as error:
        # The value itself, without the object around it; or bare words, as for a Literal or a date.
        for value in (text, json.dumps(text.strip())):
            with contextlib.suppress(ValueError):
                return vars(model.model_validate_json(f'{{"answer": {value}}}'))["answer"]
        raise error from None


def typed_tool(plain: Tool, output_type: Any) -> Tool:
    """The final answer's tool, with the type's fields as its parameters."""

    def check(arguments: dict[str, Any]) -> dict[str, Any]:
        read_answer(text := json.dumps(arguments, ensure_ascii=False), output_type)
        return {"answer": text}

    parameters = json.loads(outline(schema_of(model_for(output_type))))
    return dataclasses.replace(plain, parameters=parameters, check_arguments=check)
