"""`rolebus run`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from rolebus.cli import options
from rolebus.cli.execution import run_team
from rolebus.cli.launch import Settings, launch
from rolebus.cli.targets import Target
from rolebus.errors import UsageError
from rolebus.files.attachments import MAX_BYTES, Attachment, as_attachments
from rolebus.runtime.threads import block_on
from rolebus.team import Team
from rolebus.text import decode, printable
from rolebus.tools.attachments.describing import pdf_text

MAX_IDEA_BYTES = 1_000_000


def _idea(idea: str | None, path: Path | None) -> str:
    piped = idea == "-" or (idea is None and path is None and sys.stdin is not None and not sys.stdin.isatty())
    words = _read(None) if piped else (idea or "").strip()
    return "\n\n".join(filter(None, [words, _read(path) if path else ""]))


def _read(path: Path | None) -> str:
    try:
        with path.open("rb") if path else open(sys.stdin.fileno(), "rb", closefd=False) as source:
            data = source.read(MAX_IDEA_BYTES + 1)
            if data.startswith(b"%PDF-"):
                file = Attachment(path.name if path else "standard input", data + source.read(MAX_BYTES))
                text, doubts = block_on(lambda: pdf_text(as_attachments(file)[0]))
                if not text:
                    raise ValueError("it is a PDF without text, such as a scan")
                for doubt in doubts:
                    print(printable(doubt), file=sys.stderr)
                return "\n\n".join([text, *doubts])
        if len(data) > MAX_IDEA_BYTES:
            raise ValueError(f"it is larger than {MAX_IDEA_BYTES:,} bytes")
        return decode(data).strip()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"Cannot read the idea from {path or 'standard input'}: {reason}.") from None


def idea_for(team: Team, target: str, idea: str | None, path: Path | None) -> str:
    text = _idea(idea, path)
    if not text and team.needs_idea():
        raise UsageError(f'The team needs an idea: {target} "what to do", or --idea-file FILE.')
    return text


@options.with_flags("model", "session", "Team", "Software", "Brainstorm", "Playbooks", "MQTT", "Limits", "Running code")
def run(
    target: options.TargetName,
    idea: options.Idea = None,
    idea_file: options.IdeaFile = None,
    attach: options.Attach = None,
    workspace: options.Workspace = None,
    ledger: options.Ledger = None,
    run_id: options.NewRunId = None,
    step: options.Step = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Run a team on an idea. Exit status: 0 completed, 2 usage error, 3 waiting for a person, 1 anything else."""
    built = launch(Target.of(target, flags), Settings.of(flags), ledger, run_id=run_id)
    team = built.team
    text = _idea(idea, idea_file) if flags["listen"] else idea_for(team, f"rolebus run {target}", idea, idea_file)
    team.workspace, team.session = workspace or team.workspace, flags["session"] or team.session
    run_team(built, json=json, quiet=quiet, step=step, idea=text, run_id=run_id, attachments=attach)
