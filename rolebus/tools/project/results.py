"""Reads which tests passed and failed from what a test runner printed."""

from __future__ import annotations

import re

from pydantic import BaseModel

from rolebus.text import listing, shorten

_MAX_LINE = 2000
_SHOWN_CHARS = 6000
_TIME = r"(?: \([\d.]+ ?m?s\))?"
# Each pattern's groups, joined with "::" from last to first, name a test.
_PASSED = [
    r"^PASSED (\S+::.+)$",  # pytest
    r"^(\w+) \(([\w.]+?)(?:\.\1)?\)(?:\n(?!\w+ \().*?)? \.\.\. ok$",  # unittest
    r"^ *ok \d+ (?:- )?((?:(?! # (?:SKIP|TODO)).)+)$",  # TAP, as from node --test
    rf"^ *[✔✓] ((?:(?! # (?:SKIP|TODO)).)+?){_TIME}$",  # node --test, Jest, Mocha
    r"^test (.+?)(?: \(line \d+\))?(?: - should panic)? \.\.\. ok$",  # cargo
    r"^ *--- PASS: (\S+)",  # go
]
_FAILED = [
    r"^(?:FAILED|ERROR|SUBFAIL\w*(?:\[.*?\])? ?(?:\(.*?\))?) (\S+::\w+\[.*?\]|\S+::\w+|\S+\.py)(?: - .*)?$",
    r"^(?:FAIL|ERROR): (\w+) \(([\w.]+?)(?:\.\1)?\)",
    r"^ *not ok \d+ (?:- )?((?:(?! # TODO).)+)$",
    rf"^ *[✖✕] (?!failing tests:)(.+?){_TIME}$",
    r"^ *(?:● (?!Console$)(?:.+ › )?|FAIL +\S+ > (?:.+ > )?)(.+)$",  # noqa: RUF001 - Jest's own sign; and Vitest
    r"^test (.+?)(?: \(line \d+\))?(?: - should panic)? \.\.\. FAILED$",
    r"^ *--- FAIL: (\S+)",
]
# How many passed, by the runner's own count.
_COUNTS = [
    r"^(?:#|ℹ) pass (\d+)$",  # noqa: RUF001 - node's own sign
    r"^ *Tests:? .*?(\d+) passed",
    r"^ *(\d+) passing",
    r"^=* ?(?:\d+ \w+, )*(\d+) passed\b.* in [\d.]+s",
    r"^test result: \w+\. (\d+) passed",
]
_NOISE = re.compile(
    r"^(PASSED .*|.* \.\.\. ok| *\^+|E *|E +Use -v.*|collected \d+ items?|=+ [a-zA-Z ]+ =+|.*\[ *\d+%\])\n",
    re.MULTILINE,
)
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\n\n(?:OK|FAILED|NO TESTS RAN)(.*)$", re.MULTILINE)
_NONE_PASSED = re.compile(
    r"^=* ?(no tests ran|\d+ (skipped|deselected)[\w, ]*) in [\d.]+s|\[no test files\]", re.MULTILINE
)


class TestRun(BaseModel, defer_build=True):
    """One run of a project's tests. `passed` is their count, or None if the runner is known only by its exit status.

    `passing` and `failing` name the tests, as far as the runner did.
    """

    __test__ = False

    command: str = ""
    exit_status: int = 0
    passed: int | None = 0
    passing: list[str] = []
    failing: list[str] = []
    output: str = ""
    stopped_early: bool = False

    @property
    def ok(self) -> bool:
        """Whether tests ran, and none failed."""
        return self.exit_status == 0 and not self.failing and self.passed != 0

    def __str__(self) -> str:
        if self.ok:
            return f"`{self.command}` succeeded." + (f" Tests passed: {self.passed}." if self.passed else "")
        if not self.command:
            return "No test ran, since no tests were found."
        failed = f"Failed: {listing(self.failing)}." if self.failing else "" if self.passed else "No test passed."
        return f"`{self.command}` did not succeed. {failed}\n{self.output}".strip()


def name_of(test: str) -> str:
    """What stays the same when a test moves to another file, or gets other parameters."""
    return test.partition("[")[0].rpartition("::")[2]


def is_one_test(test: str) -> bool:
    """A file that cannot be loaded is reported like a test."""
    return not re.search(r"\.(py|[cm]?[jt]sx?)$|_FailedTest|^Test suite failed to run$", test)


def _named(patterns: list[str], output: str) -> list[str]:
    found = (match for pattern in patterns for match in re.finditer(pattern, output, re.MULTILINE))
    return list(dict.fromkeys("::".join(reversed(match.groups())) for match in found))


def read_results(command: str, output: str, exit_status: int) -> TestRun:
    plain = re.sub(r"\x1b\[[\d;]*m", "", output.replace("\r\n", "\n"))
    plain = "\n".join(shorten(line, _MAX_LINE) for line in plain.split("\n"))
    # A runner that succeeds may still print a failure, as the captured output of a test.
    failing = _named(_FAILED, plain) if exit_status or " ... FAILED" in plain or "= FAILURES =" in plain else []
    failed = set(failing)
    passing = [test for test in _named(_PASSED, plain) if test not in failed]
    counts = [int(count) for pattern in _COUNTS for count in re.findall(pattern, plain, re.MULTILINE)]
    counts += [max(int(ran) - sum(map(int, re.findall(r"\d+", rest))), 0) for ran, rest in _UNITTEST.findall(plain)]
    passed = (
        sum(counts)
        if counts and "PASSED " not in plain
        else len(passing) or (0 if failing or _NONE_PASSED.search(plain) else None)
    )
    # pytest's summary repeats its failures.
    shown = _NOISE.sub("", re.sub(r"(?ms)^=+ short test summary info =+$.*?(?=^=+ .* in [\d.]+s)", "", plain))
    return TestRun(
        command=command,
        exit_status=exit_status,
        passed=passed,
        passing=passing,
        failing=failing,
        stopped_early="! stopping after" in plain or "Interrupted: " in plain,
        output=shorten(re.sub("([_=])\\1{3,}", r"\1\1\1", shown).strip(), _SHOWN_CHARS),
    )
