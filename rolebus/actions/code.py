"""Actions that write code and run it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import Field

from rolebus.actions.action import Action
from rolebus.actions.extraction import extract_code, is_program, syntax_error
from rolebus.llm.asking import ask
from rolebus.llm.request import Hints
from rolebus.llm.window import single
from rolebus.templates import render
from rolebus.tools import Execution, Sandbox

WRITE_CODE = """{{ task }}

Write this as complete Python code that needs no input from a person. Reply with one ```python block."""


def python_in(reply: str) -> str:
    """The Python of a reply. Raises ValueError, for the model to hear, if there is none."""
    code = extract_code(reply)
    if problem := syntax_error(code):
        raise ValueError(f"it is not valid Python: {problem}")
    if not is_program(code):
        raise ValueError("it holds no Python code")
    return code


async def ask_for_code(
    action: Action,
    prompt: str,
    *,
    attempt: int = 0,
    start: str = "",
    read: Callable[[str], str] = python_in,
    **hints: Any,
) -> str:
    """Asks for one block of Python. The embedded model is greedy at first, and samples in later attempts."""
    steering = Hints(f"```python\n{start}", "\n```", temperature=0.7 if attempt else 0, seed=10 * attempt, **hints)
    return await ask(action.llm, single(prompt), action.system_messages(), read, steering)


class WriteCode(Action):
    """Writes Python code for a task.

    `prompt` is a Jinja2 template that can use `task`. A reply that is not valid Python is asked for again.
    """

    prompt: str = WRITE_CODE

    async def run(self, task: str) -> str:
        return await ask_for_code(self, render(self.prompt, task=task))


class RunCode(Action):
    """Runs Python code that has been written, and gives what it printed."""

    sandbox: Sandbox = Field(default_factory=Sandbox, exclude=True)

    async def run(self, code: str) -> Execution:
        return await self.sandbox.run_python(extract_code(code) or code)
