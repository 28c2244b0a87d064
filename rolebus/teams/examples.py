"""The examples in a request, such as `f(2) == 4` or a doctest, as checks of the code."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rolebus.actions.extraction import tree_of
from rolebus.text import shorten

MAX_EXAMPLES = 30
MISMATCH = "The code does not do what the request's examples show:"

_MAX_CHARS = 500
_MAX_TESTS = 8
_MAX_MENTIONS = 200
_GIVES = re.compile(r"#?\s*(?:==>|==|=>|->|➞|→|=|(?:should )?returns?|gives|is)\s*(.+)", re.IGNORECASE)
_WORDS = {"true": "True", "false": "False"}


class Check(NamedTuple):
    """A call, an expression that tests its result as `_got`, and the claim in words. The first two are source."""

    call: str
    test: str
    claim: str

    @property
    def name(self) -> str:
        return self.call.partition("(")[0]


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


def _examples(request: str, names: str) -> Iterator[tuple[str, str]]:
    mentions = re.finditer(rf"(?<![\w.(])(?:{names})\(", request) if names else ()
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


def _functions(code: str) -> list[str]:
    return [node.name for node in tree_of(code).body if isinstance(node, ast.FunctionDef)]


def examples_in(request: str, code: str) -> Iterator[tuple[str, str]]:
    """Each call of one of the code's functions whose result the request gives, with that result, as source."""
    return _examples(request, "|".join(map(re.escape, _functions(code))))


def _equals(call: str, result: str) -> Check:
    return Check(call, f"_same(_got, {result})", f"{call} should give {result}")


def asserts_in(text: str) -> Iterator[Check]:
    """The lines that are an assert about a call of a function that is not built in."""
    for line in re.findall(r"(?m)^[ \t]*(?:>>> )?(assert\b.*)", text)[:_MAX_MENTIONS]:
        body = tree_of(line.rstrip("` ")).body
        if not body or not isinstance(body[0], ast.Assert):
            continue
        test = body[0].test
        calls = (node for node in ast.walk(test) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name))
        if (call := next((ast.unparse(c) for c in calls if not hasattr(builtins, ast.unparse(c.func))), None)) is None:
            continue
        source = ast.unparse(test)
        if source.startswith(f"{call} == ") and _is_literal(_expression(result := source.removeprefix(f"{call} == "))):
            yield _equals(call, result)
        else:
            yield Check(call, source.replace(call, "_got", 1), f"{source} should hold")


def _stated(request: str) -> dict[str, set[str]]:
    """The results that the request gives for each call. A report of a bug may give the wrong and the right one."""
    results: dict[str, set[str]] = {}
    for call, result in _examples(request.replace("`", ""), r"[A-Za-z_]\w*"):
        results.setdefault(call, set()).add(result)
    return results


def checks_in(request: str, code: str) -> list[Check]:
    """All of the request's examples, whatever the code defines. A name of one letter may be a formula's, as F(1) is."""
    defined = _functions(code)
    stated = (_equals(call, *results) for call, results in _stated(request).items() if len(results) == 1)
    found = [*stated, *asserts_in(request)]
    own = (c for c in dict.fromkeys(found) if c.name in defined or (len(c.name) > 1 and not hasattr(builtins, c.name)))
    return [*own][:MAX_EXAMPLES]


def beyond(tests: list[Check], examples: list[Check]) -> list[Check]:
    """The tests on other inputs than the examples. Where those take a result in any order, so do these."""
    known = {example.call for example in examples}
    tests = [*{test.call: test for test in tests if test.call not in known}.values()][:_MAX_TESTS]
    orderless = next((found[0] for each in examples if (found := re.match(r"(set|sorted)(?=\(_got\))", each.test))), "")
    return [test._replace(call=f"{orderless}({test.call})") for test in tests] if orderless else tests


def unread_examples(request: str, checks: list[Check]) -> str:
    """A sentence on an example of the request that is not among the checks, or nothing."""
    if call := next((call for call, results in _stated(request).items() if len(results) > 1), None):
        return f"The request gives several results for {call}, so that was not checked."
    calls = ["".join(check.call.replace('"', "'").split()) for check in checks]
    for line in re.findall(r"(?m)^[ \t]*(?:>>> |assert\b)(.*\(.*)", request):
        is_checked = any(call in "".join(line.replace('"', "'").split()) for call in calls)
        if not is_checked and not any(check in checks for check in asserts_in(f"assert {line}")):
            return f"The example {shorten(line.strip(), 100)} could not be checked."
    return ""


def trial_of(code: str, checks: list[Check], how: str) -> str:
    """A script that runs the code and the checks, by the function `how` of trial.py."""
    source = Path(__file__).with_name("trial.py").read_text(encoding="utf-8")
    return f"{source}\n{how}({code!r}, {[*map(list, checks)]!r})\n"


def checked(code: str, examples: list[tuple[str, str]]) -> str:
    """The code, made to fail if it disagrees with the examples."""
    return trial_of(code, [_equals(*example) for example in examples], "require")
