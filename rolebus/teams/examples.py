"""The examples in a request, such as `f(2) == 4` or a doctest, as a check that follows the code."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from rolebus.actions.extraction import tree_of

MAX_EXAMPLES = 30
MISMATCH = "The code does not do what the request's examples show:"

_MAX_CHARS = 500
_MAX_MENTIONS = 200
_GIVES = re.compile(r"#?\s*(?:==>|==|=>|->|➞|→|=|(?:should )?returns?|gives|is)\s*(.+)", re.IGNORECASE)
_WORDS = {"true": "True", "false": "False"}

_CHECK = """
def _check_examples(examples):
    import math
    import sys

    def same(got, wanted):
        if isinstance(got, float) and isinstance(wanted, (int, float)):
            return math.isclose(got, wanted, rel_tol=1e-6, abs_tol=1e-9)
        if type(got) is type(wanted) and isinstance(got, (list, tuple)) and len(got) == len(wanted):
            return all(map(same, got, wanted))
        return got == wanted

    faults = []
    for shown, call, wanted in examples:
        try:
            got = call()
        except Exception as error:
            faults.append(f"{shown} should give {wanted!r}, but raised {type(error).__name__}: {error}")
        else:
            faults += [] if same(got, wanted) else [f"{shown} should give {wanted!r}, but gave {got!r:.300}"]
    if faults:
        sys.exit("\\n".join([MISMATCH, *faults[:5]]))
""".replace("MISMATCH", repr(MISMATCH))


def _expression(text: str) -> ast.expr | None:
    body = tree_of(text).body
    return body[0].value if len(body) == 1 and isinstance(body[0], ast.Expr) else None


def _is_literal(node: ast.expr | None) -> bool:
    try:
        return node is not None and ast.literal_eval(node) is not ...
    except (ValueError, TypeError, RecursionError):
        return False


def _call_at(line: str) -> tuple[ast.Call, str] | None:
    """The call of literals that the line starts with, and the rest of the line."""
    for end in (found.end() for found in re.finditer(r"\)", line)):
        if isinstance(call := _expression(line[:end]), ast.Call):
            plain = all(map(_is_literal, [*call.args, *(keyword.value for keyword in call.keywords)]))
            return (call, line[end:].strip()) if plain else None
    return None


def _value_in(text: str) -> ast.expr | None:
    """The literal that the text starts with, if the clause ends after it."""
    text = text.strip()
    for end in (found.start() for found in re.finditer(r"[,.;](?=\s|$)| (?:and|but|while) (?=[a-z_])|$", text)):
        if _is_literal(node := _expression(_WORDS.get(text[:end], text[:end]))):
            return node
    return None


def examples_in(request: str, code: str) -> Iterator[tuple[str, str]]:
    """Each call of one of the code's functions whose result the request gives, with that result, as source."""
    names = [node.name for node in tree_of(code).body if isinstance(node, ast.FunctionDef)]
    mentions = re.finditer(rf"(?<![\w.(])(?:{'|'.join(map(re.escape, names))})\(", request) if names else ()
    for _, mention in zip(range(_MAX_MENTIONS), mentions, strict=False):
        line, _, below = request[mention.start() : mention.start() + _MAX_CHARS].partition("\n")
        if (found := _call_at(line)) is None:
            continue
        call, rest = found
        doctest = not rest and request[max(mention.start() - 4, 0) : mention.start()] == ">>> "
        gives = _GIVES.fullmatch(rest)
        result = _expression(below.partition("\n")[0].strip()) if doctest else _value_in(gives[1]) if gives else None
        if result is not None and _is_literal(result):
            yield ast.unparse(call), ast.unparse(result)


def with_examples(code: str, request: str) -> str:
    """The code, made to fail if it disagrees with the request's examples. They hold only literals."""
    return checked(code, list(dict(examples_in(request, code)).items())[:MAX_EXAMPLES])


def checked(code: str, examples: list[tuple[str, str]]) -> str:
    listed = ", ".join(f"({call!r}, lambda: {call}, {result})" for call, result in examples)
    return f"{code}\n\n{_CHECK}\n_check_examples([{listed}])\n" if examples else code
