"""Actions that write code and run it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import Field

from rolebus.actions.action import Action
from rolebus.actions.extraction import blocks_in, extract_code, is_program, syntax_error
from rolebus.actions.programs import program_in
from rolebus.llm.asking import ask
from rolebus.llm.request import Hints
from rolebus.llm.window import single
from rolebus.runtime.context import current_scope, warn
from rolebus.schema import ALL, USER_REQUIREMENT, Message, since_idea
from rolebus.templates import render
from rolebus.text import shorten
from rolebus.tools import Execution, Sandbox
from rolebus.tools.sandbox.execution import no_code

WRITE_CODE = """{% if request %}
{{ request }}

{% endif %}
{% if code %}
Your last code was:
```python
{{ code }}
```

{% endif %}
{% if result %}
Running it gave:
```
{{ result }}
```

{% endif %}
{% if task and not failed %}
{{ task }}

{% endif %}
{% if failed %}
Find the cause, and write the whole corrected code. Reply with one ```python block.
{% else %}
Write this as complete Python code that needs no input from a person. Reply with one ```python block.
{% endif %}"""
_MAX_RESULT_CHARS = 4000


def python_in(reply: str) -> str:
    """The Python of a reply. Raises ValueError, for the model to hear, if there is none."""
    code = extract_code(reply)
    if problem := syntax_error(code):
        raise ValueError(f"it is not valid Python: {problem}")
    if not is_program(code):
        raise ValueError("it holds no Python code")
    return code


def _program_text(reply: str) -> str:
    """Blocks that name their files stay apart."""
    blocks = blocks_in(reply)
    if len(blocks) < 2 or not any(block.name for block in blocks):
        return python_in(reply)
    for block in blocks:
        if block.name.endswith(".py") and (problem := syntax_error(block.code)):
            raise ValueError(f"{block.name} is not valid Python: {problem}")
    return "\n\n".join(map(str, blocks))


def code_hints(attempt: int, start: str = "", **hints: Any) -> Hints:
    """For one block of Python. The embedded model is greedy at first, and samples in later attempts."""
    return Hints(f"```python\n{start}", "\n```", temperature=0.7 if attempt else 0, seed=10 * attempt, **hints)


async def ask_for_code(
    action: Action,
    prompt: str,
    *,
    attempt: int = 0,
    start: str = "",
    read: Callable[[str], str] = python_in,
    **hints: Any,
) -> str:
    return await ask(action.llm, single(prompt), action.system_messages(), read, code_hints(attempt, start, **hints))


class _SoFar(NamedTuple):
    """What a writer knows of this run: the user's words, its last code, and the results since the user last spoke."""

    requests: list[str]
    code: str
    result: Message | None
    failures: int


def _is_result(message: Message) -> bool:
    return isinstance(message.instruct_content, Execution)


def _so_far(cause: str) -> _SoFar:
    if (scope := current_scope()) is None:
        return _SoFar([], "", None, 0)
    memory = since_idea(scope.turn.role.get_memories())
    requests = [message.content for message in memory if message.cause_by == USER_REQUIREMENT]
    own = [n for n, message in enumerate(memory) if (message.cause_by, message.sent_from) == (cause, scope.turn.name)]
    if not own:
        return _SoFar(requests, "", None, 0)
    code = memory[own[-1]]
    # A writer that does not watch the runner has still to know, for a follow-up, how its code did.
    later = itertools.dropwhile(lambda message: message.id != code.id, scope.run.state.transcript)
    public = (message for message in later if ALL in message.send_to)
    result = next(filter(_is_result, itertools.chain(memory[own[-1] :], public)), None)
    recent = itertools.takewhile(lambda message: message.cause_by != USER_REQUIREMENT, memory[::-1])
    failures = itertools.takewhile(lambda message: not message.instruct_content.ok, filter(_is_result, recent))
    return _SoFar(requests, code.content, result, len(list(failures)))


class WriteCode(Action):
    """Writes Python code for a task. A reply that is not valid Python is asked for again.

    In a role, it also sees the user's request, its last code and how that did. Given only the result of its code, it
    repairs a failure, and says nothing to a success.

    Args:
        prompt: A Jinja2 template that can use `task`, `request`, `code`, `result` and `failed`.
        max_repairs: After this many repairs in a row have failed, it says nothing.
    """

    prompt: str = WRITE_CODE
    max_repairs: int = Field(default=3, ge=0)

    async def run(self, task: str, *, attempt: int = 0) -> str | None:
        requests, code, result, failures = _so_far(self.address_name())
        failed = result is not None and not result.instruct_content.ok
        is_result = result is not None and task == result.content
        if is_result and (not failed or failures > self.max_repairs):
            return None
        shown = result.content if result is not None and (is_result or result.content not in task) else ""
        prompt = render(
            self.prompt,
            task=task,
            request="\n\n".join(request for request in requests if request not in task or is_result),
            code=code,
            result=shorten(shown, _MAX_RESULT_CHARS),
            failed=is_result,
        ).strip()
        return await ask_for_code(self, prompt, attempt=attempt or max(failures - 1, 0), read=_program_text)


class RunCode(Action):
    """Runs the Python, JavaScript or shell code in a text, and gives what it printed and the files that it wrote.

    A block that names its file is saved in the workspace first.
    """

    sandbox: Sandbox = Field(default_factory=Sandbox, exclude=True)

    async def run(self, code: str) -> Execution:
        program = program_in(code)
        for block in program.passed_over:
            warn(f"{self.name} did not run this {block.language} block: {shorten(block.code, 80)}")
        if program.command is None:
            if program.files:
                await self.sandbox.run_saving(["python", "-c", ""], program.files)
            return no_code()
        return await self.sandbox.run_saving(program.command, program.files, program.script)
