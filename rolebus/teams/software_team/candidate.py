"""A change that the tester checks, and the checks that run its program: the request's examples, and its entry point."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from rolebus.actions.testing import RunTests, is_document, is_test
from rolebus.files.change import Change
from rolebus.teams.examples import MAX_EXAMPLES, checked, examples_in
from rolebus.teams.software_team.handoffs import BugReport, Design, TestReport
from rolebus.text import listing, shorten
from rolebus.tools import Execution
from rolebus.tools.project.commands import run_command
from rolebus.tools.workspace import recorded

START_SECONDS = 10
_MISMATCH = "The code does not do what an example in the request shows."
# "f(2) returns 3" may tell how things are; "f(2) == 3" and "f(2) should return 3" tell how they are to be.
_DESCRIBES = re.compile(r"\)\s*(returns?|gives|is)\b")
# What a program may raise if it is only called with the wrong arguments.
_WRONG_CALL = re.compile(r"^(Value|Index|FileNotFound|EOF)Error", re.MULTILINE)
TRACEBACK = "Traceback (most recent call last)"
_COMMAND_SECONDS = 60
_INSTALLS_ITSELF = re.compile(r"""install .*(?<![\w/.])\.([\['"\s]|$)|(uv sync|poetry install|pdm install)""")
_WRONG_RESULT = re.compile(r"but gave|should print:|^E +(assert|AssertionError|Failed: DID NOT)", re.MULTILINE)


class Rejected(Exception):
    def __init__(self, reason: str, report: str = "", files: Sequence[str] = (), failing: Sequence[str] = ()) -> None:
        self.bug = BugReport(reason=reason, report=report, files=list(files), failing_tests=list(failing))
        self.bug.wrong_result = bool(_WRONG_RESULT.search(report)) and TRACEBACK not in report


def only_one(names: Sequence[str]) -> list[str]:
    """The file to blame, if there is no choice."""
    code = [name for name in names if not is_document(name)]
    return code if len(code) == 1 else []


@dataclass
class Candidate:
    """A change in the caller's draft. Each check adds to the `report`, or raises `Rejected`."""

    request: str
    change: Change
    design: Design
    is_bug: bool
    is_new: bool
    tests: RunTests
    report: TestReport = field(default_factory=TestReport)

    @property
    def code_files(self) -> list[str]:
        return [name for name, file in self.change.after.items() if file and not is_test(name)]

    @property
    def test_files(self) -> list[str]:
        return [name for name in self.change.after if is_test(name)]

    @property
    def as_installed(self) -> bool:
        """A new project gets no help that its own commands do not give."""
        return not self.is_new or bool(_INSTALLS_ITSELF.search(self.design.install))

    def text(self, name: str) -> str:
        return "" if (file := self.change.after[name]) is None or file.is_base64 else file.content

    async def execute(self, command: str, old: bool = False, seconds: float = _COMMAND_SECONDS) -> Execution:
        """With `old`, on the project as it was."""
        sandbox = self.tests.sandbox
        sandbox = sandbox.model_copy(update={"timeout_seconds": min(seconds, sandbox.timeout_seconds)})
        while True:
            install, over = self.tests.allow_install, self.change.before if old else None
            outcome = await run_command(sandbox, command, over=over, install=install, as_installed=self.as_installed)
            if not await self.tests.may_install(outcome.missing):
                return outcome.execution


def _lines(text: str) -> str:
    return "".join(f"\n{' '.join(line.split())}" for line in text.split("\n") if line.strip()) + "\n"


async def check_examples(work: Candidate) -> None:
    held = []
    for example in work.design.examples:
        execution = await work.execute(example.command)
        crashed = TRACEBACK in execution.stdout and "Error" not in example.prints
        if crashed or _lines(example.prints) not in _lines(execution.stdout):
            said = shorten(str(execution), 2000) or "nothing"
            report = f"`{example.command}` should print:\n{example.prints}\nIt printed:\n{said}"
            raise Rejected(_MISMATCH, report, only_one(work.code_files))
        held.append(f"`{example.command}` prints {example.prints!r}")
    if held := held + await _check_calls(work):
        work.report.findings.append("\n".join(["The request's examples hold.", *held]))


async def _check_calls(work: Candidate) -> list[str]:
    """The examples that are Python calls. Of several files that define the function, one must satisfy them."""
    request = work.request.replace("`", "")
    defined_in: dict[tuple[str, str], list[str]] = {}
    binding: set[tuple[str, str]] = set()
    for name in (name for name in work.code_files if name.endswith(".py")):
        binding.update(() if work.is_bug else examples_in(_DESCRIBES.sub(") was", request), work.text(name)))
        for example in dict.fromkeys(examples_in(request, work.text(name))):
            defined_in.setdefault(example, []).append(name)
    held = []
    for example, names in list(defined_in.items())[:MAX_EXAMPLES]:
        commands = [shlex.join(["python", "-c", checked(_import_of(name), [example])]) for name in names]
        executions = [await work.execute(command) for command in commands]
        if any(execution.ok for execution in executions):
            held.append(" == ".join(example))
        elif example not in binding and any([(await work.execute(each, old=True)).ok for each in commands]):
            work.report.findings.append(f"{' == '.join(example)} held before, and was taken for what had to change.")
        else:
            raise Rejected(_MISMATCH, shorten(executions[0].stdout, 2000), only_one(work.code_files))
    return held


def _import_of(name: str) -> str:
    """Python that gets all of a file's names, as a module if it can be one."""
    parts = PurePosixPath(name.removeprefix("src/")).with_suffix("").parts
    if all(map(str.isidentifier, parts)):
        folder, names = "src", f"vars(importlib.import_module({'.'.join(parts)!r}))"
    else:
        folder, names = str(PurePosixPath(name).parent), f"runpy.run_path({name!r})"
    return f"import importlib, runpy, sys\nsys.path.append({folder!r})\nglobals().update({names})"


def _entry_point(work: Candidate) -> str:
    """For a design without a start command. It may not be how the program wants to be called."""
    for name in (name for name in work.code_files if name.endswith(".py")):
        if name.endswith("/__main__.py"):
            return shlex.join(["python", "-m", ".".join(name.removeprefix("src/").split("/")[:-1]), "--help"])
        if work.is_new and re.search(r"(?m)^if __name__ ==", work.text(name)):
            return shlex.join(["python", name, "--help"])
    return ""


async def check_start(work: Candidate) -> None:
    if not (command := work.design.start or _entry_point(work)):
        return
    execution = await work.execute(command, seconds=START_SECONDS)
    said, crashed = shorten(execution.stdout.strip(), 1500), TRACEBACK in execution.stdout
    if execution.ok:
        found, work.report.start_command = "ran", command
    elif execution.timed_out and not crashed:
        found = f"was still running after {START_SECONDS} seconds, as a server would be"
    elif re.search(r"EACCES|\[Errno 13\]", said) and await _has_no_sockets(work):
        found = "could not be tried, since a Landlock sandbox has no sockets"
    elif work.design.start or "No module named" in said or (crashed and not _WRONG_CALL.search(execution.stdout)):
        raise Rejected(f"The program fails when it is started with `{command}`.", shorten(str(execution), 3000))
    else:
        found = "did not succeed, and no other way to start the program was tried"
    work.report.findings.append(f"`{command}` {found}.\n{said}".strip())


async def _has_no_sockets(work: Candidate) -> bool:
    return await recorded("check the sandbox", {}, work.tests.sandbox.check) == "landlock"


def check_readme(work: Candidate) -> None:
    design = work.design
    for name in (name for name in work.code_files if work.is_new and name.lower() == "readme.md"):
        text = " ".join(work.text(name).split())
        commands = [" ".join(command.split()) for command in (design.install, design.test, design.start)]
        if absent := [f"`{command}`" for command in commands if command not in text]:
            raise Rejected(f"{name} must give the plan's commands, and lacks {listing(absent)}.", files=[name])
