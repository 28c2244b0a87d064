"""One run of the tool loop: its tools, its transcript, and the single moves that the loop is made of."""

from __future__ import annotations

import json
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rolebus import events
from rolebus.actions.loop.calling import Outcome, carry_out
from rolebus.actions.loop.history import Exchange, Transcript
from rolebus.errors import UsageError
from rolebus.llm.asking import ask, ask_with_tools
from rolebus.llm.calls import ToolCallDict as Call
from rolebus.llm.request import Reply
from rolebus.llm.window import Prompt, size_of, tokens
from rolebus.runtime.calls import warn
from rolebus.runtime.iterations import announce, here
from rolebus.runtime.record import digest
from rolebus.text import shorten
from rolebus.tools.tool import Tool, Toolset, tool, unrecorded_tool

if TYPE_CHECKING:
    from rolebus.actions.loop.loop import ToolLoop

active: ContextVar[Session | None] = ContextVar("rolebus_tool_loop", default=None)


async def granted(given: list[Any], allowed: list[str] | None) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for each in given:
        for found in await each.list_tools() if isinstance(each, Toolset) else [each]:
            if tools.setdefault(found.name, found) is not found:
                raise UsageError(f'Two tools are named "{found.name}". Rename one: tool(function, name=...).')
    # The grants of the runs around it hold too, so that no child or worker has more than its parent.
    grants = [
        grant for grant in (allowed, *(gate.allowed_tools for gate in here().turn.gate.chain)) if grant is not None
    ]
    for name in allowed or here().turn.gate.allowed_tools or ():
        if name not in tools:
            warn(f'The tool "{name}" is allowed, but there is none of that name.')
    return {name: found for name, found in tools.items() if all(name in grant for grant in grants)}


class Session:
    def __init__(self, loop: ToolLoop, task: Prompt, tools: dict[str, Tool], deps: Any) -> None:
        self.loop = loop
        self.turn = here().turn
        self.tools = tools
        self.deps = deps
        self.transcript = Transcript(task)
        self.system = [*loop.system_messages(), loop.system_prompt]
        self.answer: str | None = None
        # A digest of each reply's calls with their results.
        self.batches: list[str] = []
        # An estimate, since a resumed turn must come to the same figure without the server's count.
        self.tokens = 0
        self._ids: set[str] = set()
        self._artifacts: dict[str, str] = {}
        self._room = loop.max_output_chars
        if loop.final_answer in tools:
            raise UsageError(
                f'"{loop.final_answer}" names both a tool and the final answer, whose tool the loop makes itself.'
            )
        if loop.final_answer:
            tools[loop.final_answer] = unrecorded_tool(
                self._finish, loop.final_answer, "Gives your final answer, and ends the task."
            )

    async def _finish(self, answer: str) -> str:
        self.answer = answer
        return "Received."

    async def _read_artifact(self, name: str, start: int = 0) -> str:
        return self._artifacts[name][max(start, 0) :][: self._output_limit()]

    def _output_limit(self) -> int:
        return max(min(self.loop.max_output_chars, self._room), 200)

    async def _summarise(self, prompt: Prompt) -> str:
        return await ask(self.loop.llm, prompt, self.system, str)

    async def think(self, must_call: bool) -> Reply:
        """The model's next reply, added to the transcript."""
        loop, transcript = self.loop, self.transcript
        self._room = loop.llm.name_and_room()[1]
        if count := await loop.history._prepare(transcript, self._room, self._summarise):
            announce(events.HistoryCompacted, count, transcript.summary)
        offered = [
            {"name": t.name, "description": t.description, "parameters": t.parameters} for t in self.tools.values()
        ]
        reply = await ask_with_tools(loop.llm, self._view, self.system, offered, must_call, loop.code_tool)
        for place, call in enumerate(reply.calls):
            if not call["id"] or call["id"] in self._ids:
                # Nine letters and digits, which is the only form that Mistral's servers take.
                call["id"] = digest([len(transcript.exchanges), place], 5)[:9]
            self._ids.add(call["id"])
        turn = {"role": "assistant", "content": reply.text or None, **reply.extra}
        transcript.exchanges.append(exchange := Exchange())
        exchange.add(turn | {"tool_calls": list(map(_sent_back, reply.calls))} if reply.calls else turn)
        if loop.token_budget is not None:
            self.tokens += sum(map(size_of, self._view(self._room))) + tokens(f"{self.system}{offered}")
        thought = next((text for text in reply.extra.values() if isinstance(text, str)), "")
        if thought := thought or (reply.text if reply.calls or loop.require_final_answer else ""):
            announce(events.Thought, thought)
        return reply

    def _view(self, room: int, closing: str = "") -> Any:
        return self.transcript.view(self.loop.history._room(room), closing)

    async def act(self, calls: list[Call]) -> None:
        for call in calls:
            announce(events.ToolCalled, call["id"], call["name"], call["arguments"])
        await self.observe(
            calls, await carry_out(calls, dict(self.tools), self.deps, self.loop.tool_retries, self.loop.sequential)
        )

    async def observe(self, calls: list[Call], outcomes: list[Outcome]) -> None:
        exchange = self.transcript.exchanges[-1]
        for call, outcome in zip(calls, outcomes, strict=True):
            text = self._bounded(call, outcome)
            exchange.add({"role": "tool", "tool_call_id": call["id"], "content": text})
            announce(events.ToolReturned, call["id"], call["name"], text, bool(outcome.get("error")))
        if urls := [url for outcome in outcomes for url in outcome.get("images", ())]:
            exchange.add(
                {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}} for url in urls]}
            )
        self.batches.append(digest([[[call["name"], sorted(call["arguments"].items())] for call in calls], outcomes]))
        # An answer that was given beside calls which failed was written without knowing that.
        if any(outcome.get("error") for outcome in outcomes):
            self.answer = None

    def _bounded(self, call: Call, outcome: Outcome) -> str:
        text: str = outcome["text"]
        if len(text) <= self._output_limit():
            return text
        name = f"{call['name']}-{digest(text, 3)}"
        if name not in self._artifacts:
            self._keep(name, text)
            announce(events.ArtifactSaved, name, text)
        return (
            f'{shorten(text, self._output_limit())}\n[All {len(text):,} characters are kept as the artifact "{name}".]'
        )

    def _keep(self, name: str, text: str) -> None:
        self._artifacts[name] = text
        doc = "Gives part of a long result that was kept, from the character `start` on."
        self.tools.setdefault("read_artifact", tool(unrecorded_tool(self._read_artifact, "read_artifact", doc)))

    async def conclude(self) -> str:
        """An answer from what there is, with no tools on offer."""
        return await ask(self.loop.llm, lambda room: self._view(room, self.loop.conclude_prompt), self.system, str)


def _sent_back(call: Call) -> dict[str, Any]:
    function = {"name": call["name"] or "unnamed", "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
    return {"id": call["id"], "type": "function", "function": function, **call.get("extra", {})}
