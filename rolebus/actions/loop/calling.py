"""Carries out a reply's tool calls. Whatever goes wrong, each call gets exactly one result."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from rolebus.errors import ModelError, RolebusError, RunFailed, SandboxUnavailable, UsageError, describe
from rolebus.llm.calls import ToolCallDict as Call
from rolebus.runtime import gate
from rolebus.runtime.context import here, warn
from rolebus.runtime.effects import with_idempotency_key
from rolebus.runtime.people import ask_about, is_yes, skip_question
from rolebus.runtime.workers import all_of
from rolebus.schema import Message, as_text
from rolebus.text import decode, listing, shorten, suggestion, whole_characters
from rolebus.tools.tool import Image, Tool

MAX_RESULT_CHARS = 5_000_000
MAX_IMAGE_BYTES = 5_000_000
MAX_CALLS = 100

# "text"; and "error" if it failed, and "images" as data URLs.
Outcome = dict[str, Any]

_UNKNOWN = (
    "This call was cut off, so it may or may not have taken effect. It was not run again. Check before you repeat it."
)
_CHANGED = "The call was not run, because the file has changed since the user saw it. Read it, and call again."
# Running it again cannot end differently.
_FINAL = (FileNotFoundError, PermissionError, UsageError)
# What a tool raises to say no. Anything else may be its own bug, which the user should hear of too.
_EXPECTED = (ValueError, OSError, RolebusError)


def _failed(text: str) -> Outcome:
    return {"text": f"Error: {whole_characters(shorten(text, 4000))}", "error": True}


def _outcome(value: Any) -> Outcome:
    parts = value if isinstance(value, list | tuple) and any(isinstance(part, Image) for part in value) else [value]
    texts, images = [], []
    for part in parts:
        if isinstance(part, Image) and len(part.data) <= MAX_IMAGE_BYTES:
            images.append(part.url())
            texts.append("[An image, which follows.]")
        elif isinstance(part, Image):
            texts.append(f"[An image of more than {MAX_IMAGE_BYTES:,} bytes, which is left out.]")
        elif isinstance(part, bytes | bytearray):
            try:
                texts.append(decode(bytes(part)))
            except ValueError:
                texts.append(f"[{len(part):,} bytes of binary data]")
        else:
            texts.append("Done." if part is None else part.content if isinstance(part, Message) else as_text(part))
    text = whole_characters(shorten("\n".join(texts), MAX_RESULT_CHARS)) or "(empty)"
    return {"text": text, "images": images} if images else {"text": text}


async def _attempts(tool: Tool, arguments: dict[str, Any], deps: Any, retries: int) -> Outcome:
    for left in range(retries if tool.safe_to_repeat and not tool.nested else 0, -1, -1):
        try:
            return _outcome(await tool.invoke(arguments, deps))
        except Exception as error:
            cause = error.__cause__ if isinstance(error, RunFailed) else error
            # The user has to mend these, and the run can be resumed then.
            if isinstance(cause, SandboxUnavailable) or (
                isinstance(cause, ModelError) and (tool.nested or not tool.recorded)
            ):
                raise
            failure = _failed(describe(error))
            if isinstance(error, _FINAL) or not left:
                if tool.recorded and not isinstance(error, _EXPECTED):
                    warn(f"The tool {tool.name} raised {shorten(describe(error), 300)}")
                break
    return failure


def _preview(tool: Tool, arguments: dict[str, Any]) -> dict[str, str]:
    try:
        return {"diff": tool.preview(**arguments)} if tool.preview else {}
    except _EXPECTED as error:
        # It is still asked about, since an earlier call of the same reply may make it work.
        return {"problem": str(error)}


def _removes_more(now: Mapping[str, str], shown: Mapping[str, str]) -> bool:
    """Whether a call would remove lines that the diff which was approved did not."""
    removed, seen = (
        {line for line in each.get("diff", "").split("\n") if line.startswith("-") and not line.startswith("--- ")}
        for each in (now, shown)
    )
    return "diff" in shown and not removed <= seen


async def call_tool(call: Call, marker: str | None, tools: dict[str, Tool], deps: Any, retries: int) -> Outcome:
    """`marker` says which call of which reply it is."""
    name, tool = call["name"], tools.get(call["name"])
    request = {"tool": name, "arguments": call["arguments"]}
    question = f"Allow {name} {json.dumps(call['arguments'], ensure_ascii=False)}? (yes, or no and why)"
    # Before all else, since the tool may have changed or gone since it ran.
    if marker and gate.is_recorded_at(here(), marker):
        skip_question(question)
        return dict(await gate.recorded_at(here(), marker) or _failed(_UNKNOWN))
    if "fault" in call:
        return _failed(f"The call was not run, because {call['fault']}")
    if tool is None:
        return _failed(f'There is no tool "{name}".{suggestion(name, tools)} The tools are: {listing(tools, 50)}.')
    try:
        arguments = tool.check_arguments(call["arguments"])
    except ValueError as error:
        return _failed(f"The call was not run, because its arguments are wrong: {error}")
    if tool.needs_approval:
        answer = (await ask_about(question, request | _preview(tool, arguments))).strip()
        if not is_yes(answer):
            return _failed(f"The user did not allow this call, and said: {answer or 'no'}")
    if not tool.recorded:
        return await _attempts(tool, arguments, deps, 0)

    async def perform(step: gate.Call) -> Outcome:
        shown = here().run.cache.shown.get(question) if tool.needs_approval else None
        if shown and _removes_more(_preview(tool, arguments), shown):
            outcome = _failed(_CHANGED)
        else:
            outcome = await with_idempotency_key(step, name, _attempts(tool, arguments, deps, retries))
        step.error = outcome["text"] if outcome.get("error") else None
        return outcome

    async def may_repeat(tries: int) -> bool:
        return tool.safe_to_repeat

    return await gate.call("tool", name, request, perform, may_repeat=may_repeat, marker=marker) or _failed(_UNKNOWN)


async def call_tools(
    calls: list[Call], reply_key: str, tools: dict[str, Tool], deps: Any, retries: int, sequential: bool
) -> list[Outcome]:
    """The calls run concurrently unless `sequential`, and their outcomes keep the calls' order."""
    jobs = (call_tool(call, f"{reply_key}/{n}", tools, deps, retries) for n, call in enumerate(calls[:MAX_CALLS]))
    outcomes = [await job for job in jobs] if sequential else await all_of(jobs)
    return outcomes + [_failed(f"The call was not run: a reply may make at most {MAX_CALLS}.")] * len(calls[MAX_CALLS:])
