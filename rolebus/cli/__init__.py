"""The `rolebus` command. Results go to stdout, and progress to stderr."""

from __future__ import annotations

import io
import sys

import typer

from rolebus._text import printable
from rolebus.cli import check, run
from rolebus.errors import RolebusError, UsageError

# Typer's own tracebacks can show local variables, which may hold a key.
app = typer.Typer(
    help="Teams of LLM roles whose runs you can trust.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(check.check)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rolebus")
    except RolebusError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
