"""The ledger on SQLite 3.34, which RHEL 9 and Debian 11 have."""

import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from parts import role
from services import ROOT

from rolebus import Team, UsageError


def test_ledgers_are_made_migrated_shared_and_deleted_on_sqlite_3_34():
    old = ROOT / ".venv-sqlite/lib/libsqlite3.so.0"
    assert old.exists(), "The test needs SQLite 3.34. scripts/test installs it where it can."
    if not (own := re.search(r"/.*/libsqlite3\.so.*", Path("/proc/self/maps").read_text())):
        pytest.skip("This Python has SQLite built in, so another cannot take its place.")
    # Python's own comes second, for functions that its module links to and the old one lacks.
    options = {"env": {**os.environ, "LD_PRELOAD": f"{old} {own[0]}"}, "capture_output": True, "text": True}
    version = subprocess.run([sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"], **options)
    assert version.stdout.startswith("3.34.")
    stories = [Path(__file__).with_name(f"test_{name}.py") for name in ("migration", "writers")]
    chosen = ["-k", "not postgres", "-p", "no:cacheprovider", "--basetemp", Path("inner").absolute()]
    done = subprocess.run([sys.executable, "-m", "pytest", *stories, *chosen], **options)
    assert done.returncode == 0, done.stdout


def test_a_sqlite_that_is_too_old_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(UsageError, match=r"needs SQLite 3\.25"):
        Team([role("A", "Work")], ledger="runs.db").run_sync(idea="x")
    assert not Path("runs.db").exists()
