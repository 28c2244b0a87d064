"""The package works when it is installed away from the checkout, with its core dependencies alone."""

import shutil
import subprocess
import sys
from pathlib import Path

import pliant
import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.install


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_from_a_wheel_and_from_a_git_url(served, tmp_path):
    served.default = pliant.reply
    source = tmp_path / "source"
    shutil.copytree(ROOT / "rolebus", source / "rolebus", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m."],
    ):
        run("git", *command, cwd=source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python"]
    for origin in (next(tmp_path.glob("*.whl")), f"git+{source.as_uri()}"):
        run(*pip, "install", "--no-compile", origin)
        assert list(tmp_path.glob("env/lib/*/site-packages/rolebus/py.typed"))
        installed = [path.name for path in tmp_path.glob("env/lib/*/site-packages/*.dist-info")]
        assert len([name for name in installed if not name.startswith("rolebus-")]) <= 35
        assert "Tests passed: 1." in run("env/bin/rolebus", "run", "software", "Write is_even(n).")
        run(*pip, "uninstall", "--yes", "rolebus")
