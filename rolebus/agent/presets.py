"""CodeAct and MemAct: the same loop, set up in two ways."""

from __future__ import annotations

import secrets
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from rolebus.actions.loop.loop import ToolLoop
from rolebus.agent import prompts
from rolebus.agent.agent import Agent
from rolebus.llm.asking import ask_typed
from rolebus.llm.request import Hints
from rolebus.llm.window import single
from rolebus.runtime.context import warn
from rolebus.runtime.gate import NoUsableReply
from rolebus.templates import render
from rolebus.text import shorten
from rolebus.tools.builtin import execute_python


class CodeAct(Agent):
    """Solves tasks by running Python in the sandbox. Give your own `execute_python` tool to change how it runs."""

    system_prompt: str = Field(default=prompts.CODEACT, exclude=True)

    def _loop(self, **changes: Any) -> ToolLoop:
        loop = super()._loop(**changes)
        if not any(getattr(tool, "name", "") == execute_python.name for tool in loop.tools):
            loop.tools.insert(0, execute_python)
        loop.code_tool = execute_python.name
        return loop


class _Update(BaseModel):
    model_config = ConfigDict(title="MemoryUpdate", defer_build=True)

    tasks: list[str] = []
    context: list[str] = []
    insights: list[str] = []
    references: list[str] = []
    relationships: list[str] = []
    forget: list[str] = []


_LISTS = [name for name in _Update.__pydantic_fields__ if name != "forget"]


class MemAct(Agent):
    """An agent that keeps lists of notes in its prompt, and updates them after each answer.

    Args:
        session: A name under which the notes last, in the ledger. Without it, they last as long as this object.
        max_entries: How many of the latest exchanges it keeps. A fact stays until the model forgets it.
        remember_prompt: What asks for the update.
    """

    session: str | None = Field(default_factory=lambda: f"memact-{secrets.token_hex(16)}", exclude=True)
    max_entries: int = Field(default=20, ge=1, exclude=True)
    remember_prompt: str = Field(default=prompts.REMEMBER, exclude=True)
    notes: dict[str, list[str]] = {name: [] for name in (*_LISTS, "history")}

    def render_persona(self, setting: str) -> str:
        return f"{super().render_persona(setting)}\n{render(prompts.MEMORY, lists=self.notes)}".strip()

    async def work(self, task: str) -> Any:
        # The notes are what it remembers; a session's whole conversation would outgrow any window.
        self.rc.memory.clear()
        self.rc.memory.add_batch(self.rc.news)
        answer = await super().work(task)
        memory = render(prompts.MEMORY, lists=self.notes)
        prompt = single(render(self.remember_prompt, memory=memory, task=task, answer=answer, names=_LISTS))
        try:
            update = (
                await ask_typed(self.llm, prompt, [], _Update, Hints(temperature=0, show_schema=False))
            ).model_dump()
        except NoUsableReply as error:
            warn(f"{self.name} keeps the user's words as they are, since it could not make notes of them. {error}")
            update = {"forget": [], "context": [f"The user said: {task}"]}
        update["history"] = [f"The user said: {shorten(task, 200)} You answered: {shorten(answer, 200)}"]
        for name, entries in self.notes.items():
            new = (" ".join(entry.split()) for entry in update.get(name, ()))
            kept = dict.fromkeys([*(entry for entry in entries if entry not in update["forget"]), *filter(None, new)])
            self.notes[name] = list(kept)[-self.max_entries if name == "history" else 0 :]
        return answer
