"""The `@playbook` functions of a file's Python fences, found without running them."""

from __future__ import annotations

import ast
import re
from typing import Any

from rolebus.actions.extraction import python_tree
from rolebus.playbooks.expressions import parameters_of, value_of
from rolebus.playbooks.program import Code, Place, Playbook

_MARKED = re.compile(r"^@playbook\b", re.MULTILINE)


def is_marked(code: Code) -> bool:
    return _MARKED.search(code.text) is not None


def _options(decorator: ast.expr, place: Place) -> dict[str, Any] | None:
    match decorator:
        case ast.Name(id="playbook"):
            return {}
        case ast.Call(func=ast.Name(id="playbook"), args=args, keywords=keywords):
            try:
                options = {str(each.arg): value_of(each.value, {}) for each in keywords}
            except ValueError:
                options = {"": None}
            triggers = options.get("triggers", [])
            sound = isinstance(triggers, list) and all(isinstance(each, str) for each in triggers)
            if args or not sound or options.keys() - {"triggers", "public"}:
                raise place.fault('@playbook takes only triggers=["..."] and public=True, written out.')
            return options
    return None


def functions_in(code: Code) -> list[Playbook]:
    def at(line: int | None) -> Place:
        return Place(code.place.file, code.place.line + (line or 1) - 1)

    try:
        tree = python_tree(code.text)
    except SyntaxError as error:
        raise at(error.lineno).fault(f"The Python is not valid: {error.msg}.") from None
    found = []
    for node in tree.body:
        for decorator in node.decorator_list if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else ():
            assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            if (options := _options(decorator, at(decorator.lineno))) is not None:
                names, defaults = parameters_of(node.args)
                playbook = Playbook(
                    name=node.name,
                    parameters=names,
                    defaults={name: _written(default) for name, default in defaults.items()},
                    description=ast.get_docstring(node) or "",
                    metadata={"public": bool(options.get("public"))},
                    triggers=options.get("triggers", []),
                    _place=at(node.lineno),
                    _function=node.name,
                )
                found.append(playbook)
    return found


def _written(default: ast.expr) -> Any:
    try:
        return value_of(default, {})
    except ValueError:
        return None
