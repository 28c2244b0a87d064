"""The routes under /api that give a run's work: as files, and as the page shows it."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from rolebus.runs import Runs
from rolebus.runtime.state import RunState
from rolebus.serve.page.content import rendered
from rolebus.serve.page.document import shareable
from rolebus.serve.page.files import archive, documents, files_of, preview, result_view
from rolebus.serve.reader import RunReader
from rolebus.serve.responses import Json, Refusal
from rolebus.serve.schemas import File, Page

# A browser must run nothing in what a model has written.
_INERT = {"Content-Security-Policy": "sandbox"}
_BYTES = "application/octet-stream"


def results(reader: RunReader) -> APIRouter:
    router, runs = APIRouter(), Runs(reader.ledger)

    def state_of(run_id: str) -> RunState:
        return RunState.of(reader.events(run_id))

    def file_of(run_id: str, name: str) -> bytes:
        if (data := files_of(reader.events(run_id)).get(name)) is None:
            raise Refusal(404, "no_such_file", "The run has no such file.")
        return data

    @router.get("/runs/{run_id}/files", response_model=Page[File])
    def list_files(run_id: str) -> Response:
        """The attachments, the artifacts, and the workspace's files as the ledger has them."""
        files = files_of(reader.events(run_id))
        return Json({"data": [{"name": name, "size": len(data)} for name, data in files.items()]})

    @router.get("/runs/{run_id}/files/{name:path}", response_class=PlainTextResponse)
    def get_file(run_id: str, name: str) -> Response:
        """Always as plain text."""
        return PlainTextResponse(file_of(run_id, name), headers=_INERT)

    @router.get("/runs/{run_id}/downloads/{name}", response_class=Response, responses={200: {"content": {_BYTES: {}}}})
    def download(run_id: str, name: Literal["report.md", "change.patch", "files.zip", "run.html"]) -> Response:
        """The output as Markdown, the change for `git apply`, all files with their folders, or the page as one file."""
        state = state_of(run_id)
        if name == "files.zip":
            data = archive(state)
        elif name == "run.html":
            data = shareable(runs, run_id).encode()
        elif not (data := documents(runs, state).get(name, b"")):
            raise Refusal(404, "no_such_file", f"The run has nothing for a {name}.")
        return Response(data, media_type=_BYTES, headers=_INERT)

    # These three are the page's own, and no part of the API.

    @router.get("/runs/{run_id}/rendered/events", include_in_schema=False)
    def render_events(run_id: str, id: Annotated[list[int], Query(max_length=500)]) -> Response:
        history = reader.events(run_id)
        return Json({each: rendered(history[each - 1]) for each in id if 0 < each <= len(history)})

    @router.get("/runs/{run_id}/rendered/result", include_in_schema=False)
    def render_result(run_id: str) -> Response:
        return Json(result_view(documents(runs, state_of(run_id))))

    @router.get("/runs/{run_id}/rendered/file", include_in_schema=False)
    def render_file(run_id: str, name: str) -> Response:
        return Json(preview(name, file_of(run_id, name)))

    return router
