"""Drafts of one piece of code: how each did in the sandbox, and which to keep."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rolebus.actions.extraction import tree_of
from rolebus.teams.examples import MISMATCH, Check, trial_of
from rolebus.text import shorten
from rolebus.tools import Sandbox

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


@dataclass
class Draft:
    code: str
    printed: str = ""
    problem: str = ""
    # For each example, and then for each test that the model wrote: "shown", "form" and "passed".
    examples: list[dict[str, Any]] = field(default_factory=list)
    tests: list[dict[str, Any]] | None = None
    faults: list[str] = field(default_factory=list)
    results: str | None = None

    @property
    def failure(self) -> str:
        return self.problem or ("\n".join([MISMATCH, *self.faults[:5]]) if self.faults else "")

    def behaviour(self) -> tuple[str | None, ...]:
        """Its result for each test, or its results as a script."""
        return tuple(outcome["form"] for outcome in self.tests) if self.tests else (self.results,)


def _results(printed: str, written: str | None, request: str) -> str | None:
    """A script's words are its own, so its numbers count, unless they only repeat the request's."""
    if written is None:
        return None
    given = {*_NUMBER.findall(request)}
    numbers = [f"{float(number):.10g}" for number in _NUMBER.findall(f"{printed}\n{written}") if number not in given]
    return " ".join(numbers or re.findall(r"\w+", f"{printed}\n{written}".casefold())) or None


async def _tried(sandbox: Sandbox, code: str, checks: list[Check]) -> dict[str, Any]:
    """Nothing that the code writes is kept."""
    execution = await sandbox.try_python(trial_of(code, checks, "report"))
    with contextlib.suppress(ValueError, KeyError, TypeError):
        found = json.loads(execution.stdout.rstrip().rpartition("\n")[2])
        if len(found["outcomes"]) == len(checks):
            return dict(found)
    problem = "It ended the process before its functions could be called." if execution.ok else str(execution)
    return {"printed": "", "problem": problem, "outcomes": [{"shown": "", "form": None, "passed": False}] * len(checks)}


async def checked_draft(sandbox: Sandbox, code: str, examples: list[Check], request: str = "") -> Draft:
    found = await _tried(sandbox, code, examples)
    pairs = zip(examples, found["outcomes"], strict=True)
    faults = [f"{example.claim}, but {outcome['shown']}" for example, outcome in pairs if not outcome["passed"]]
    lacking = (example.name for example in examples if f"name '{example.name}' is not defined" in "".join(faults))
    faults[:0] = [f"The function must be named `{name}`." for name in dict.fromkeys(lacking) if not found["problem"]]
    results = _results(found["printed"], found.get("written"), request)
    return Draft(code, found["printed"], found["problem"], found["outcomes"], None, faults, results)


async def run_tests(sandbox: Sandbox, drafts: list[Draft], tests: list[Check]) -> None:
    known = {draft.code: draft.tests for draft in drafts if draft.tests is not None}
    for draft in drafts:
        if draft.code not in known:
            known[draft.code] = (await _tried(sandbox, draft.code, tests))["outcomes"] if tests else []
        draft.tests = known[draft.code]


def without_asserts(code: str) -> str:
    """The tests that a model puts below its functions are its own guesses, and must not make right code fail."""
    body, lines = tree_of(code).body, code.split("\n")
    own = {node.name for node in body if isinstance(node, ast.FunctionDef)}
    for node in body[::-1]:
        calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
        if isinstance(node, ast.Assert) and not node.col_offset and any(getattr(f, "id", "") in own for f in calls):
            del lines[node.lineno - 1 : node.end_lineno]
    while len(lines) <= code.count("\n") and lines and lines[-1].strip()[:1] in ("", "#"):
        lines.pop()
    return "\n".join(lines)


def best_of(drafts: list[Draft]) -> Draft:
    """By the examples; then by how many samples behave alike; then by the model's tests, and the order."""
    passing = [draft for draft in drafts if not draft.failure]
    alike = Counter(draft.behaviour() for draft in passing)

    def rank(draft: Draft) -> tuple[Any, ...]:
        votes = sum(outcome["passed"] for outcome in draft.tests or ())
        backing = 0 if draft.failure else alike[draft.behaviour()] * (1 + votes)
        return not draft.problem, -len(draft.faults), backing, -draft.behaviour().count(None)

    return max(drafts, key=rank)


def doubt_about(drafts: list[Draft], tests: list[Check]) -> str:
    """Why the best of these drafts, which all fit the examples, may be wrong. Empty if they agree."""
    if len(drafts) < 2:
        return "Only one sample fits, so nothing confirms it."
    # An input on which one raises may well be one that the request does not allow.
    columns = zip(*(draft.behaviour() for draft in drafts), strict=True)
    compared = {place: {*forms} for place, forms in enumerate(columns) if None not in forms}
    if (place := next((place for place, forms in compared.items() if len(forms) > 1), None)) is None:
        return "" if compared else "The samples could not be compared on any input."
    if not tests:
        return "The samples give different results."
    results = dict.fromkeys(shorten((draft.tests or [])[place]["shown"], 80) for draft in drafts)
    return f"The samples disagree: {tests[place].call} {', or '.join(results)}."


def has_majority(drafts: list[Draft]) -> bool:
    """Whether so many behave alike that another sample would not change the choice."""
    return max(Counter(draft.behaviour() for draft in drafts).values(), default=0) >= 3


def special_cases(repair: Draft, before: Draft, examples: list[Check]) -> bool:
    """Whether a repair passes an example by writing out its arguments and its result, which the draft did not."""

    def constants(source: str) -> set[str]:
        values = (node.value for node in ast.walk(tree_of(source)) if isinstance(node, ast.Constant))
        return {repr(value) for value in values if value not in (0, 1, "", None)}

    new, present = constants(repair.code) - constants(before.code), constants(repair.code)
    failed = (example for example, outcome in zip(examples, before.examples, strict=True) if not outcome["passed"])
    written_out = ((constants(example.call), constants(example.test)) for example in failed)
    return any(given and wanted and given | wanted <= present and wanted & new for given, wanted in written_out)
