"""The commands that need a ledger but no team: `runs`, `show`, `compare`, `diff`, `undo`, `cancel` and `delete`."""

from __future__ import annotations

import dataclasses
import json as json_format
import sys
from pathlib import Path
from typing import Annotated

import typer

from rolebus.cli import options, report
from rolebus.cli.launch import ledger_at
from rolebus.errors import UsageError
from rolebus.runs import Runs
from rolebus.text import printable, without_password


def runs(
    ledger: options.Ledger = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="How many to list; 0 lists all.")] = 20,
    json: options.Json = False,
) -> None:
    """List the runs, the newest first."""
    path = ledger_at(ledger)
    recorded = Runs(path)
    if ledger and isinstance(path, Path) and not path.exists():
        raise UsageError(f"There is no ledger {path}.")
    ids = recorded.ids()
    summaries, damage = [], None
    for run_id in ids[: limit or None]:
        try:
            summaries.append(recorded.summary(run_id))
        except UsageError as error:
            damage = error
    if json:
        rows = [summary.model_dump(mode="json", exclude={"messages", "steps"}) for summary in summaries]
        print(json_format.dumps(rows, indent=2))
    elif summaries:
        print(printable(report.listed(summaries)), flush=True)
    if not ids or len(summaries) < len(ids):
        print(f"{len(summaries)} of {len(ids)} runs in {without_password(str(path))}.", file=sys.stderr)
    if damage is not None:
        raise damage


def show(
    run: options.RunId,
    ledger: options.Ledger = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    json: options.Json = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print the run's events, to replay in a test.")] = False,
    html: Annotated[bool, typer.Option("--html", help="Print a web page in one file, with every prompt.")] = False,
    files: Annotated[Path | None, typer.Option(metavar="DIR", help="Write its workspace's files there.")] = None,
) -> None:
    """Show a run: why it stopped, its transcript, its steps, its cost by role, and who never woke."""
    if markdown + json + jsonl + html > 1:
        raise UsageError("Choose one of --markdown, --json, --jsonl and --html.")
    recorded = Runs(ledger_at(ledger))
    if files is not None:
        recorded.write_files(run, files)
    if jsonl:
        print(recorded.export(run), end="")
    elif html:
        from rolebus.serve.page.document import shareable

        sys.stdout.buffer.write(shareable(recorded, run).encode())
    elif json:
        print(recorded.summary(run).model_dump_json(indent=2, ensure_ascii=True))
    else:
        print(printable((report.as_markdown if markdown else report.as_plain)(recorded.summary(run))))


def compare(
    first: Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")],
    second: Annotated[str, typer.Argument(metavar="OTHER", help="The id of the run to compare with it.")],
    ledger: options.Ledger = None,
    json: options.Json = False,
) -> None:
    """Show where two runs first part, how their prompts and outputs differ, and cost, tokens and time by role."""
    found = Runs(ledger_at(ledger)).compare(first, second)
    print(json_format.dumps(dataclasses.asdict(found), indent=2) if json else printable(report.compared(found)))


_Folder = Annotated[
    Path | None, typer.Option("--workspace", metavar="DIR", help="The run's folder, if it has moved or had no ledger.")
]


def diff(run: options.RunId, ledger: options.Ledger = None, workspace: _Folder = None) -> None:
    """Print what a run changed in its workspace, or its attempt if that was not applied, as a patch for git apply."""
    patch = Runs(ledger_at(ledger)).diff(run, workspace)
    if not patch:
        print("The workspace has no log of a change by this run.", file=sys.stderr)
    sys.stdout.buffer.write(printable(patch.decode(errors="replace")).encode() if sys.stdout.isatty() else patch)


def undo(
    run: options.RunId,
    ledger: options.Ledger = None,
    workspace: _Folder = None,
    force: Annotated[bool, typer.Option("--force", help="Also undo files that have changed since.")] = False,
) -> None:
    """Put back the files that a run changed or deleted, and remove those that it added."""
    undone = Runs(ledger_at(ledger)).undo(run, workspace, force=force)
    lines = [f"Undid {name}" for name in undone.restored] or ["The run has left nothing to undo."]
    lines += [
        f"{name} is as something else left it during the run. --force goes back further." for name in undone.partly
    ]
    lines += [f"Kept a version that was not the run's: {path}" for path in undone.copies]
    print(printable("\n".join(lines)))


def cancel(run: options.RunId, ledger: options.Ledger = None) -> None:
    """Stop a run, also one in another process. It can still be resumed."""
    recorded = Runs(ledger_at(ledger))
    recorded.cancel(run)
    print(f"The run is {recorded.summary(run).status}.")


def delete(run: options.RunId, ledger: options.Ledger = None) -> None:
    """Remove a run from the ledger. Its workspace stays."""
    Runs(ledger_at(ledger)).delete(run)
    print(f"Deleted {run}.")
