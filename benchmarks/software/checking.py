"""What a task's checks can use. This file's text is put before them, and runs in the sandbox."""

import contextlib
import json  # noqa: F401
import os
import re  # noqa: F401
import shutil
import subprocess
from pathlib import Path


def equal(found, wanted):
    assert found == wanted, f"Wanted {wanted!r:.1000}, found {found!r:.1000}"


def raises(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"No {kind.__name__} for {arguments}")


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _shell(command, status, stdin):
    print("$", command)
    done = subprocess.run(command, shell=True, input=stdin, capture_output=True, text=True)
    assert done.returncode == status, f"Exit status {done.returncode}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done


def run(command, status=0, stdin=""):
    """The lines that a shell command prints. It must exit with `status`."""
    return _shell(command, status, stdin).stdout.splitlines()


def refuses(command, status, stdin=""):
    """The command's message on stderr, which must not be a crash."""
    message = _shell(command, status, stdin).stderr
    assert message.strip() and "Traceback" not in message, message
    return message


@contextlib.contextmanager
def browser():
    from playwright.sync_api import sync_playwright

    # Debian's launcher script needs /etc/chromium.d, which the sandbox does not have.
    program = shutil.which("chromium", path=f"/usr/lib/chromium{os.pathsep}{os.environ['PATH']}")
    assert program, "Install chromium."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program).new_page()
