"""The entries of event streams in the OpenAPI description, which FastAPI cannot derive from a route."""

import functools
import operator
import typing
from typing import Annotated, Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, Field, RootModel, create_model
from pydantic.json_schema import models_json_schema

from rolebus.events import Event, RunStarted, StepFinished
from rolebus.serve.chat import ChatChunk
from rolebus.serve.page.views import SHOWN
from rolebus.serve.schemas import Origin, Outcome, Role, Verdict

_PLACE = "#/components/schemas/{model}"
# What `event_view` adds to an event's own fields.
_ADDED: dict[type[Event], dict[str, Any]] = {
    RunStarted: {"roles": list[Role], "forked_from": Origin | None},
    StepFinished: {"outcome": Outcome, "verdict": Verdict | None},
}


def stream_of(name: str) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`. The schema is that of one entry's data; an error ends a stream."""
    entry = {"oneOf": [{"$ref": _PLACE.format(model=model)} for model in (name, "Error")]}
    return {200: {"content": {"text/event-stream": {"schema": entry}}}}


def _model(kind: type[Event]) -> type[BaseModel]:
    hints = typing.get_type_hints(kind)
    shown = {"type": Literal[kind.__name__]} | {name: hints[name] for name in SHOWN[kind]} | _ADDED.get(kind, {})
    fields: dict[str, Any] = {name: (hint, ...) for name, hint in shown.items()}
    return create_model(kind.__name__, **fields)


@functools.cache
def _streamed() -> dict[str, Any]:
    any_event: Any = Annotated[functools.reduce(operator.or_, map(_model, SHOWN)), Field(discriminator="type")]
    models: list[type[BaseModel]] = [create_model("Event", __base__=RootModel[any_event]), ChatChunk]
    _, found = models_json_schema([(model, "validation") for model in models], ref_template=_PLACE)
    return dict(found["$defs"])


class Described(FastAPI):
    def openapi(self) -> dict[str, Any]:
        description = super().openapi()
        description["components"]["schemas"] = _streamed() | description["components"]["schemas"]
        return description
