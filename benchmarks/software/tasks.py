"""A task: the project that it starts from, and how a result is judged."""

import asyncio
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rolebus.tools import Sandbox

HERE = Path(__file__).parent
PASSED = "<passed>"


def git(folder, *words, stdin=None):
    settings = ["-c", "user.name=Owner", "-c", "user.email=owner@example.com", "-c", "commit.gpgsign=false"]
    command = ["git", "-C", folder, *settings, *words]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


@contextmanager
def copy_of(project):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        ignored = shutil.ignore_patterns(".git", ".rolebus", "__pycache__")
        yield shutil.copytree(project, Path(scratch, "project"), symlinks=True, ignore=ignored)


@dataclass(kw_only=True)
class Task:
    """`checks` and `preflight` are Python, with the names of checking.py, and with `files` as ORIGINAL."""

    name: str
    request: str
    follow_up: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    main: str | None = None  # Where the one-call baseline puts code that the model gave no file name.
    allow_install: bool = False
    packages: list[str] = field(default_factory=list)  # What the checks need, in an environment of their own.
    preflight: str | None = None  # Fails if this machine could not judge any solution.
    checks: str = ""

    def start(self, folder):
        """Makes the project as the team finds it: an empty folder, or a repository with one commit."""
        folder.mkdir()
        self.fill(folder)
        if any(folder.iterdir()):
            git(folder, "init", "--quiet")
            git(folder, "add", "--all", "--force")
            git(folder, "commit", "--quiet", "--message", "Start")

    def fill(self, folder):
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    def solve(self, folder, solutions):
        """Turns the starting project into a right one, if one is known. An empty file stands for a deleted one."""
        if solutions is None:
            return False
        shutil.copytree(solutions / self.name, folder, dirs_exist_ok=True)
        for name in self.files:
            if self.files[name] and not (folder / name).stat().st_size:
                (folder / name).unlink()
        return True

    def require_tools(self):
        if self.preflight and not (execution := self._execute(self.preflight)).ok:
            sys.exit(f"{self.name} cannot be judged in this machine's sandbox:\n{execution}")

    def judge(self, project, log):
        """Whether a copy of the project passes. What the checks printed goes to the file `log`."""
        with copy_of(project) as copy:
            execution = self._check(copy)
        log.write_text(str(execution), encoding="utf-8")
        return execution.ok and execution.stdout.endswith(f"{PASSED}\n")

    def _check(self, copy):
        python = sys.executable
        if self.packages:
            subprocess.run([python, "-m", "venv", copy.parent / "venv"], check=True)
            python = copy.parent / "venv/bin/python"
            install = ["install", "--quiet", "--disable-pip-version-check", *self.packages]
            subprocess.run([python, "-m", "pip", *install], check=True)
        return self._execute(self.checks, copy, python)

    def _execute(self, checks, folder=None, python=sys.executable):
        # The last line shows that the code under test did not end the checks early with exit status 0.
        parts = [(HERE / "checking.py").read_text(), f"ORIGINAL = {self.files!r}", checks, f"print({PASSED!r})"]
        sandbox = Sandbox(python=python, timeout_seconds=600, memory_mb=8192)
        return asyncio.run(sandbox.run_python("\n".join(parts), workspace=folder))


@dataclass(kw_only=True)
class Commit(Task):
    """Starts from a commit's parent. The commit's folder `tests` takes the place of the team's, and must pass."""

    repository: str
    commit: str
    tests: str
    clones: Path

    def fill(self, folder):
        self._export(f"{self.commit}^", folder)

    def solve(self, folder, solutions):
        self._export(self.commit, folder)
        return True

    def _check(self, copy):
        shutil.rmtree(copy / self.tests, ignore_errors=True)
        self._export(self.commit, copy, self.tests)
        return self._execute(f"print(run('PYTHONPATH=src:. python -m pytest -q {self.tests}')[-1])", copy)

    def _export(self, revision, folder, *paths):
        clone = self.clones / self.repository.split("/")[1]
        if not clone.is_dir():
            sys.exit(f"{self.name} needs a clone: git clone https://github.com/{self.repository} {clone}")
        with tarfile.open(fileobj=io.BytesIO(git(clone, "archive", revision, *paths))) as archive:
            archive.extractall(folder, filter="data")


def load(set_name, clones):
    tasks = {}
    for path in sorted((HERE / set_name).glob("*.toml")):
        fields = tomllib.loads(path.read_text(encoding="utf-8")) | {"name": path.stem}
        tasks[path.stem] = Commit(**fields, clones=clones) if "commit" in fields else Task(**fields)
    return tasks
