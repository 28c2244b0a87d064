"""The routes under /api that read runs and act on them."""

import asyncio
import math
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response

from rolebus.events import OptionsSet
from rolebus.files.attachments import Attachment, digests
from rolebus.ledger.stored import Tail
from rolebus.runs import Runs, finding
from rolebus.runs.compare import Comparison
from rolebus.runs.fork import editable, has_edits
from rolebus.runs.resume import checked_run_id
from rolebus.runs.summary import summarise
from rolebus.serve.description import stream_of
from rolebus.serve.following import Followers
from rolebus.serve.guard import MAX_BODY_BYTES, too_large
from rolebus.serve.page.views import comparison_view, plain, run_view, whole_usage
from rolebus.serve.reader import RunReader
from rolebus.serve.responses import EventStream, Json, Refusal
from rolebus.serve.runner import Runner
from rolebus.serve.schemas import (
    Fork,
    ForkPoint,
    Guidance,
    Listed,
    NewRun,
    Page,
    Resumption,
    Run,
    Started,
    Step,
    Target,
)
from rolebus.serve.targets import Served

MAX_STREAMS = 500


def _attachments(body: NewRun | Resumption) -> list[Attachment]:
    """Only they may make a body larger than any other."""
    if len(body.model_dump_json(exclude={"attachments"}).encode()) > MAX_BODY_BYTES:
        raise too_large()
    return [upload.attachment() for upload in body.attachments]


def _target_view(target: Served) -> dict[str, Any]:
    people = {"humans": target.people, "open_seats": target.has_open_seats}
    return {"name": target.name, "roles": list(target.roles), "limits": plain(target.limits)} | people


def reading(runner: Runner, reader: RunReader) -> APIRouter:
    router, followers = APIRouter(), Followers(runner)

    @router.get("/targets", response_model=Page[Target])
    def list_targets() -> Response:
        """What this server can run."""
        return Json({"data": [_target_view(target) for target in runner.targets.values()]})

    @router.get("/runs", response_model=Page[Listed])
    def list_runs(
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
        words: Annotated[str, Query(description="All are in the idea, or all in the id.", max_length=1000)] = "",
        status: Annotated[list[str] | None, Query()] = None,
        since: float = 0,
        originals: Annotated[bool, Query(description="Whether to add the originals of the forks.")] = False,
    ) -> Response:
        """The newest first."""
        query = finding.Query(finding.statuses_of(status), None, since, math.inf, words.casefold().split())
        rows = reader.found(query, limit) if query.words or status or since else reader.listing(limit)
        return Json({"data": reader.with_originals(rows) if originals else rows})

    @router.get("/runs/{run_id}", response_model=Run)
    def get_run(run_id: str, messages: bool = True) -> Response:
        is_here = run_id in runner.active
        running = is_here or (run_id.isprintable() and reader.ledger.running(run_id))
        history = reader.events(run_id)
        limits = next((event.limits for event in reversed(history) if type(event) is OptionsSet), {})
        ours: dict[str, Any] = {"target": reader.target_of(history), "last_event_id": len(history), "is_here": is_here}
        ours |= {"limits": plain(limits), "ledger": reader.ledger.location}
        ours |= {"whole_usage": whole_usage(history, reader.events_if_any)}
        return Json(run_view(summarise(history, running), messages) | ours)

    @router.get("/runs/{run_id}/forks", response_model=Page[Listed])
    def list_forks(run_id: str) -> Response:
        reader.events(run_id)
        return Json({"data": reader.forks(run_id)})

    @router.get("/runs/{run_id}/compare/{other}", response_model=Comparison)
    def compare_runs(
        run_id: str, other: str, rendered: Annotated[bool, Query(include_in_schema=False)] = False
    ) -> Response:
        """What `rolebus compare` shows."""
        reader.events(run_id), reader.events(other)
        found = Runs(reader.ledger).compare(run_id, other)
        return Json(comparison_view(found, rendered))

    @router.get("/runs/{run_id}/events", response_class=Response, responses=stream_of("Event"))
    async def stream_events(
        run_id: str,
        after: Annotated[int, Query(ge=0)] = 0,
        follow: bool = False,
        last_event_id: Annotated[int | None, Header(ge=0)] = None,
    ) -> Response:
        """Server-sent events from after that id, until the run stops; with `follow`, also past that."""
        known = len(await asyncio.to_thread(reader.events, run_id))
        if runner.listeners >= MAX_STREAMS:
            raise Refusal(429, "too_many_streams", f"The server holds {MAX_STREAMS} streams, and is full.")
        sent = after if last_event_id is None else last_event_id
        return EventStream(followers.entries(run_id, sent, follow, known))

    @router.get("/runs/{run_id}/steps/{step}", response_model=Step)
    def get_step(run_id: str, step: int) -> Response:
        """With the exact request and result of a call."""
        return Json(reader.step(run_id, step))

    return router


