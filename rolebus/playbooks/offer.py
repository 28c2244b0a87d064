"""The tools that a playbook's model is offered: the file's, the other playbooks, and the moves."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from rolebus.actions.loop.session import granted
from rolebus.llm.model import INHERITED
from rolebus.playbooks.frames import Wait
from rolebus.playbooks.program import THE_MEETING, Playbook, key
from rolebus.playbooks.work import Refused, Work, bound, working
from rolebus.runtime.record import digest
from rolebus.text import shorten
from rolebus.tools.tool import Tool, unrecorded_tool

# A model with less room than this is a small one, which does better with only the moves that its task mentions.
_SMALL_ROOM = 8000
# What a tool gives for a call whose result comes later.
TICKET = "\x00waiting for "
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def _ticket(wait: Wait) -> str:
    return TICKET + wait.id


async def _say(text: str, to: str = "") -> str:
    working.get().say(text, to)
    return "Said."


async def _ask_user(prompt: str) -> str:
    return await working.get().ask_user(prompt)


async def _ask_agent(agent: str, text: str) -> str:
    return _ticket(working.get().ask(text, "" if key(agent) in THE_MEETING else agent))


async def _wait_for_message(agent: str = "") -> str:
    return _ticket(working.get().listen(agent))


async def _set_variable(name: str, value: Any) -> str:
    working.get().frame.variables[name.lstrip("$")] = value
    return "Set."


async def _return_value(value: Any = None) -> str:
    working.get().end(value)
    return "Returned."


async def _end_program() -> str:
    working.get().end(None, program=True)
    return "Ended."


async def _save_artifact(name: str, summary: str, content: str) -> str:
    return await working.get().save_artifact(name, summary, content)


async def _load_artifact(name: str) -> str:
    return await working.get().load_artifact(name)


_SAY = "Says something to the user, or in a meeting to all. With `to`, it is a message to that agent, or to `user`."
# Each move's function, its description, and the words that call for it.
_MOVES: dict[str, tuple[Any, str, str]] = {
    "say": (_say, _SAY, "say|tell|greet|inform|thank|send"),
    "ask_user": (
        _ask_user,
        "Asks the user, and gives the answer.",
        "ask|clarif|convers|from (the )?user|for (the )?user to",
    ),
    "SaveArtifact": (
        _save_artifact,
        "Saves a long result as a file. Answer with the reference that it gives.",
        "artifact|save|report",
    ),
    "LoadArtifact": (_load_artifact, "Gives the content of a saved artifact.", "artifact|load"),
    "set_variable": (_set_variable, "Keeps a value under a $name, for later steps.", "set|remember|store|increment"),
    "return_value": (_return_value, "Ends this playbook. Use it only where the step says to return.", "return"),
    "end_program": (_end_program, "Ends the whole program. Use it only where the step says so.", "end|exit"),
    "ask_agent": (_ask_agent, "Asks another agent, or `everyone` in a meeting, and gives the answer.", "ask|negotiat"),
    "wait_for_message": (
        _wait_for_message,
        "Waits until another agent, or the meeting, says something.",
        "wait|while|listen",
    ),
}
_made: dict[str, Tool] = {}


def _moves(work: Work, mentioned: str | None) -> list[Tool]:
    peers = ", ".join(work.role._peers().values())
    found = []
    for name, (function, about, words) in _MOVES.items():
        if name in ("return_value", "end_program") and not work.playbook.steps:
            continue
        if name in ("ask_agent", "wait_for_message") and not peers:
            continue
        if mentioned is None or re.search(rf"\b(?:{words})", mentioned, re.IGNORECASE):
            tool = _made.get(name) or _made.setdefault(name, unrecorded_tool(function, name, about))
            found.append(
                dataclasses.replace(tool, description=f"{about} There is: {peers}.") if name == "ask_agent" else tool
            )
    return found


async def named_tools(work: Work) -> dict[str, Tool]:
    """What a step or a placeholder can call by name, besides playbooks."""
    artifacts = {tool.name: tool for tool in _moves(work, None) if tool.name.endswith("Artifact")}
    return artifacts | await granted(work.role.tools, None)


def tool_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    # Servers take only ASCII names, and two names in another script must not become one.
    return plain[:64] if name.isascii() and len(plain) <= 64 else f"{plain[:50]}_{digest(name, 3)}"


def _as_tool(work: Work, owner: str, playbook: Playbook) -> Tool:
    own = owner == work.role.name
    hosts = own and playbook.metadata.get("meeting") and "attendees" not in playbook.parameters
    fields: dict[str, Any] = {
        name: {"type": _JSON_TYPES.get(type(playbook.defaults.get(name)), "string")} for name in playbook.parameters
    }
    fields |= {"attendees": {"type": "array", "items": {"type": "string"}}} if hosts else {}
    required = [name for name in playbook.parameters if name not in playbook.defaults]
    schema = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
    if own and playbook._function:
        schema = work.role.functions[playbook.name].parameters

    async def call(**given: Any) -> str:
        attendees = given.pop("attendees", None) or [] if hosts else []
        if not isinstance(attendees, list):
            raise Refused("attendees is a list of names.")
        return _ticket(working.get().call(owner, playbook, bound(playbook, [], given), list(map(str, attendees))))

    about = " ".join((playbook.description.partition("\n\n")[0] or "; ".join(playbook.steps)).split())
    name = tool_name(playbook.name if own else f"{owner}_{playbook.name}")
    return Tool(name, shorten(about, 300), schema, function=call, recorded=False)


async def offer(work: Work, task: str, with_moves: bool) -> dict[str, Tool]:
    """Without moves, the step only has to word something, so it gets no playbook that it does not name."""
    lean = not with_moves or INHERITED.name_and_room()[1] < _SMALL_ROOM
    playbooks = [
        _as_tool(work, owner, playbook)
        for owner, playbook in work.role._callable()
        if playbook is not work.playbook and (not lean or not work.playbook.steps or key(playbook.name) in key(task))
    ]
    moves = _moves(work, task if lean else None) if with_moves else []
    given = await granted(work.role.tools, None)
    return {tool.name: tool for tool in (*moves, *given.values(), *playbooks)}
