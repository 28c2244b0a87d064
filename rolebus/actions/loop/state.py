"""`LoopState`: one run of the tool loop, with its transcript and the steps that the loop is made of."""

from __future__ import annotations

import json
from contextvars import ContextVar
from typing import Any

from rolebus import events
from rolebus.actions.loop import prompts
from rolebus.actions.loop.answers import model_for, read_answer, typed_tool
from rolebus.actions.loop.calling import Outcome, call_tools
from rolebus.actions.loop.history import Exchange, Transcript
from rolebus.actions.loop.iterations import Iterations, emit_once
from rolebus.errors import UsageError
from rolebus.ledger.packing import digest
from rolebus.llm.asking import ask, ask_with_tools, schema_of
from rolebus.llm.calls import ToolCallDict as Call
from rolebus.llm.request import Reply
from rolebus.llm.window import Prompt, size_of, tokens
from rolebus.runtime import gate
from rolebus.runtime.context import here, warn
from rolebus.templates import render
from rolebus.text import shorten
from rolebus.tools.tool import Tool, Toolset, tool, unrecorded_tool

active: ContextVar[LoopState | None] = ContextVar("rolebus_tool_loop", default=None)


async def granted(given: list[Any], allowed: list[str] | None) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for each in given:
        for found in await each.list_tools() if isinstance(each, Toolset) else [each]:
            if tools.setdefault(found.name, found) is not found:
                raise UsageError(f'Two tools are named "{found.name}". Rename one: tool(function, name=...).')
    # The grants of the runs around it hold too, so that no child or worker has more than its parent.
    grants = [allowed, *(at.run.options.allowed_tools for at in here().outwards())]
    for name in allowed or here().run.options.allowed_tools or ():
        if name not in tools:
            warn(f'The tool "{name}" is allowed, but there is none of that name.')
    return {name: found for name, found in tools.items() if all(name in grant for grant in grants if grant is not None)}


class LoopState:
    def __init__(self, loop: Any, task: Prompt, label: str, tools: dict[str, Tool], deps: Any) -> None:
        """`loop` is the `ToolLoop`. `label` tells this run of it from those in concurrent branches."""
        scope, outer = here(), active.get()
        self.loop, self.turn = loop, scope.turn
        self.iterations: Iterations = outer.iterations if outer and outer.turn is scope.turn else Iterations()
        # The same when the turn is entered again, whatever the prompts and the tools are by then.
        at = scope.call_site()
        self._id = scope.run.cache.marker_for(
            at._replace(previous=None) if at.sequential else at, "" if at.sequential else label
        )
        # The markers and keys of its latest replies, on which no call has followed yet.
        self._replies: list[tuple[str, str]] = []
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
            plain = unrecorded_tool(self._finish, loop.final_answer, "Gives your final answer, and ends the task.")
            tools[loop.final_answer] = plain if loop.output_type is None else typed_tool(plain, loop.output_type)

    def take_typed(self, reply: str) -> None:
        """A reply without calls is the answer if it has the type. Else the model is told what is wrong."""
        try:
            read_answer(reply, self.loop.output_type)
            self.answer = reply
        except ValueError as error:
            self.transcript.tell(render(prompts.WRONG_TYPE, problem=error, final_answer=self.loop.final_answer))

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
        self._room = (await loop.llm.name_and_room())[1]
        if count := await loop.history.prepare(transcript, self._room, self._summarise):
            emit_once(events.HistoryCompacted, count, transcript.summary)
        offered = [
            {"name": t.name, "description": t.description, "parameters": t.parameters} for t in self.tools.values()
        ]
        marker = f"{self._id}.{len(transcript.exchanges)}"
        if gate.is_recorded_at(here(), marker):
            reply = Reply(**await gate.recorded_at(here(), marker))
        else:
            reply = await ask_with_tools(loop.llm, self._view, self.system, offered, must_call, loop.code_tool)
        self._replies.append((marker, gate.last_key() or ""))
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
        if thought := reply.thought() or (reply.text if reply.calls or loop.require_final_answer else ""):
            emit_once(events.Thought, thought)
        return reply

    def _view(self, room: int, closing: str = "") -> Any:
        return self.transcript.view(self.loop.history.room(room), closing)

    async def act(self, calls: list[Call]) -> None:
        """Carries out the latest reply's calls. From here on, a resumed loop keeps the replies that it has had."""
        run, reply_key = self.turn.run, self._replies[-1][1]
        for marker, key in self._replies:
            if run.cache.markers.get(marker) != key:
                run.emit(events.MarkerRecorded, marker, key)
        self._replies = []
        for call in calls:
            emit_once(events.ToolCalled, call["id"], call["name"], call["arguments"])
        outcomes = await call_tools(
            calls, reply_key, dict(self.tools), self.deps, self.loop.tool_retries, self.loop.sequential
        )
        await self.observe(calls, outcomes)

    async def observe(self, calls: list[Call], outcomes: list[Outcome]) -> None:
        exchange = self.transcript.exchanges[-1]
        for call, outcome in zip(calls, outcomes, strict=True):
            text = self._bounded(call, outcome)
            exchange.add({"role": "tool", "tool_call_id": call["id"], "content": text})
            emit_once(events.ToolReturned, call["id"], call["name"], text, bool(outcome.get("error")))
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
            emit_once(events.ArtifactSaved, name, text)
        return (
            f'{shorten(text, self._output_limit())}\n[All {len(text):,} characters are kept as the artifact "{name}".]'
        )

    def _keep(self, name: str, text: str) -> None:
        self._artifacts[name] = text
        doc = "Gives part of a long result that was kept, from the character `start` on."
        self.tools.setdefault("read_artifact", tool(unrecorded_tool(self._read_artifact, "read_artifact", doc)))

    async def conclude(self) -> str:
        """An answer from what there is, with no tools on offer."""
        loop, kind = self.loop, self.loop.output_type

        def read(reply: str) -> str:
            if kind is not None:
                read_answer(reply, kind)
            return reply

        schema = None if kind is None else schema_of(model_for(kind))
        return await ask(
            loop.llm, lambda room: self._view(room, loop.conclude_prompt), self.system, read, schema=schema
        )

    def dump(self) -> dict[str, Any]:
        """The loop so far as JSON, for `load` in a later turn."""
        return {
            "turns": [exchange.turns for exchange in self.transcript.exchanges],
            "guidance": [list(entry) for entry in self.transcript.guidance],
            "batches": self.batches,
            "ids": sorted(self._ids),
            "artifacts": self._artifacts,
            "room": self._room,
        }

    def load(self, saved: dict[str, Any]) -> None:
        for turns in saved["turns"]:
            self.transcript.exchanges.append(exchange := Exchange())
            for turn in turns:
                exchange.add(turn)
        self.transcript.guidance = [(after, text) for after, text in saved["guidance"]]
        self.batches, self._ids = saved["batches"], set(saved["ids"])
        self._room = saved.get("room", self._room)
        for name, text in saved.get("artifacts", {}).items():
            self._keep(name, text)


def _sent_back(call: Call) -> dict[str, Any]:
    function = {"name": call["name"] or "unnamed", "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
    return {"id": call["id"], "type": "function", "function": function, **call.get("extra", {})}
