"""What the roles of the software team hand each other.

The docstrings of Spec, Design, PlannedFile and Example reach the model as part of their schemas.
"""

from __future__ import annotations

import graphlib
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from rolebus.text import listing
from rolebus.tools.workspace import relative

MAX_PLANNED_FILES = 100


def _section(title: str, lines: Iterable[object]) -> list[str]:
    items = [f"- {line}" for line in lines]
    return [f"{title}:", *items] if items else []


class HandOff(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Spec(HandOff):
    """From the product manager. `is_bug` says that the request is to mend behaviour that is wrong today."""

    requirements: list[str] = Field(min_length=1)
    assumptions: list[str] = []
    is_bug: bool = False

    def __str__(self) -> str:
        return "\n".join([*_section("Requirements", self.requirements), *_section("Assumptions", self.assumptions)])


class PlannedFile(HandOff):
    """A file to add, change or `delete`. It `defines` signatures that others use, and is written after its `needs`."""

    path: str
    purpose: str = ""
    defines: list[str] = []
    needs: list[str] = []
    delete: bool = False

    @field_validator("path")
    @classmethod
    def _inside(cls, path: str) -> str:
        return relative(path)

    def __str__(self) -> str:
        about = ["delete it" * self.delete, self.purpose, *self.defines]
        return f"{self.path}: {'; '.join(filter(None, about))}".removesuffix(": ")


class Example(HandOff):
    """An example from the request, as a shell command and what it must print."""

    command: str
    prints: str


class Design(HandOff):
    """From the architect. `install`, `test` and `start` are shell commands, and empty where there is none.

    `removes_tests` names those of the project's tests, or test files, that the request calls for deleting or renaming.
    """

    summary: str = ""
    notes: str = ""
    files: list[PlannedFile] = Field(min_length=1, max_length=MAX_PLANNED_FILES)
    install: str = ""
    test: str = ""
    start: str = ""
    examples: list[Example] = []
    removes_tests: list[str] = []

    @model_validator(mode="after")
    def _writable_in_some_order(self) -> Self:
        if len({file.path for file in self.files}) < len(self.files):
            raise ValueError("each file is to be listed once")
        try:
            graphlib.TopologicalSorter({file.path: file.needs for file in self.files}).prepare()
        except graphlib.CycleError as error:
            raise ValueError(f"the files {listing(error.args[1])} need each other") from None
        return self

    def __str__(self) -> str:
        commands = {"Install": self.install, "Test": self.test, "Start": self.start}
        lines = [self.summary, self.notes, *_section("Files", self.files)]
        lines += [f"{label}: {command}" for label, command in commands.items() if command]
        lines += _section("Examples", (f"`{each.command}` prints {each.prints!r}" for each in self.examples))
        return "\n".join(filter(None, [*lines, *_section("Tests that go, or are renamed", self.removes_tests)]))


class BugReport(HandOff):
    """To the author of some work: the `reason` why it comes back, and a `report` with the details.

    Attributes:
        files: Those to mend, as far as that is known.
        new_files: Those that were not there before the request.
        failing_tests: The tests that fail, and did not before.
        wrong_result: Whether the code ran, and gave something other than was expected.
        may_install: Whether the user has allowed installing dependencies.
    """

    report: str = ""
    reason: str
    files: list[str] = []
    new_files: list[str] = []
    failing_tests: list[str] = []
    wrong_result: bool = False
    may_install: bool = False

    def __str__(self) -> str:
        return f"{self.reason}\n{self.report}".strip()


class TestReport(HandOff):
    """From the tester, for the reviewer: `author`'s change has passed. `findings` says what was run and seen."""

    __test__ = False

    author: str = ""
    requirements: list[str] = []
    assumptions: list[str] = []
    diff: str = ""
    # What the author has said of the work.
    notes: list[str] = []
    test_command: str = ""
    # A command that started the program, for a design that names none.
    start_command: str = ""
    tests_passed: int = 0
    failing_before: list[str] = []
    corrected_tests: list[str] = []
    removed_tests: list[str] = []
    findings: list[str] = []

    def __str__(self) -> str:
        return "\n".join([*self.findings, *_about_tests(self)])


class Requirement(HandOff):
    """A requirement's `text`, with the `status` that the reviewer gave it and the `evidence` for that."""

    text: str
    status: Literal["met", "unmet", "unchecked"] = "unchecked"
    evidence: str = ""

    def __str__(self) -> str:
        return f"[{self.status}] {self.text}" + f" ({self.evidence})" * bool(self.evidence and self.status != "met")


class CodeReview(HandOff):
    """From the reviewer. `problems` are the other reasons not to merge the work."""

    requirements: list[Requirement] = []
    problems: list[str] = []

    @property
    def objections(self) -> list[str]:
        return [*(str(each) for each in self.requirements if each.status == "unmet"), *self.problems]

    def __str__(self) -> str:
        lines = [*_section("Requirements", self.requirements), *_section("Problems", self.problems)]
        return "\n".join([*lines, "Not approved." if self.objections else "Approved."])


class Delivery(HandOff):
    """The team's output. Unless it was `applied`, the project is as it was, and `files` are those of the attempt.

    Attributes:
        files: The paths that changed. Those that are gone are in `deleted` too.
        failing_before: Tests that failed before the change, and still do.
        corrected_tests: Tests of the project, and new ones that had failed, which were rewritten.
        removed_tests: Tests of the project that were deleted or renamed.
        install: With `test` and `start`, the project's shell commands.
    """

    summary: str = ""
    applied: bool = False
    files: list[str] = []
    deleted: list[str] = []
    requirements: list[Requirement] = []
    assumptions: list[str] = []
    tests_passed: int = 0
    failing_before: list[str] = []
    corrected_tests: list[str] = []
    removed_tests: list[str] = []
    findings: list[str] = []
    install: str = ""
    test: str = ""
    start: str = ""

    def __str__(self) -> str:
        files = (name + " (deleted)" * (name in self.deleted) for name in self.files)
        lines = [self.summary, *_section("Changed" if self.applied else "Attempted, and not applied", files)]
        lines += [*_section("Requirements", self.requirements), *_section("Assumptions", self.assumptions)]
        lines += [finding.partition("\n")[0] for finding in self.findings]
        return "\n".join(filter(None, [*lines, *_about_tests(self)]))


def _about_tests(report: TestReport | Delivery) -> list[str]:
    lists = {
        "These tests fail in the sandbox, and did before the change": report.failing_before,
        "These tests were rewritten, so read them": report.corrected_tests,
        "These tests of the project were deleted or renamed": report.removed_tests,
    }
    return [f"{label}: {listing(tests, 30)}." for label, tests in lists.items() if tests]
