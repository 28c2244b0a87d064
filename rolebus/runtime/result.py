"""What a run gives back."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_serializer
from pydantic_core import to_jsonable_python

from rolebus.events import StepFinished
from rolebus.schema import Message, Question, StopReason, Usage


class Result(BaseModel):
    """A run so far. Unless it `completed`, `error` says why it stopped and `pending` names the roles with news."""

    model_config = ConfigDict(defer_build=True)

    run_id: str
    stop_reason: StopReason
    output: Any
    error: str | None
    pending: list[str]
    messages: list[Message] = Field(repr=False)
    rounds: int
    iterations: int
    steps: list[StepFinished] = Field(repr=False)
    state: Any = Field(repr=False)
    usage: Usage
    questions: list[Question]
    duration_seconds: float
    workspace: Path | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success(self) -> bool:
        return self.stop_reason is StopReason.COMPLETED

    @field_serializer("output", "state", "steps", when_used="json")
    def _any(self, value: Any) -> Any:
        return to_jsonable_python(value, fallback=lambda other: f"<{type(other).__name__}>", bytes_mode="base64")
