"""Runs a workspace's tests with pytest in the sandbox, and reads what pytest itself counted."""

from __future__ import annotations

import json
import re

from pydantic import BaseModel, ValidationError

from rolebus._text import shorten
from rolebus.errors import UsageError
from rolebus.tools import Sandbox
from rolebus.tools.workspace import Workspace

_MARK = "rolebus-test-report:"

# Runs under the user's interpreter, which may have pytest but not rolebus. A test that hangs fails by itself, so
# that the report can name it.
_RUNNER = """
import contextlib, io, json, os, signal, sys
mark, seconds, own = json.load(sys.stdin)
try:
    import pytest
except ImportError:
    print(mark + "null")
    sys.exit()
report = {"passed": [], "failed": {}}

def too_slow(*_):
    pytest.fail("It ran for %g seconds without ending." % seconds, pytrace=False)

class Collector:
    def pytest_configure(self, config):
        config.addinivalue_line("python_files", os.path.basename(own) or "test_*.py")

    def pytest_runtest_logstart(self):
        if hasattr(signal, "setitimer"):
            signal.signal(signal.SIGALRM, too_slow)
            signal.setitimer(signal.ITIMER_REAL, seconds)

    def pytest_runtest_logfinish(self):
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, 0)

    def note(self, found):
        text = found.longreprtext
        report["failed"][found.nodeid] = text if len(text) < 1500 else text[:500] + "\\n...\\n" + text[-1000:]

    def pytest_collectreport(self, report):
        if report.failed:
            self.note(report)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.note(report)
        elif report.passed and report.when == "call":
            passed.append(report.nodeid)

passed = report["passed"]
sys.path[:0] = [os.getcwd(), os.path.abspath("src")]
configured = any(map(os.path.exists, ["pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"]))
options = ["--tb=short", "--maxfail=20", "--color=no", "-p", "no:cacheprovider", "--rootdir=.", "--confcutdir=."]
options += ["-p", "no:rolebus", "--continue-on-collection-errors"]
with contextlib.redirect_stdout(io.StringIO()) as said:
    status = int(pytest.main(options + ([] if configured else ["-c", os.devnull]) + ["."], plugins=[Collector()]))
if status and not report["failed"]:
    report["failed"]["pytest"] = "No test ran." if status == 5 else said.getvalue()[-1500:]
own_passed = sum(test.startswith(own + "::") for test in passed)
print("\\n" + mark + json.dumps({"passed": len(passed), "own_passed": own_passed, "failed": report["failed"]}))
"""


class TestRun(BaseModel):
    """`failed` holds each failure's traceback, by test id. `own_passed` counts the team's own test file alone."""

    passed: int = 0
    own_passed: int = 0
    failed: dict[str, str] = {}

    @property
    def ok(self) -> bool:
        return self.own_passed > 0 and not self.failed

    def __str__(self) -> str:
        failures = [f"{test} failed:\n{shorten(text, 800)}" for test, text in list(self.failed.items())[:3]]
        return "\n\n".join([f"Tests passed: {self.passed}. Failed: {len(self.failed)}.", *failures])


def _steady(text: str) -> str:
    """A traceback without what differs between equal runs, and without pytest's own frames and advice."""
    text = re.sub(r" at 0x[0-9a-f]+", "", text)
    noise = re.compile(r"\s*\^+$|E\s*$|E\s+Use -v|Hint: make sure|Traceback:$|ImportError while importing|.*importlib")
    return "\n".join(line for line in text.split("\n") if not noise.match(line))


async def run_tests(sandbox: Sandbox, own: str) -> TestRun:
    stdin = json.dumps([_MARK, sandbox.timeout_seconds / 4, own])
    execution = await sandbox.run_python(_RUNNER, workspace=Workspace().root, stdin=stdin)
    _, found, report = execution.stdout.rpartition(_MARK)
    if report.strip() == "null":
        raise UsageError("The tests need pytest in the interpreter that runs the code. Install it there, and resume.")
    try:
        run = TestRun.model_validate_json(report.partition("\n")[0]) if found and execution.ok else None
    except ValidationError:
        run = None
    if run is None:
        return TestRun(failed={"pytest": f"The process ended before the tests did.\n{shorten(str(execution), 1500)}"})
    failed = {test: _steady(text) for test, text in run.failed.items()}
    if own and not run.own_passed and not any(test.startswith((own, "pytest")) for test in failed):
        failed[own] = "None of its tests ran."
    return run.model_copy(update={"failed": failed})
