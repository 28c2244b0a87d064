"""The expressions in parameters, placeholders and direct calls. Nothing here runs them as Python."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Mapping
from typing import Any

from rolebus.actions.extraction import python_tree
from rolebus.text import suggestion

MAX_CHARS = 2000

VARIABLE = re.compile(r"\$([^\W\d]\w*)")
_CALL = r"""(?:await )?(?:(?:"[^"{}\n]{0,20}"|'[^'{}\n]{0,20}')\.(?=join\([^{}\n]{0,500}\$))?[^\W\d][\w.]{0,200}\("""
PLACEHOLDER = re.compile(rf"\{{((?:\$[^\W\d]|{_CALL})[^{{}}\n]{{0,500}})\}}")
_STRING_OR_VARIABLE = re.compile(rf""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|{VARIABLE.pattern}""")
MARK = "_dollar_"
CONSTANTS = {"true": True, "false": False, "null": None}
_PLAIN = (
    *(ast.Constant, ast.UnaryOp, ast.USub, ast.List, ast.Tuple, ast.Dict),
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Load, ast.keyword),
)


def _as_meant(string: str) -> str:
    """In a Windows path, a backslash starts no escape."""
    is_path = re.match(r""".([A-Za-z]:|\.\.?|~|%\w+%)\\(?!\\)""", string)
    return string.replace("\\", "\\\\") if is_path else string


def _statement(text: str) -> ast.stmt:
    if len(text) > MAX_CHARS:
        raise ValueError(f"it is longer than {MAX_CHARS:,} characters")
    try:
        marked = _STRING_OR_VARIABLE.sub(lambda found: MARK + found[1] if found[1] else _as_meant(found[0]), text)
        (statement,) = python_tree(marked).body
    except (SyntaxError, ValueError):
        raise ValueError("it cannot be read") from None
    return statement


def _plain(name: str) -> str:
    return name.removeprefix(MARK)


def parameters_of(arguments: ast.arguments) -> tuple[list[str], dict[str, ast.expr]]:
    names = [_plain(each.arg) for each in (*arguments.posonlyargs, *arguments.args)]
    defaults = dict(zip(reversed(names), reversed(arguments.defaults), strict=False))
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        names.append(_plain(each.arg))
        defaults |= {} if default is None else {names[-1]: default}
    return names, defaults


def read_parameters(text: str) -> tuple[list[str], dict[str, Any]]:
    function = _statement(f"def f({text}): pass")
    if not isinstance(function, ast.FunctionDef) or function.args.vararg or function.args.kwarg:
        raise ValueError("it cannot be read")
    names, defaults = parameters_of(function.args)
    if len(set(names)) < len(names):
        raise ValueError("it has a name twice")
    return names, {name: value_of(defaults[name], {}) for name in names if name in defaults}


def expression(text: str) -> ast.expr:
    statement = _statement(text.strip())
    # Python would read 1,000 as two numbers.
    is_number = re.search(r"^-?\d+,\d|\d,0\d\d", _STRING_OR_VARIABLE.sub("s", text.strip()))
    if not isinstance(statement, ast.Expr) or is_number:
        raise ValueError("it cannot be read")
    return statement.value


class Unset(ValueError):
    """The expression is valid, but names a value that is not there."""


def value_of(node: ast.expr | None, variables: Mapping[str, Any], depth: int = 0) -> Any:
    """A literal, a variable, or a part of one. Raises ValueError for anything else."""

    def of(part: ast.expr | None) -> Any:
        return value_of(part, variables, depth + 1)

    match node if depth < 20 else None:
        case ast.Constant(value=str() | int() | None as value):
            return value
        case ast.Constant(value=float(number)) if math.isfinite(number):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as operand):
            return -of(operand)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [of(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(of(name)): of(item) for name, item in zip(keys, values, strict=True)}
        case ast.Name(id=name):
            if _plain(name) in variables or name in CONSTANTS:
                return variables.get(_plain(name), CONSTANTS.get(name))
            raise Unset(f"${_plain(name)} is not set.{suggestion(_plain(name), variables)}".rstrip("."))
        case ast.Attribute(value=whole, attr=part):
            return _part(of(whole), part)
        case ast.Subscript(value=whole, slice=index):
            return _part(of(whole), of(index))
    raise ValueError("only literals, variables and their parts are supported")


def _part(whole: Any, index: Any) -> Any:
    try:
        return whole[index]
    except (LookupError, TypeError):
        raise Unset(f"the value has no part {index!r}") from None


def callee(node: ast.expr) -> str | None:
    """The name that an expression calls, such as `Agent.Playbook`."""
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return name
        case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=name)):
            return f"{owner}.{name}"
    return None


def arguments_of(call: ast.expr, variables: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    assert isinstance(call, ast.Call)
    named = {_plain(each.arg or ""): value_of(each.value, variables) for each in call.keywords}
    return [value_of(each, variables) for each in call.args], named


def is_plain(node: ast.expr) -> bool:
    """Whether it is a literal, a variable or a part of one; or a call by name with such arguments."""
    parts: list[ast.AST] = [node]
    if isinstance(node, ast.Call) and (name := callee(node)) and not name.startswith(MARK):
        parts = [*node.args, *node.keywords]
    nodes = [each for part in parts for each in ast.walk(part)]
    negated = (each.operand for each in nodes if isinstance(each, ast.UnaryOp))
    return all(isinstance(each, _PLAIN) for each in nodes) and all(isinstance(each, ast.Constant) for each in negated)


def _free_names(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return {node.id for node in names} - bound - {node.arg for node in nodes if isinstance(node, ast.arg)}


def names_used(text: str) -> set[str]:
    """The names that an expression needs. A variable's begins with `MARK`."""
    return _free_names(expression(text))


def names_needed(code: str) -> set[str]:
    return _free_names(python_tree(code)) - names_defined(code)


def names_defined(code: str) -> set[str]:
    """At its top level."""
    names, nodes = set(), list[ast.AST](python_tree(code).body)
    while nodes:
        match node := nodes.pop():
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.Name(ctx=ast.Store()):
                names.add(node.id)
            case ast.comprehension() | ast.Lambda():
                pass
            case _:
                nodes += ast.iter_child_nodes(node)
    return names
