"""The routes under /api."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import PlainTextResponse

from rolebus.files.attachments import digests
from rolebus.ledger.stored import Tail
from rolebus.runs import Runs
from rolebus.runs.resume import checked_run_id
from rolebus.runs.summary import summarise
from rolebus.serve.description import stream_of
from rolebus.serve.following import Followers
from rolebus.serve.page.views import files_of, run_view
from rolebus.serve.reader import RunReader
from rolebus.serve.responses import EventStream, Json, Refusal
from rolebus.serve.runner import Runner
from rolebus.serve.schemas import File, Fork, Guidance, Listed, NewRun, Page, Resumption, Run, Started, Step, Target

MAX_STREAMS = 500


def reading(runner: Runner, reader: RunReader) -> APIRouter:
    router, followers = APIRouter(), Followers(runner)

    @router.get("/targets", response_model=Page[Target])
    def list_targets() -> Response:
        """What this server can run."""
        return Json({"data": [{"name": name, "roles": list(each.roles)} for name, each in runner.targets.items()]})

    @router.get("/runs", response_model=Page[Listed])
    def list_runs(limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Response:
        """The newest first."""
        return Json({"data": reader.listing(limit)})

    @router.get("/runs/{run_id}", response_model=Run)
    def get_run(run_id: str, messages: bool = True) -> Response:
        running = run_id in runner.active or (run_id.isprintable() and reader.ledger.running(run_id))
        history = reader.events(run_id)
        ours = {"target": reader.target_of(history), "last_event_id": len(history)}
        return Json(run_view(summarise(history, running), messages) | ours)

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

    @router.get("/runs/{run_id}/files", response_model=Page[File])
    def list_files(run_id: str) -> Response:
        """The artifacts, and the workspace's files as the ledger has them."""
        files = files_of(reader.events(run_id))
        return Json({"data": [{"name": name, "size": len(data)} for name, data in files.items()]})

    @router.get("/runs/{run_id}/files/{name:path}", response_class=PlainTextResponse)
    def get_file(run_id: str, name: str) -> Response:
        """Always as plain text, so that a browser runs nothing in it."""
        if (data := files_of(reader.events(run_id)).get(name)) is None:
            raise Refusal(404, "no_such_file", "The run has no such file.")
        return PlainTextResponse(data, headers={"Content-Security-Policy": "sandbox"})

    return router


def acting(runner: Runner, reader: RunReader) -> APIRouter:
    router = APIRouter(default_response_class=Json)

    @router.post("/runs", status_code=202)
    async def start_run(new: NewRun) -> Started:
        """Returns once the run is in the ledger."""
        target = runner.named(new.target)
        run_id, files = checked_run_id(new.run_id), [upload.attachment() for upload in new.attachments]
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
        return Started(run_id=(await runner.start(target, run_id, idea=new.idea, attachments=files)).run_id)

    @router.post("/runs/{run_id}/resume", status_code=202)
    async def resume_run(run_id: str, given: Resumption | None = None) -> Started:
        """Goes on with a stopped run. This is also how questions are answered."""
        given = given or Resumption()
        arguments = dict(given) | {"attachments": [upload.attachment() for upload in given.attachments]}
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

    @router.post("/runs/{run_id}/fork", status_code=202)
    async def fork_run(run_id: str, fork: Fork) -> Started:
        """Copies the run up to the end of a round, and runs the copy."""
        team = runner.team_of(runner.target_for(await asyncio.to_thread(reader.events, run_id)))
        runner.check_room()
        new = await asyncio.to_thread(team.fork, run_id, fork.round, edits=fork.edits, new_run_id=fork.run_id)
        return Started(run_id=(await runner.resume(new)).run_id)

    return router
