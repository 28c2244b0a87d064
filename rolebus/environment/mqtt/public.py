"""The topics for other programs: a run's messages and status go out, and posts come in."""

from __future__ import annotations

import asyncio
import json
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from rolebus.environment.mqtt.packets import Post
from rolebus.environment.mqtt.station import Station
from rolebus.errors import UsageError
from rolebus.events import MessagePublished, RunResumed, RunStarted, RunStopped
from rolebus.ledger.codec import encode
from rolebus.schema import Message

if TYPE_CHECKING:
    from rolebus.environment.host import Host

# Posts that no round has taken up yet.
MAX_BACKLOG = 10_000


class Public:
    """A hook. Nothing is announced before it is in the ledger."""

    def __init__(self, host: Host, station: Station, listening: bool) -> None:
        self._host, self._station, self._listening = host, station, listening
        self._due: list[tuple[str, dict[str, Any]]] = []
        self._early: list[Post] = []
        self._backlog = 0
        self.began = False

    def _announce(self, level: str, notice: dict[str, Any]) -> None:
        if not self._due:
            asyncio.get_running_loop().call_soon(self._flush)
        self._due.append((level, notice))

    def _flush(self) -> None:
        run, due, self._due = self._host.run, self._due, []
        if run is not None and due:
            if run.stopped is None:
                run.gate.commit()
            for level, notice in due:
                if run.gate.failure is None or level == "status":
                    self._station.announce(level, {"run_id": run.gate.run_id, **notice})

    def close(self) -> None:
        self._listening = False
        self._flush()

    def on_run_started(self, event: RunStarted | RunResumed) -> None:
        self.began = True
        self._announce("status", {"status": "running", "round": event.round, "listening": self._listening})
        early, self._early = self._early, []
        for post in early:
            asyncio.get_running_loop().call_soon(self.take, post)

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

    def take(self, post: Post) -> None:
        run = self._host.run
        if self._listening and not self.began and len(self._early) < MAX_BACKLOG:
            self._early.append(post)
            return
        try:
            if not self._listening or run is None or not self.began or run.stopped or run.bus.ending:
                raise UsageError("The team is not listening.")
            if post.id not in run.post_ids:
                if self._backlog >= MAX_BACKLOG:
                    raise UsageError(f"{MAX_BACKLOG:,} posts are waiting for the next round.")
                message = Message(**post.model_dump(exclude={"id"}))
                encode(post.instruct_content)
                self._host.routes.check(message, "")
                run.post(message, post.id)
                self._backlog += bool(run.bus.open)
        except UsageError as error:
            self._station.drop("a post", error)
        else:
            if post.id is not None:
                self._announce("posted", {"id": post.id})
