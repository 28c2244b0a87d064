"""What the routes under /api take and give, for checking and for the OpenAPI description."""

import base64
from typing import Annotated, Any, Generic, Literal, TypeVar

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


class RunLimits(_Body):
    """Each is at most the server's own. The run keeps it until it is given anew."""

    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    max_tokens: int | None = Field(default=None, ge=0)
    max_steps: int | None = Field(default=None, ge=0)
    max_iterations: int | None = Field(default=None, ge=0)
    timeout_seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class NewRun(_Body):
    target: str
    idea: str = ""
    run_id: str | None = Field(default=None, description="A known id with the same idea starts nothing new.")
    attachments: list[Upload] = []
    humans: list[Annotated[str, Field(min_length=1, max_length=100)]] = Field(
        default=[], max_length=20, description="The roles that a person plays."
    )
    limits: RunLimits = RunLimits()


class Resumption(_Body):
    answers: dict[str, str] | None = Field(default=None, description='By question id. "yes" approves a tool call.')
    follow_up: str | None = None
    attachments: list[Upload] = Field(default=[], description="They come with the follow-up.")
    ask_again: bool = False
    limits: RunLimits = RunLimits()
    last_event_id: int | None = Field(default=None, description="It is refused unless this is still the run's last.")


class Guidance(_Body):
    text: str = Field(min_length=1)
    role: str = ""


class Fork(_Body):
    round: int = Field(ge=0)
    edits: dict[str, str] = Field(default={}, description="New text for messages of that round, by id.")
    run_id: str | None = Field(default=None, description="A known id of such a fork starts nothing new.")


class Editable(BaseModel):
    id: str
    sent_from: str
    text: str
    is_json: bool = Field(description="Whether the text is the message's payload.")


class ForkPoint(BaseModel):
    goes_on: bool = Field(description="Whether any role would act in a fork from here.")
    messages: list[Editable] = Field(description="Those that a role would read.")


class Started(BaseModel):
    run_id: str


class Target(BaseModel):
    name: str
    roles: list[str]
    humans: list[str] = Field(description="The roles that a person plays in every run.")
    open_seats: bool = Field(description="Whether a person can join under a new name.")
    limits: dict[str, float] = Field(description="The server's own.")


class Origin(BaseModel):
    run_id: str
    round: int


class Listed(BaseModel):
    run_id: str
    status: str = Field(description="The stop reason; or running, queued, interrupted or unreadable.")
    idea: str
    started: float | None = Field(description="In seconds since the epoch, like every time.")
    target: str | None = Field(description="What this server would go on with it as, if anything.")
    rounds: int | None
    forked_from: Origin | None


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
    whole_usage: Usage | None = Field(description="For a fork, with the rounds that it shares with its original.")
    duration_seconds: float
    limits: dict[str, float | None]
    ledger: str
    session: str | None
    is_here: bool = Field(description="Whether this server is running it.")
    messages: list[Message] | None = None


class Verdict(BaseModel):
    """How the code or the tests of a sandbox step have fared."""

    ok: bool
    summary: str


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
