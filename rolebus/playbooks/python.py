"""Runs an agent's Python: its fences, and the placeholders that are more than a variable or a playbook's call."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import inspect
import re
import sys
import traceback
import types
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

from rolebus.errors import UsageError, describe
from rolebus.playbooks import expressions
from rolebus.playbooks.execution import running
from rolebus.playbooks.metadata import set_options
from rolebus.playbooks.program import Agent, Code, Placeholder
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


def fences_to_run(agent: Agent, placeholders: list[Placeholder]) -> list[Code]:
    """All, if the agent has a `@playbook`. Else those that the placeholders need, and what these need above them."""
    if agent.functions:
        return agent.code_blocks
    needed, found = {name for part in placeholders for name in expressions.names_used(part.source)}, []
    needed -= {each.name for each in agent.playbooks}
    for code in reversed(agent.code_blocks):
        if needed & expressions.names_defined(code.text):
            needed |= expressions.names_needed(code.text)
            found.append(code)
    return found[::-1]


def run_fences(agent: Agent, fences: list[Code]) -> dict[str, Any]:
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
    for code in fences:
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


def _part(whole: Any, name: str) -> Any:
    return whole[name] if isinstance(whole, dict) else getattr(whole, name)


class _AsPlaceholder(ast.NodeTransformer):
    """As in a plain placeholder, `$order.items` is a key of `$order`, and a playbook's call needs no `await`."""

    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return ast.Call(ast.Name("__part", ast.Load()), [self.visit(node.value), ast.Constant(node.attr)], [])

    def visit_Call(self, node: ast.Call) -> ast.expr:
        # A method is no key.
        (self.generic_visit if isinstance(node.func, ast.Attribute) else self.visit)(node.func)
        node.args, node.keywords = [*map(self.visit, node.args)], [*map(self.visit, node.keywords)]
        is_async = isinstance(node.func, ast.Name) and inspect.iscoroutinefunction(self._names.get(node.func.id))
        return ast.Await(node) if is_async else node

    def visit_Await(self, node: ast.Await) -> ast.expr:
        value: ast.expr = self.visit(node.value)
        return value if isinstance(value, ast.Await) else ast.Await(value)


def evaluator(part: Placeholder, names: dict[str, Any]) -> Callable[[dict[str, Any]], Awaitable[str]]:
    """From the variables to the placeholder's text. Only the file's own text is compiled, never a variable's."""
    names = expressions.CONSTANTS | {"__part": _part} | names
    known = {"timestamp", *names, *dir(builtins)}
    for name in sorted(expressions.names_used(part.source) - known):
        if not name.startswith(expressions.MARK):
            advice = "Import or define it in a fence. A variable begins with $, and a tool's call must stand alone."
            raise part.place.error(f"{{{part.source}}} uses {name}, which the agent's Python does not have. {advice}")
    tree = ast.fix_missing_locations(ast.Expression(_AsPlaceholder(names).visit(expressions.expression(part.source))))
    try:
        code = compile(tree, part.place.file, "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except SyntaxError as error:
        raise part.place.error(f"{{{part.source}}} cannot be filled in: {error.msg}.") from None

    async def evaluate(variables: dict[str, Any]) -> str:
        given = {expressions.MARK + name: value for name, value in copy.deepcopy(variables).items()}
        try:
            value = eval(code, {"timestamp": datetime.now(), **names, **given})
            while inspect.isawaitable(value):
                value = await value
        except UsageError:
            raise
        except Exception as error:
            cause = describe(error).replace(expressions.MARK, "$")
            raise part.place.error(f"{{{part.source}}} cannot be filled in: {cause}") from error
        return as_text(value) if isinstance(value, dict | list | tuple) else str(value)

    return evaluate