def acting(runner: Runner, reader: RunReader) -> APIRouter:
    router = APIRouter(default_response_class=Json)

    @router.post("/runs", status_code=202)
    async def start_run(new: NewRun) -> Started:
        """Returns once the run is in the ledger."""
        target = runner.named(new.target)
        run_id, files = checked_run_id(new.run_id), _attachments(new)
        history = await asyncio.to_thread(Tail(reader.ledger, run_id).refresh)
        if not history and (run := runner.active.get(run_id)) is not None:
            await run.begun.wait()
            history = await asyncio.to_thread(reader.events, run_id)
        if history:
            other_files = files and digests(files) != getattr(history[0], "attachments", None)
            if not target.can_run(history) or new.idea not in ("", getattr(history[0], "idea", "")) or other_files:
                raise Refusal(409, "run_exists", "A run of another target, idea or attachments has that id.")
            return Started(run_id=run_id)
        if not new.idea.strip() and target.needs_idea:
            raise Refusal(400, "no_idea", "The team needs an idea.")
        limits = new.limits.model_dump(exclude_none=True)
        await runner.start(target, run_id, idea=new.idea, attachments=files, people=new.humans, limits=limits)
        return Started(run_id=run_id)

    @router.post("/runs/{run_id}/resume", status_code=202)
    async def resume_run(run_id: str, given: Resumption | None = None) -> Started:
        """Goes on with a stopped run. This is also how questions are answered."""
        given = given or Resumption()
        arguments: dict[str, Any] = dict(given) | {"attachments": _attachments(given)}
        arguments["limits"] = given.limits.model_dump(exclude_none=True)
        return Started(run_id=(await runner.resume(run_id, **arguments)).run_id)

    @router.post("/runs/{run_id}/steer")
    async def steer_run(run_id: str, guidance: Guidance) -> Started:
        """Adds guidance to a role's next prompt."""
        await asyncio.to_thread(reader.events, run_id)

        async def steer() -> None:
            run = runner.active.get(run_id)
            if run is None or not run.team.env.run_under_way():
                raise Refusal(409, "not_running", "Only a run that this server is running can be steered.")
            run.team.steer(guidance.text, guidance.role)

        await runner.submit(steer())
        return Started(run_id=run_id)

    @router.post("/runs/{run_id}/cancel")
    async def cancel_run(run_id: str) -> Started:
        """Also one in another process. It can still be resumed."""
        await asyncio.to_thread(reader.events, run_id)
        await asyncio.to_thread(Runs(reader.ledger).cancel, run_id)
        return Started(run_id=run_id)

    @router.get("/runs/{run_id}/fork", response_model=ForkPoint)
    async def get_fork_point(run_id: str, round: Annotated[int, Query(ge=0)]) -> Response:
        """The messages of a round whose edits would take effect in a fork."""
        team = runner.team_for(await asyncio.to_thread(reader.events, run_id))
        found = await asyncio.to_thread(editable, team.env, reader.ledger.open(run_id), round)
        return Json({"goes_on": found is not None, "messages": [message._asdict() for message in found or ()]})

    @router.post("/runs/{run_id}/fork", status_code=202)
    async def fork_run(run_id: str, fork: Fork) -> Started:
        """Copies the run up to the end of a round, and runs the copy."""
        team = runner.team_for(await asyncio.to_thread(reader.events, run_id))
        known = await asyncio.to_thread(reader.events_if_any, new := checked_run_id(fork.run_id))
        if known and getattr(known[0], "forked_from", None) == [run_id, fork.round]:
            both = await asyncio.to_thread(lambda: [list(reader.ledger.open(each).read()) for each in (run_id, new)])
            if not has_edits(both[0], both[1], fork.round, fork.edits):
                raise Refusal(409, "run_exists", "A fork with other edits has that id.")
            return Started(run_id=new)
        runner.check_room()
        await asyncio.to_thread(team.fork, run_id, fork.round, edits=fork.edits, new_run_id=new)
        return Started(run_id=(await runner.resume(new)).run_id)

    return router
