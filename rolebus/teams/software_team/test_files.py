"""The text of test files: one test in it, how that failed, and the opening that starts the embedded model off."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from rolebus.actions.extraction import syntax_error, tree_of
from rolebus.teams.examples import examples_in
from rolebus.teams.software_team.handoffs import Example
from rolebus.tools.project.results import TestRun, name_of

# The test with the request's own examples, which nobody may correct.
EXAMPLES = "test_examples"
ASSERTS = re.compile("assert|raises|expect")
_RUN = """def run(command):
    return subprocess.run(command, shell=isinstance(command, str), capture_output=True, text=True)"""
_NAME = re.compile(r"""\b(?:def|fn|func) (\w+)\(|\b(?:test|it)\((['"`])(.+?)\2""")
_MAX_EXAMPLES = 4


def sources(text: str, tests: Container[str]) -> Iterator[tuple[str, str]]:
    """These tests' lines in any language: the decorators, the line with the name, and what is indented under that."""
    lines = text.split("\n")
    for place, line in enumerate(lines):
        if (found := _NAME.search(line)) and (name := found[1] or found[3]) in tests:
            margin = line[: len(line) - len(line.lstrip())]
            first, end = place, place + 1
            while end < len(lines) and (not lines[end].strip() or re.match(rf"{margin}[ \t}})]", lines[end])):
                end += 1
            for above in range(place - 1, -1, -1):
                if not lines[above].strip():
                    break
                first = above if lines[above].startswith((f"{margin}@", f"{margin}#[")) else first
            yield name, "\n".join(lines[first:end]).rstrip()


def source(test: str, text: str) -> str:
    return next((lines for _, lines in sources(text, [test])), "")


@dataclass(frozen=True)
class Failure:
    """How a test failed, as far as pytest says: at which `line` of its own, and with what `error`."""

    name: str
    line: str
    error: str

    @classmethod
    def of(cls, test: str, run: TestRun) -> Failure:
        if test not in run.failing:
            return cls("", "", "")
        name = name_of(test)
        found = re.search(rf"(?m)^_+ (?:\w+\.)?{re.escape(name)}\b.*\n((?:(?![_=]{{3}}).*\n?)*)", run.output)
        details = found[1] if found else ""
        line, error = (re.search(pattern, details, re.MULTILINE) for pattern in ("^    (.*)", "^E +(.*)"))
        # Addresses and temporary folders differ from run to run.
        steady = re.sub(r"0x[0-9a-f]+|/tmp/\S+", "", error[1]) if error else ""
        return cls(name, line[1].strip() if line else "", steady)

    @property
    def is_mismatch(self) -> bool:
        """Whether the code gave a result, and the test expected another. No output at all is no result."""
        return " ==" in self.line and bool(re.match(r"(AssertionError: )?assert (?!'' ==)", self.error))


def without_expectation(test: str, failure: Failure) -> tuple[str, str]:
    """A test with a gap for the value that it wrongly expected, and its text up to that gap.

    Of a test that failed in another way, only the name stands. One with a table of cases is left whole.
    """
    if test.startswith("@"):
        return test, "@"
    if not (failure.is_mismatch and failure.line in test):
        return test.partition("\n")[0] + "\n    ...", test.partition(failure.name)[0] + failure.name
    (above, _, below), call = test.partition(failure.line), failure.line.partition(" ==")[0]
    return f"{above}{call} == ...{below}", f"{above}{call} =="


def opening(old: str, code_files: Mapping[str, str], request: str, commands: Sequence[Example]) -> str:
    """A Python test file up to its next test: what it had, the imports, and the request's own examples.

    Left to itself, a small model copies the code into its tests, and drops those that were there.
    """
    imports, checks = [], []
    is_script = bool(commands) or (
        not old and any(re.search(r"sys\.argv|argparse", code) for code in code_files.values())
    )
    for path, code in code_files.items():
        parts = PurePosixPath(path.removeprefix("src/")).with_suffix("").parts
        defined = (node.name for node in tree_of(code).body if isinstance(node, ast.FunctionDef | ast.ClassDef))
        names = [name for name in defined if name[0] != "_" and not re.search(rf"\b{name}\b", old)]
        called = any(f"{name}(" in request for name in names)
        if names and all(map(str.isidentifier, parts)) and (called or not is_script):
            imports.append(f"from {'.'.join(parts).removesuffix('.__init__')} import {', '.join(names)}")
        found = examples_in(request.replace("`", ""), code) if not old and imports else ()
        checks += [f"    assert {call} == {result}" for call, result in found]
    # In a file with other tests, it would go on about those.
    functions = re.findall(r"def ([a-z]\w*)", "\n".join(code_files.values())) if old else []
    subject = next((word for word in re.findall(r"\w+(?=\()|\w+_\w+", request) if word in functions), "")
    start = f"def test_{subject}_" if subject else "def test"
    if "unittest" in old:
        return "\n".join([*imports, old.rstrip()]).partition("\n\n\nif __name__")[0] + f"\n\n    {start}"
    needed = ["subprocess"] if is_script else ["pytest"] if not old or re.search("rais|Error", request) else []
    head = "\n".join([*(f"import {name}" for name in needed if f"import {name}" not in old), *imports, old])
    checks += [f"    assert {each.prints!r} in run({each.command!r}).stdout" for each in commands if not old]
    examples = "\n".join([f"def {EXAMPLES}():", *checks[:_MAX_EXAMPLES]]) if checks else ""
    return "\n\n\n".join(
        filter(None, [head.strip(), _RUN if is_script and "def run(" not in old else "", examples, start])
    )


def finished(cut: str) -> str:
    """A block of tests that was cut off, without the test in which that happened, if it has others."""
    starts = [found.start() for found in re.finditer(r"\n\s*\n *(?:def |@|#)", cut)]
    lines = [found.start() for found in re.finditer("\n", cut)]
    ends = [*starts[-1:], *reversed(lines)] if cut.count("def test") > 1 else reversed(lines)
    return next((cut[:end] for end in ends if not syntax_error(cut[:end].partition("\n")[2])), cut)
