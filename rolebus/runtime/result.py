"""What a run gives back."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_serializer
from pydantic_core import to_jsonable_python

from rolebus.events import (
    StepFinished,
    Thought,
    ToolCalled,
    ToolReturned,
)
from rolebus.schema import Message, Question, StopReason, Usage, as_text


class Result(BaseModel):
    """A run so far. The manual's page on teams describes each field.

    `output` is what `finish` or `fail` gave, else the text of the last message. Unless the `stop_reason` is
    `completed`, `error` says why the run stopped, and `pending` names the roles that still have news.
    `from_ledger` says that the run had completed before, so that nothing ran this time.
    """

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
    from_ledger: bool = False

    def _repr_html_(self) -> str:
        from rolebus.runtime.display import as_html

        return as_html(self)

    def trace_text(
        self, thought: str | None = "Thought: ", action: str = "Action: ", observation: str = "Observation: "
    ) -> str:
        """The `trace` as lines, with a prefix for each thought, call and result. `thought=None` hides thoughts."""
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
        """Whether the run has `completed`."""
        return self.stop_reason is StopReason.COMPLETED

    @field_serializer("output", "state", "steps", when_used="json")
    def _any(self, value: Any) -> Any:
        return to_jsonable_python(value, fallback=lambda other: f"<{type(other).__name__}>", bytes_mode="base64")
