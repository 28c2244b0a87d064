"""The `rolebus` command. Results go to stdout, and progress to stderr."""

from __future__ import annotations

import importlib.metadata
import io
import sys
from typing import Annotated

import typer

from rolebus._text import printable
from rolebus.cli import check, clustering, joining, reading, resuming, run, serving
from rolebus.errors import RolebusError, UsageError

# Typer's own tracebacks can show local variables, which may hold a key.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (
    *(run.run, check.check, reading.runs, reading.show, resuming.resume, resuming.answer),
    *(reading.diff, reading.undo, reading.cancel, resuming.replay, resuming.fork, reading.delete),
    *(joining.join, clustering.worker, clustering.submit, serving.serve),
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
