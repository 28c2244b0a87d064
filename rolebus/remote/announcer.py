"""For other programs: a run's messages and status go out through the transport, and their posts come in."""

import asyncio
import json
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_jsonable_python

from rolebus.environment.environment import Environment
from rolebus.errors import UsageError
from rolebus.events import MessagePublished, RunResumed, RunStarted, RunStopped
from rolebus.ledger.codec import encode
from rolebus.llm.output import problems
from rolebus.remote.transport import Connection, Envelope
from rolebus.schema import Message

# Posts that no round has taken up yet.
MAX_BACKLOG = 10_000


class _Post(BaseModel, strict=True, extra="forbid"):
    content: str
    id: str | None = Field(default=None, min_length=1, max_length=200)
    send_to: str | list[str] = []
    cause_by: str = ""
    instruct_content: dict[str, Any] | None = None


class Announcer:
    """A hook. Nothing is announced before it is in the ledger."""

    connection: Connection

    def __init__(self, env: Environment, listening: bool) -> None:
        self._env, self._listening = env, listening
        self._due: list[tuple[str, Envelope]] = []
        self._early: list[Envelope] = []
        self._backlog = 0
        self.began = False

    def _announce(self, topic: str, notice: Envelope) -> None:
        if not self._due:
            asyncio.get_running_loop().call_soon(self._flush)
        self._due.append((topic, notice))

    def _flush(self) -> None:
        run, due, self._due = self._env.run_driver.current_run, self._due, []
        if run is not None and due:
            if run.state.stopped is None:
                run.log.commit()
            for topic, notice in due:
                if run.budget.failure is None or topic == "status":
                    self.connection.announce(topic, {"run_id": run.context.run_id, **notice})

    def close(self) -> None:
        self._listening = False
        self._flush()

    def on_run_started(self, event: RunStarted | RunResumed) -> None:
        self.began = True
        self._announce("status", {"status": "running", "round": event.round, "listening": self._listening})
        early, self._early = self._early, []
        for post in early:
            asyncio.get_running_loop().call_soon(self.take_post, post)

    on_run_resumed = on_run_started

    def on_round_started(self, event: object) -> None:
        self._backlog = 0

    def on_message_published(self, event: MessagePublished) -> None:
        message = event.message
        notice = {name: getattr(message, name) for name in ("id", "sent_from", "cause_by", "role", "content")}
        payload = to_jsonable_python(message.instruct_content, serialize_unknown=True, bytes_mode="base64")
        if payload is not None:
            # Other languages' parsers refuse NaN and Infinity.
            payload = json.loads(json.dumps(payload), parse_constant=lambda _: None)
        self._announce("messages", notice | {"send_to": sorted(message.send_to), "instruct_content": payload})

    def on_run_stopped(self, event: RunStopped) -> None:
        self._announce("status", {"status": str(event.stop_reason), "round": event.round, "error": event.error})

    def take_post(self, given: Envelope) -> None:
        if not self.began:
            self._early += [given] * (len(self._early) < MAX_BACKLOG)
            return
        try:
            post, run = _Post.model_validate(given), self._env.run_under_way()
            if not self._listening or run is None or run.state.stopped or run.state.ending:
                raise UsageError("The team is not listening.")
            if post.id is None or post.id not in run.state.post_ids:
                if self._backlog >= MAX_BACKLOG:
                    raise UsageError(f"{MAX_BACKLOG:,} posts are waiting for the next round.")
                message = Message(**post.model_dump(exclude={"id"}))
                encode(post.instruct_content)
                self._env.message_router.check(message, "")
                run.post(message, post.id)
                self._backlog += run.state.round_open
        except (UsageError, ValidationError) as error:
            self.connection.log_dropped("a post", problems(error) if isinstance(error, ValidationError) else error)
        else:
            if post.id is not None:
                self._announce("posted", {"id": post.id})
