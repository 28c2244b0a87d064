"""What a run gives back."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_serializer
from pydantic_core import to_jsonable_python

from rolebus.events import (
    ArtifactSaved,
    Event,
    IterationStarted,
    Notice,
    StepFinished,
    Thought,
    ToolCalled,
    ToolReturned,
)
from rolebus.schema import Message, Question, StopReason, Usage, as_text


def from_notes(noted: list[Event]) -> dict[str, Any]:
    return {
        "iterations": sum(type(event) is IterationStarted for event in noted),
        "trace": [event for event in noted if type(event) in (Thought, ToolCalled, ToolReturned)],
        "artifacts": {event.name: event.content for event in noted if type(event) is ArtifactSaved},
        "warnings": list(dict.fromkeys(event.text for event in noted if type(event) is Notice)),
    }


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
    trace: list[Thought | ToolCalled | ToolReturned] = Field(repr=False)
    artifacts: dict[str, str] = Field(repr=False)
    warnings: list[str]

    def trace_text(
        self, thought: str | None = "Thought: ", action: str = "Action: ", observation: str = "Observation: "
    ) -> str:
        """The trace with these prefixes. With `thought=None`, thoughts are left out."""
        lines = []
        for entry in self.trace:
            if isinstance(entry, ToolCalled):
                lines.append(f"{action}{entry.name} {as_text(entry.arguments)}")
            elif isinstance(entry, ToolReturned):
                lines.append(observation + entry.text)
            elif thought is not None:
                lines.append(thought + entry.text)
        return "\n".join(lines)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success(self) -> bool:
        return self.stop_reason is StopReason.COMPLETED

    @field_serializer("output", "state", "steps", when_used="json")
    def _any(self, value: Any) -> Any:
        return to_jsonable_python(value, fallback=lambda other: f"<{type(other).__name__}>", bytes_mode="base64")
