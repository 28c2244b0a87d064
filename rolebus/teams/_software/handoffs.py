"""What the roles of the software team hand each other."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from pydantic import BaseModel, Field, field_validator

from rolebus.tools.workspace import relative


def is_test(path: str) -> bool:
    *folders, name = PurePosixPath(path).parts
    if {"tests", "test"} & set(folders):
        return True
    return name.startswith("test_") or name.endswith("_test.py") or name in ("conftest.py", "tests.py", "test.py")


def listed(files: dict[str, str]) -> str:
    return "\n\n".join(f"{path}:\n```python\n{code.rstrip()}\n```" for path, code in files.items())


class Spec(BaseModel):
    """From the product manager."""

    requirements: list[str] = Field(min_length=1)

    def __str__(self) -> str:
        return "\n".join(["Requirements:", *(f"- {line}" for line in dict.fromkeys(self.requirements))])


class PlannedFile(BaseModel):
    """A Python file to write, and the signatures that it makes public."""

    path: str
    defines: list[str]

    @field_validator("path")
    @classmethod
    def _importable(cls, path: str) -> str:
        plain = PurePosixPath(relative(path).replace("-", "_").replace(" ", "_"))
        if plain.suffix != ".py" or not all(part.isidentifier() for part in plain.with_suffix("").parts):
            raise ValueError(f'"{path}" must be the path of a Python module, such as shop/cart.py')
        return str(plain)

    @field_validator("defines")
    @classmethod
    def _signatures(cls, given: list[str]) -> list[str]:
        """Some models write the bodies too."""
        lines = [line for item in given for line in item.split("\n")]
        heads = [line for line in lines if re.match(r"\s*(async def|def|class) \w", line)]
        if any(line[:1].isspace() for line in lines if line not in heads):
            lines = heads
        return [line.strip().rstrip(":") for line in lines if line.strip()]


class Design(BaseModel):
    """From the architect: the files to write, each after those that it imports."""

    files: list[PlannedFile] = Field(min_length=1, max_length=30)

    def __str__(self) -> str:
        return "\n".join(["Design:", *(f"- {module.path}: {', '.join(module.defines)}" for module in self.files)])


class SourceFiles(BaseModel):
    """From the engineer: the whole text of each new or changed file, by path."""

    files: dict[str, str]

    @field_validator("files")
    @classmethod
    def _inside(cls, files: dict[str, str]) -> dict[str, str]:
        return {relative(path): code for path, code in files.items()}

    def __str__(self) -> str:
        return listed(self.files)


class BugReport(BaseModel):
    """From the tester: what failed, why, the files that it suspects, and all that were not there before the run."""

    report: str
    reason: str
    files: list[str]
    new_files: list[str] = []

    def __str__(self) -> str:
        return f"{self.report}\n{self.reason}".strip()


class Delivery(BaseModel):
    """The output of a run whose tests passed. Paths are relative to the workspace."""

    files: list[str]
    tests_passed: int
    corrected_tests: list[str]
    withdrawn_tests: list[str]
    originals: list[str]

    def __str__(self) -> str:
        lines = [f"Wrote {', '.join(self.files)}. Tests passed: {self.tests_passed}."]
        if self.corrected_tests:
            lines.append(
                f"These tests were judged wrong and rewritten, so read them: {', '.join(self.corrected_tests)}."
            )
        if self.withdrawn_tests:
            lines.append(f"These failing tests were judged wrong and commented out: {', '.join(self.withdrawn_tests)}.")
        if self.originals:
            lines.append(f"Copies of the files that were replaced: {', '.join(self.originals)}.")
        return "\n".join(lines)
