"""What the page shows of a message, a call or a run's output. In plain JSON, a type is known by its shape."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from rolebus import events, teams
from rolebus.events import Event, StepFinished
from rolebus.files.attachments import HEADING
from rolebus.runtime.state import RunState
from rolebus.serve.page.markup import Node, code, diff, markdown, plain, tag
from rolebus.text import fenced, listing, printable
from rolebus.tools.project.results import TestRun
from rolebus.tools.sandbox import Execution
from rolebus.tools.sandbox.cells import Cell

_OUTPUTS = (teams.Analysis, teams.Delivery, teams.Minutes, teams.Ranking, teams.Solution, teams.Verdict)
_BLANK = {*"\u034f\u115f\u1160\u3164\uffa0", *map(chr, [*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)])}
# The language of an argument that holds code.
_LANGUAGES = {"code": "python", "command": "bash"}


def _as_model(value: Any, *kinds: type[BaseModel]) -> Any:
    for kind in (kind for kind in kinds if isinstance(value, dict) and value.keys() == kind.model_fields.keys()):
        with contextlib.suppress(ValidationError):
            return kind.model_validate(value)
    return None


def _fenced(text: str, language: str = "") -> str:
    return fenced(text.rstrip(), language) if text.strip() else ""


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str)


def _link(name: str) -> str:
    return "[{}]({})".format(re.sub(r"([\\\[\]*`])", r"\\\1", name), quote(name))


def as_markdown(text: str, payload: Any = None, workspace: Path = Path()) -> str:
    """A message's text or a run's output, with what a program has printed kept as it is."""
    parts = [text]
    match _as_model(payload, *_OUTPUTS, teams.BugReport, Execution, TestRun):
        case teams.Analysis() as found:
            paths = (*found.figures, *found.files, found.notebook)
            # A fork's folder is not the one in which its first rounds wrote.
            names = [
                str(path.relative_to(workspace)) if path.is_relative_to(workspace) else path.name for path in paths
            ]
            figures, others = names[: len(found.figures)], names[len(found.figures) :]
            unshown = (f"!{_link(name)}" for name in figures if f"]({quote(name)})" not in found.answer)
            parts = [found.answer, *unshown, f"Files: {', '.join(map(_link, others))}"]
        case teams.Delivery() as done:
            commands = "\n".join(filter(None, [done.install, done.test, done.start])) * done.applied
            # In Markdown, a line that follows a list would be a part of its last item.
            rest = re.sub(r"(?m)^(- .*\n)(?!- )", r"\1\n", str(done).removeprefix(done.summary))
            parts = [done.summary, rest.strip(), _fenced(commands, "bash")]
        case teams.Solution() as solved:
            printed = f"It printed:\n{solved.stdout.rstrip()}"
            parts = [str(solved).replace(printed, f"It printed:\n{_fenced(solved.stdout)}")]
        case teams.BugReport() as bug:
            parts = [bug.reason, _fenced(bug.report)]
        case Execution() | TestRun():
            parts = [_fenced(text)]
        case BaseModel() as other:
            parts = [str(other)]
        case _ if text.lstrip().startswith(("{", "[")):
            with contextlib.suppress(ValueError, RecursionError):
                indented = _json(json.loads(text))
                # Reading it can change a number's digits, or drop a key that is there twice.
                is_whole = "".join(indented.split()) == "".join(text.split())
                parts = [_fenced(indented if is_whole else text, "json")]
    return "\n\n".join(filter(None, parts))


def report(state: RunState) -> str:
    """The run's output as Markdown. The last message of a run that has not completed is no output."""
    stop = state.stopped
    if stop is None or not (stop.stop_reason == "completed" or stop.output or (state.ending and state.ending.output)):
        return ""
    if (output := state.output()) is None:
        return ""
    # The message that carries a typed output has it in words.
    for message in reversed(state.messages()):
        if output in (message.content, payload := message.instruct_content):
            return as_markdown(message.content, payload, Path(state.started.workspace))
    return as_markdown(output if isinstance(output, str) else _json(output), output, Path(state.started.workspace))


