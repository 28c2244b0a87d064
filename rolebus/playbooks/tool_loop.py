"""The tool loop of a playbook, and its tools: the built-in ones, the file's, and the other playbooks.

A call may be answered rounds later, so the loop can be saved in its frame and restored.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from rolebus.actions.loop.calling import Outcome
from rolebus.actions.loop.loop import ToolLoop
from rolebus.actions.loop.state import LoopState, granted
from rolebus.llm.calls import ToolCallDict as Call
from rolebus.llm.model import INHERITED
from rolebus.llm.window import conversation
from rolebus.playbooks import prompts
from rolebus.playbooks.execution import Execution, InvalidOperation, bind_arguments, running
from rolebus.playbooks.frames import Suspended
from rolebus.playbooks.program import MEETING_NAMES, Playbook, name_key
from rolebus.schema import as_text
from rolebus.templates import render
from rolebus.text import shorten
from rolebus.tools.tool import Tool, tool_name, unrecorded_tool

F = TypeVar("F", bound=Callable[..., Any])

# A model with less room than this is a small one, which does better with only the tools that its task mentions.
_SMALL_ROOM = 8000
# With a wait's id, what a tool gives for a call whose result comes later. Saved loops hold it.
_PENDING = "\x00waiting for "
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_LOOP = ToolLoop(name="Playbook")
# By name: what makes each built-in tool on first use, and the words by which a task mentions it.
_BUILT_IN: dict[str, tuple[Callable[[], Tool], str]] = {}


def _built_in(name: str, words: str, description: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        _BUILT_IN[name] = functools.cache(lambda: unrecorded_tool(function, name, description)), words
        return function

    return register


@_built_in(
    "say",
    "say|tell|greet|inform|thank|send",
    "Says something to the user, or in a meeting to all. With `to`, it is a message to that agent, or to `user`.",
)
async def _say(text: str, to: str = "") -> str:
    running.get().say(text, to)
    return "Said."


@_built_in("ask_user", "ask|clarif|convers|from (the )?user|for (the )?user to", "Asks the user, and gives the answer.")
async def _ask_user(prompt: str) -> str:
    return await running.get().ask_user(prompt)


@_built_in(
    "SaveArtifact", "artifact|save|report", "Saves a long result as a file. Answer with the reference that it gives."
)
async def _save_artifact(name: str, summary: str, content: str) -> str:
    return await running.get().save_artifact(name, summary, content)


@_built_in("LoadArtifact", "artifact|load", "Gives the content of a saved artifact.")
async def _load_artifact(name: str) -> str:
    return await running.get().load_artifact(name)


@_built_in("set_variable", "set|remember|store|increment", "Keeps a value under a $name, for later steps.")
async def _set_variable(name: str, value: Any) -> str:
    running.get().frame.variables[name.lstrip("$")] = value
    return "Set."


@_built_in("return_value", "return", "Ends this playbook. Use it only where the step says to return.")
async def _return_value(value: Any = None) -> str:
    running.get().end(value)
    return "Returned."


@_built_in("end_program", "end|exit", "Ends the whole program. Use it only where the step says so.")
async def _end_program() -> str:
    running.get().end(None, program=True)
    return "Ended."


@_built_in("ask_agent", "ask|negotiat", "Asks another agent, or `everyone` in a meeting, and gives the answer.")
async def _ask_agent(agent: str, text: str) -> str:
    return _PENDING + running.get().ask(text, "" if name_key(agent) in MEETING_NAMES else agent).id


@_built_in("wait_for_message", "wait|while|listen", "Waits until another agent, or the meeting, says something.")
async def _wait_for_message(agent: str = "") -> str:
    return _PENDING + running.get().wait_for_message(agent).id


def _built_in_tools(execution: Execution, mentioned_in: str | None) -> list[Tool]:
    peers = ", ".join(execution.role.peers().values())
    found = []
    for name, (make, words) in _BUILT_IN.items():
        if name in ("return_value", "end_program") and not execution.playbook.steps:
            continue
        if name in ("ask_agent", "wait_for_message") and not peers:
            continue
        if mentioned_in is None or re.search(rf"\b(?:{words})", mentioned_in, re.IGNORECASE):
            suffix = f" There is: {peers}." if name == "ask_agent" else ""
            found.append(dataclasses.replace(make(), description=make().description + suffix))
    return found


async def named_tools(execution: Execution) -> dict[str, Tool]:
    """What a step or a placeholder can call by name, besides playbooks."""
    artifacts = {name: make() for name, (make, _) in _BUILT_IN.items() if name.endswith("Artifact")}
    return artifacts | await granted(execution.role.tools, None)


def _as_tool(execution: Execution, owner: str, playbook: Playbook) -> Tool:
    own = owner == execution.role.name
    hosts = own and playbook.metadata.get("meeting") and "attendees" not in playbook.parameters
    fields: dict[str, Any] = {
        name: {"type": _JSON_TYPES.get(type(playbook.defaults.get(name)), "string")} for name in playbook.parameters
    }
    fields |= {"attendees": {"type": "array", "items": {"type": "string"}}} if hosts else {}
    required = playbook.missing_arguments(())
    schema = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
    if own and playbook.is_function:
        schema = execution.role.functions[playbook.name].parameters

    async def call(**given: Any) -> str:
        attendees = given.pop("attendees", None) or [] if hosts else []
        if not isinstance(attendees, list):
            raise InvalidOperation("attendees is a list of names.")
        arguments = bind_arguments(playbook, [], given)
        return _PENDING + running.get().call(owner, playbook, arguments, list(map(str, attendees))).id

    about = " ".join((playbook.description.partition("\n\n")[0] or "; ".join(playbook.steps)).split())
    name = tool_name(playbook.name if own else f"{owner}_{playbook.name}")
    return Tool(name, shorten(about, 300), schema, function=call, recorded=False)


async def _tools_for(execution: Execution, task: str, built_in: bool) -> dict[str, Tool]:
    """Without `built_in`, the step only has to word something, so it gets no playbook that it does not name."""
    few = not built_in or (await INHERITED.name_and_room())[1] < _SMALL_ROOM
    only_named = few and execution.playbook.steps
    playbooks = [
        _as_tool(execution, owner, playbook)
        for owner, playbook in execution.callable_playbooks()
        if playbook is not execution.playbook and (not only_named or name_key(playbook.name) in name_key(task))
    ]
    tools = _built_in_tools(execution, task if few else None) if built_in else []
    given = await granted(execution.role.tools, None)
    return {tool.name: tool for tool in (*tools, *given.values(), *playbooks)}


class _PlaybookLoop(LoopState):
    execution: Execution

    async def observe(self, calls: list[Call], outcomes: list[Outcome]) -> None:
        frame = self.execution.frame
        waits = {_PENDING + wait.id: wait for wait in frame.waits}
        try:
            await self.execution.resolve(list(waits.values()))
        except Suspended:
            frame.loop = self.dump() | {"calls": calls, "outcomes": outcomes}
            raise
        for index, outcome in enumerate(outcomes):
            if (wait := waits.get(outcome["text"])) is not None:
                text = "Done." if wait.value is None else as_text(wait.value)
                outcomes[index] = {"text": f"Error: {text}", "error": True} if wait.failed else {"text": text}
        await super().observe(calls, outcomes)
        if frame.done and any(outcome.get("error") for outcome in outcomes):
            frame.done = frame.ends_program = frame.returned = False
        elif frame.done:
            self.answer = ""


async def run_tool_loop(execution: Execution, step: str = "", form: str = "any") -> str:
    """The model's answer to one step, or with none, to the playbook's description. It may raise Suspended."""
    frame, role = execution.frame, execution.role
    saved, frame.loop = frame.loop, None
    task = saved["task"] if saved else _task(execution, step, form)
    tools = await _tools_for(execution, step or frame.description or "", built_in=form == "any")
    state = _PlaybookLoop(_LOOP, conversation(role.chat_history(), role.name, task), task, tools, None)
    state.execution = execution
    try:
        if saved:
            state.load(saved)
            await state.observe(saved["calls"], saved["outcomes"])
        return await _LOOP.run_from(state)
    except Suspended:
        frame.loop = (frame.loop or {}) | {"task": task}
        raise


def _task(execution: Execution, step: str, form: str) -> str:
    return render(
        prompts.TASK,
        description=execution.frame.description,
        notes=execution.playbook.notes,
        variables={name: as_text(value) for name, value in execution.variables().items()},
        log=[entry for frame in execution.stack for entry in frame.log],
        step=step,
        how=prompts.HOW[form],
    )
