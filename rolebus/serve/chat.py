"""What the routes under /v1 take and give: as much of OpenAI's chat API as a team can serve."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from rolebus.serve.responses import Refusal


class ChatPart(BaseModel):
    type: str
    text: str = ""


class ChatMessage(BaseModel):
    role: str
    content: str | list[ChatPart] | None = None

    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        if other := next((part.type for part in self.content if part.type != "text"), None):
            raise Refusal(400, "unsupported", f"A team takes only text, not {other[:50]}.")
        return "\n".join(part.text for part in self.content)


class ChatRequest(BaseModel):
    """Settings of generation, such as `temperature`, are accepted and have no effect: the team has its own."""

    model: str
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
    n: int | None = None
    tool_choice: Any = None
    response_format: dict[str, Any] | None = None

    def idea(self) -> str:
        """The last message. Any before it are quoted in front."""
        if self.n not in (None, 1) or self.tool_choice not in (None, "none", "auto"):
            raise Refusal(400, "unsupported", "A team gives one answer, and calls none of the client's tools.")
        if (self.response_format or {}).get("type", "text") != "text":
            raise Refusal(400, "unsupported", "A team's answer has the form that the team gives it.")
        *earlier, last = self.messages
        if last.role != "user" or not last.text().strip():
            raise Refusal(400, "no_idea", "The last message must be the user's, and have text.")
        before = [f"{turn.role.capitalize()}: {text}" for turn in earlier if (text := turn.text())]
        return "\n\n".join([*before, f"User: {last.text()}"]) if before else last.text()


class ChatUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[Literal["cached_tokens"], int]
    cost: float | None = Field(description="In US dollars, or null if a price is unknown.")


class ChatAnswer(BaseModel):
    role: Literal["assistant"]
    content: str


class ChatChoice(BaseModel):
    index: int
    message: ChatAnswer
    finish_reason: Literal["stop", "length"]


class ChatDelta(BaseModel):
    role: Literal["assistant"] | None = None
    content: str | None = None
    reasoning_content: str | None = Field(default=None, description="A message of one of the roles.")


class ChatChunkChoice(BaseModel):
    index: int
    delta: ChatDelta
    finish_reason: Literal["stop", "length"] | None


class _Head(BaseModel):
    id: str = Field(description="The run's id.")
    created: int
    model: str


class ChatCompletion(_Head):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: ChatUsage


class ChatChunk(_Head):
    """After the last comes `[DONE]`."""

    object: Literal["chat.completion.chunk"]
    choices: list[ChatChunkChoice]
    usage: ChatUsage | None = Field(default=None, description="In a last chunk of its own, with `include_usage`.")


class Model(BaseModel):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(BaseModel):
    object: Literal["list"]
    data: list[Model]