def _ran(event: StepFinished) -> Any:
    """What a step of the sandbox has given: a `TestRun`, a `Cell` or an `Execution`."""
    if event.kind != "sandbox" or not isinstance(value := event.value, dict):
        return None
    with contextlib.suppress(ValidationError):
        if "kernel" in value:
            return Cell.model_validate({key: part for key, part in value.items() if key != "kernel"})
        return _as_model(value.get("tests"), TestRun) or Execution.model_validate(value.get("execution", value))
    return None


def verdict(event: StepFinished) -> dict[str, Any] | None:
    """How the code of a sandbox step has fared. The step itself is `ok` even if that code failed."""
    if (ran := _ran(event)) is None:
        return None
    if not isinstance(ran, TestRun):
        what = "Cell" if isinstance(ran, Cell) else "Code"
        return {"ok": ran.ok, "summary": f"{what} {'ran' if ran.ok else 'failed'}"}
    counts = [f"{len(ran.failing)} failed"] * bool(ran.failing) + [f"{ran.passed} passed"] * bool(ran.passed)
    unsaid = ["passed"] if ran.ok and not counts else ["failed"] if not (ran.ok or ran.failing) else []
    return {"ok": ran.ok, "summary": f"Tests: {', '.join(unsaid + counts)}"}


def _result(ran: Any) -> list[Node | None]:
    if isinstance(ran, TestRun):
        failing = tag("ul", *(tag("li", tag("code", printable(name))) for name in ran.failing), class_="failing")
        return [code(ran.command, "bash"), failing if ran.failing else None, plain(ran.output) if ran.output else None]
    if isinstance(ran, Cell):
        said = str(ran.model_copy(update={"outputs": [out for out in ran.outputs if not out.figure], "files": []}))
        wrote = tag("p", f"Wrote {listing(ran.files)}.") if ran.files else None
        figures = (tag("figure", name=name) for name in ran.figures)
        return [code(ran.code, "python"), plain(said) if said.strip() else None, *figures, wrote]
    return [plain("\n".join(filter(None, [str(ran), ran.stderr * ran.ok])) or "It printed nothing.")]


def arguments(given: dict[str, Any]) -> Node:
    """Every one of a call's arguments, whole. One that would be hard to see is shown as JSON."""
    items: list[Node] = []
    for name, value in given.items():
        is_visible = isinstance(value, str) and value.strip() and value.rstrip("\n") == value.strip()
        if is_visible or (isinstance(value, str) and "\n" in value.strip()):
            language = str(given.get("path", "")) if name in ("content", "old", "new") else _LANGUAGES.get(name, "")
            shown = code(value, language)
        else:
            shown = plain(_json(value) + " (empty)" * (value == ""))
        items += [tag("dt", printable(name)), tag("dd", shown)]
    return tag("dl", *items) if items else tag("p", "No arguments.")


def _visible(node: Node) -> Node:
    """With every character escaped that shows as nothing, or as another: joiners, tags, selectors and odd spaces."""
    if not isinstance(node, str):
        return [*node[:2], *map(_visible, node[2:])]
    return re.sub(
        r"[^\n\t -~]", lambda c: c[0] if c[0].isprintable() and c[0] not in _BLANK else ascii(c[0])[1:-1], node
    )


def _approval(call: dict[str, Any]) -> Node:
    problem = "problem" in call and tag("p", f"As things are, it would fail: {call['problem']}", class_="refusal")
    change = [tag("h3", "What it changes"), diff(call["diff"])] if "diff" in call else []
    return _visible(tag("div", problem or None, *change, arguments(call["arguments"])))


def rendered(event: Event) -> Node | None:
    """None for an event that the conversation does not show, or shows only in a line of its own words."""
    match event:
        case events.MessagePublished(message=message):
            words, _, files = (message.content, "", "") if event.role else message.content.partition(HEADING)
            profile = files and tag(
                "details", tag("summary", "What the model is shown of the attachments"), plain(files)
            )
            return tag("div", markdown(as_markdown(words, message.instruct_content)), profile)
        case events.QuestionAsked(question=question):
            is_call = isinstance(question.data, dict) and "tool" in question.data
            return _approval(question.data) if is_call else markdown(question.prompt)
        case events.Thought():
            return markdown(event.text)
        case events.ToolCalled():
            return arguments(event.arguments)
        case events.ToolReturned():
            return diff(event.text) if event.text.startswith("--- ") else plain(event.text)
        case StepFinished() if (ran := _ran(event)) is not None:
            return tag("div", *_result(ran))
    return None
