"""The `rolebus` command. Results go to stdout, and progress to stderr."""

from __future__ import annotations

import importlib.metadata
import io
import sys
from typing import Annotated

import typer

from rolebus.cli import check, cluster, join, ledger_commands, resume, run, serve
from rolebus.errors import RolebusError, UsageError
from rolebus.text import printable

# Typer's own tracebacks can show local variables, which may hold a key.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _command in (
    *(run.run, check.check, ledger_commands.runs, ledger_commands.show, resume.resume, resume.answer),
    *(ledger_commands.diff, ledger_commands.undo, ledger_commands.cancel, resume.replay, resume.fork),
    *(ledger_commands.compare, ledger_commands.delete, join.join, cluster.worker, cluster.submit, serve.serve),
):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(importlib.metadata.version("rolebus"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Teams of LLM roles whose runs you can trust."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rolebus")
    except RolebusError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        sys.exit(f"Error: {printable(str(error))}")
