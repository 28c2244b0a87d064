"""Runs an agent's Python: its fences, and the placeholders that are more than a variable or a playbook's call."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import sys
import traceback
import types
from datetime import datetime
from typing import Any

from rolebus.errors import UsageError, describe
from rolebus.playbooks import expressions
from rolebus.playbooks.execution import running
from rolebus.playbooks.metadata import set_options
from rolebus.playbooks.program import Agent, Placeholder
from rolebus.schema import as_text
from rolebus.tools.tool import Tool, tool, tool_name


async def _say(to: str, text: object) -> None:
    running.get().say(str(text), to)


async def _call(name: str, /, *args: Any, **named: Any) -> Any:
    return await running.get().call_now(name, args, named)


async def _end_program() -> None:
    running.get().frame.ends_program = True


def _playbook(first: Any = None, /, **options: Any) -> Any:
    def mark(function: Any) -> Any:
        function.playbook_options = ({} if first is None else {"triggers": first}) | options
        return function

    return first if callable(first) else mark


def run_fences(agent: Agent) -> dict[str, Any]:
    """Returns the names that they define, with those that they are given."""
    module = types.ModuleType(f"_playbook_{len(sys.modules)}")
    sys.modules[module.__name__] = module
    vars(module).update(
        {
            "playbook": _playbook,
            "Say": _say,
            "EndProgram": _end_program,
            "ask_user": lambda prompt: running.get().ask_user(prompt),
            "SaveArtifact": lambda name, summary, content: running.get().save_artifact(name, summary, content),
            "LoadArtifact": lambda name: running.get().load_artifact(name),
            **{re.sub(r"\W+", "_", each.name): functools.partial(_call, each.name) for each in agent.playbooks},
        }
    )
    for code in agent.code_blocks:
        try:
            padded = "\n" * (code.place.line - 1) + code.text
            exec(compile(padded, code.place.file, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == code.place.file]
            line = lines[-1] if lines else getattr(error, "lineno", None) or code.place.line
            raise UsageError(f"{code.place.file}, line {line}: {describe(error)}") from error
    for each in agent.functions:
        # The parser has read only the arguments that are written out.
        set_options(each, getattr(vars(module)[each.name], "playbook_options", {}), [])
    return vars(module)


def functions_of(agent: Agent, names: dict[str, Any]) -> dict[str, Tool]:
    functions = {}
    for each in agent.functions:
        try:
            functions[each.name] = tool(names[each.name], name=tool_name(each.name))
        except UsageError as error:
            raise each.place.error(str(error)) from None
    return functions


class _Parts(dict[str, Any]):
    """As in any placeholder, `$order.id` is a key of `$order`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the value has no part {name!r}")
        return self[name]


def _with_parts(value: Any) -> Any:
    if isinstance(value, dict):
        return _Parts({key: _with_parts(item) for key, item in value.items()})
    return [_with_parts(item) for item in value] if isinstance(value, list) else value


async def evaluate(part: Placeholder, names: dict[str, Any], variables: dict[str, Any]) -> str:
    """Only the file's own text is compiled. A variable is passed as a value, whatever it holds."""
    tree = ast.Expression(expressions.expression(part.source))
    given = {name: _with_parts(value) for name, value in variables.items()}
    scope = {"timestamp": datetime.now(), **given, **names, **{expressions.MARK + name: given[name] for name in given}}
    try:
        value = eval(compile(tree, part.place.file, "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope)
        while inspect.isawaitable(value):
            value = await value
    except UsageError:
        raise
    except Exception as error:
        cause = describe(error).replace(expressions.MARK, "$")
        raise part.place.error(f"{{{part.source}}} cannot be filled in: {cause}") from error
    return as_text(value) if isinstance(value, dict | list | tuple) else str(value)
