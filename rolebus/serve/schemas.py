"""What the routes under /api take and give, for checking and for the OpenAPI description."""

import base64
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from rolebus.errors import UsageError
from rolebus.files.attachments import Attachment
from rolebus.schema import Message, Question, StopReason, Usage

T = TypeVar("T")
Outcome = Literal["ok", "failed", "stopped"]


class Page(BaseModel, Generic[T]):
    data: list[T]

    @classmethod
    def model_parametrized_name(cls, params: tuple[Any, ...]) -> str:
        return f"{params[0].__name__}Page"


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Cause(BaseModel):
    message: str
    type: str
    code: str


class Error(BaseModel):
    error: Cause


class Upload(_Body):
    name: str = Field(description="A file's name, without a folder.")
    data: str = Field(description="Its bytes, in base64.")

    def attachment(self) -> Attachment:
        try:
            # The `base64` command wraps its lines.
            return Attachment(self.name, base64.b64decode("".join(self.data.split()), validate=True))
        except ValueError as error:
            raise UsageError(f"The data of the attachment {self.name[:80]!r} is not base64: {error}.") from None


class NewRun(_Body):
    target: str
    idea: str = ""
    run_id: str | None = Field(default=None, description="A known id with the same idea starts nothing new.")
    attachments: list[Upload] = []


class Resumption(_Body):
    answers: dict[str, str] | None = Field(default=None, description='By question id. "yes" approves a tool call.')
    follow_up: str | None = None
    attachments: list[Upload] = Field(default=[], description="They come with the follow-up.")
    ask_again: bool = False


class Guidance(_Body):
    text: str = Field(min_length=1)
    role: str = ""


class Fork(_Body):
    round: int = Field(ge=0)
    edits: dict[str, str] = Field(default={}, description="New text for messages of that round, by id.")
    run_id: str | None = None


class Started(BaseModel):
    run_id: str


class Target(BaseModel):
    name: str
    roles: list[str]


class Listed(BaseModel):
    run_id: str
    status: str = Field(description="The stop reason; or running, queued, interrupted or unreadable.")
    idea: str
    started: float | None = Field(description="In seconds since the epoch, like every time.")
    target: str | None = Field(description="What this server would go on with it as, if anything.")
    rounds: int | None


class Origin(BaseModel):
    run_id: str
    round: int


class Role(BaseModel):
    name: str
    actions: list[str]
    watch: list[str]


class Run(Listed):
    last_event_id: int
    stop_reason: StopReason | None
    success: bool
    output: Any
    error: str | None
    pending: list[str]
    never_woke: list[str]
    questions: list[Question]
    usage: Usage
    duration_seconds: float
    forked_from: Origin | None
    messages: list[Message] | None = None


class Step(BaseModel):
    step: int
    parent: int | None
    round: int
    role: str
    kind: str
    name: str
    time: float
    request: Any
    value: Any
    outcome: Outcome | None
    error: str | None
    usage: Usage | None
    duration_seconds: float | None


class File(BaseModel):
    name: str
    size: int
