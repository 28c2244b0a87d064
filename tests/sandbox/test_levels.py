"""Bubblewrap, else Landlock, else a question or a refusal."""

import os
import select
import subprocess
import sys

import pytest
from pydantic import ValidationError

from rolebus.errors import UsageError
from rolebus.tools.sandbox import Sandbox

CHECK_TWICE = """
from rolebus.errors import SandboxUnavailable
from rolebus.tools.sandbox import Sandbox, landlock
{setup}
for _ in range(2):
    try:
        print(Sandbox().check())
    except SandboxUnavailable as error:
        print("refused:", error)
"""
OLD_KERNEL = "landlock.abi_version = lambda: 1"


@pytest.fixture
def host(tmp_path):
    """Runs a new process whose bwrap is blocked, on a terminal where `typed` is typed. Returns stdout and screen."""
    blocked = tmp_path / "bwrap"
    blocked.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1")
    blocked.chmod(0o755)

    def run(setup: str = "", typed: bytes | None = None, **environment: str) -> tuple[str, str]:
        keyboard, terminal = os.openpty()
        try:
            # Typed ahead, so it must count for nothing.
            os.write(keyboard, b"y\n")
            process = subprocess.Popen(
                [sys.executable, "-c", CHECK_TWICE.format(setup=setup)],
                env=os.environ | {"PATH": str(tmp_path)} | environment,
                stdin=subprocess.DEVNULL if typed is None else terminal,
                stdout=subprocess.PIPE,
                stderr=terminal,
            )
            screen = b""
            while typed is not None and b"[y/N]" not in screen and process.poll() is None:
                screen += os.read(keyboard, 4096) if select.select([keyboard], [], [], 0.1)[0] else b""
            os.write(keyboard, typed or b"")
            output, _ = process.communicate(timeout=30)
            assert process.returncode == 0
            os.write(terminal, b"\0")
            while b"\0" not in screen:
                screen += os.read(keyboard, 4096)
            return output.decode(), screen.decode()
        finally:
            os.close(keyboard)
            os.close(terminal)

    return run


def test_bubblewrap_comes_first():
    assert Sandbox().check() == "bubblewrap"


def test_landlock_stands_in_for_a_blocked_bubblewrap(host):
    assert host()[0] == "landlock\nlandlock\n"


def test_without_a_terminal_the_refusal_gives_the_reasons_and_the_ways_to_opt_in(host):
    output, screen = host(OLD_KERNEL)
    assert "[y/N]" not in screen
    assert "bubblewrap: bwrap: setting up uid map: Permission denied" in output
    assert "landlock: version 1" in output
    for way in ("--sandbox none", "ROLEBUS_SANDBOX=none", 'Sandbox(level="none")'):
        assert way in output


@pytest.mark.parametrize(("typed", "agreed"), [(b"Y\n", True), (b"\n", False), (b"\x04", False)])
def test_a_terminal_is_asked_once_and_the_default_is_no(host, typed, agreed):
    output, screen = host(OLD_KERNEL, typed)
    assert screen.count("[y/N]") == 1
    assert (output == "none\nnone\n") if agreed else (output.count("refused:") == 2)


def test_a_named_level_is_never_traded_for_a_weaker_one(host):
    output, screen = host(typed=b"y\n", ROLEBUS_SANDBOX="bubblewrap", PATH="/no/such/folder")
    assert output.startswith("refused:")
    assert "bwrap is not on PATH" in output
    assert "[y/N]" not in screen


def test_the_argument_wins_over_the_setting_whose_case_is_free(monkeypatch):
    monkeypatch.setenv("ROLEBUS_SANDBOX", "None")
    assert Sandbox().check() == "none"
    assert Sandbox(level="landlock").check() == "landlock"


def test_a_misspelt_setting_is_refused(monkeypatch):
    monkeypatch.setenv("ROLEBUS_SANDBOX", "off")
    with pytest.raises(UsageError, match='ROLEBUS_SANDBOX is "off"'):
        Sandbox().check()


@pytest.mark.parametrize(
    "settings",
    [{"level": "off"}, {"timeout_seconds": 0}, {"memory_mb": -1}, {"max_output_bytes": 0}, {"timeout": 1}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        Sandbox(**settings)
