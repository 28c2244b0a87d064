"""Reads Python source without running it: what it defines, and how much of it a prompt can hold."""

from __future__ import annotations

import ast
import re
import sys
import textwrap
from collections.abc import Iterable

from rolebus._text import shorten
from rolebus.actions.extraction import tree_of
from rolebus.teams._software.handoffs import listed

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def module_of(path: str) -> str:
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def unshadowed(path: str) -> str:
    """A path that does not hide a module of the standard library, which the code and pytest may need."""
    top = module_of(path).partition(".")[0]
    return path.replace(top, f"my_{top}", 1) if top in sys.stdlib_module_names or top == "pytest" else path


def public_names(code: str) -> list[str]:
    return [node.name for node in tree_of(code).body if isinstance(node, Definition) and node.name[0] != "_"]


def all_names(code: str) -> set[str]:
    """The functions, classes and methods, and the variables at the top level."""
    body = tree_of(code).body
    members = (item for node in body if isinstance(node, ast.ClassDef) for item in node.body)
    assigned = (part for node in body if isinstance(node, ast.Assign | ast.AnnAssign) for part in ast.walk(node))
    variables = {part.id for part in assigned if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    return variables | {node.name for node in (*body, *members) if isinstance(node, Definition)}


def signature_name(signature: str) -> str:
    found = re.match(r"\s*(?:(?:async|def|class)\s+)*([A-Za-z_]\w*)", signature)
    return found[1] if found else ""


def _head(node: Definition) -> str:
    if isinstance(node, ast.ClassDef):
        methods = [_head(item) for item in node.body if isinstance(item, Function) and not re.match("_[^_]", item.name)]
        return f"class {node.name}" + (f" with {', '.join(methods)}" if methods else "")
    return f"{node.name}({ast.unparse(node.args)})"


def outline(files: dict[str, str], limit: int = 6000) -> str:
    """A line for each file: its public signatures, or the start of its text."""
    lines = []
    for path, text in files.items():
        heads = [_head(n) for n in tree_of(text).body if isinstance(n, Definition) and n.name[0] != "_"]
        lines.append(f"- {path}: {'; '.join(heads) if path.endswith('.py') else ' '.join(text[:200].split())}")
    return shorten("\n".join(lines), limit)


def shown(files: dict[str, str], first: Iterable[str], limit: int) -> str:
    """The files of `first` in full while they fit in `limit` characters, and an outline of all the others."""
    whole = {}
    for path in first:
        if path in files and len(files[path]) <= limit:
            whole[path] = files[path]
            limit -= len(files[path])
    rest = {path: text for path, text in files.items() if path not in whole}
    return "\n\n".join(filter(None, [outline(rest), listed(whole)]))


def _span(node: Definition) -> slice:
    return slice(min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)]) - 1, node.end_lineno)


def find_function(code: str, name: str) -> Function | None:
    """The last function of this name; `Class::method` names one in a class."""
    *owners, own = name.split("::")
    body = tree_of(code).body
    for owner in owners:
        body = next((n.body for n in body if isinstance(n, ast.ClassDef) and n.name == owner), [])
    return next((n for n in reversed(body) if isinstance(n, Function) and n.name == own), None)


def text_of(code: str, node: Definition) -> str:
    return textwrap.dedent("\n".join(code.split("\n")[_span(node)]))


def replaced(code: str, node: Definition, new: str) -> str:
    lines = code.split("\n")
    lines[_span(node)] = textwrap.indent(new, " " * node.col_offset).split("\n") if new else []
    return "\n".join(lines)


def same_code(one: str, other: str) -> bool:
    return ast.dump(tree_of(one)) == ast.dump(tree_of(other))


def one_case_each(tests: str) -> str:
    """Splits a test that is only a row of asserts, so that one wrong case hides no other and costs no other."""
    taken = all_names(tests)
    for node in reversed(tree_of(tests).body):
        if not isinstance(node, ast.FunctionDef) or node.decorator_list or ast.unparse(node.args) or len(node.body) < 2:
            continue
        names = [f"{node.name}_{number}" for number in range(1, len(node.body) + 1)]
        only_asserts = all(isinstance(line, ast.Assert) for line in node.body)
        # Asserts that share an object from outside the test may depend on their order, which splitting keeps.
        if node.name.startswith("test") and only_asserts and not taken & set(names):
            cases = dict.fromkeys(ast.unparse(line) for line in node.body)
            split = (f"def {name}():\n    {case}" for name, case in zip(names, cases, strict=False))
            tests = replaced(tests, node, "\n\n\n".join(split))
    return tests


def without_error_tests(tests: str) -> str:
    """Drops the tests that only expect an exception, for a request that speaks of none."""
    for node in reversed(tree_of(tests).body):
        if isinstance(node, Function) and node.name.startswith("test"):
            plain = (line for line in node.body if not (isinstance(line, ast.With) and "raises(" in ast.unparse(line)))
            if checks_something(node) and not any(map(checks_something, plain)):
                tests = replaced(tests, node, "")
    return re.sub(r"\n{4,}", "\n\n\n", tests).rstrip() + "\n"


def withdrawn(tests: str, name: str) -> str:
    node = find_function(tests, name)
    if node is None:
        return tests
    note = "# Withdrawn: it failed, and was judged not to follow from the request."
    return replaced(
        tests, node, f"{note}\n{textwrap.indent(text_of(tests, node), '# ')}" + "\npass" * bool(node.col_offset)
    )


def checks_something(node: ast.AST) -> bool:
    """Whether a test has an assertion that could fail."""
    return any(
        (isinstance(part, ast.Assert) and not isinstance(part.test, ast.Constant))
        or (isinstance(part, ast.Attribute) and part.attr.startswith(("assert", "raises", "warns")))
        for part in ast.walk(node)
    )
