"""Recorded runs as plain text or Markdown."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

from rolebus.cli.view import amounts
from rolebus.runs import RunSummary
from rolebus.runs.compare import Comparison, Used
from rolebus.schema import ALL, Message, Usage, as_text
from rolebus.text import fenced, listing, shorten

Table = list[Sequence[object]]


def _line(text: object, limit: int) -> str:
    return shorten(" ".join(str(text).split()), limit)


def _cost(usage: Usage | Used | None) -> str:
    return "" if usage is None else "unknown" if usage.cost is None else f"${usage.cost:.4f}"


def _aligned(table: Table) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(str(c).ljust(w) for c, w in zip(row, widths, strict=True)).rstrip() for row in table)


def listed(runs: list[RunSummary]) -> str:
    rows = [
        (r.run_id, f"{r.started.astimezone():%Y-%m-%d %H:%M}", r.status, r.rounds, _cost(r.usage), _line(r.idea, 50))
        for r in runs
    ]
    return _aligned([("Run", "Started", "Status", "Rounds", "Cost", "Idea"), *rows])


def _facts(run: RunSummary) -> list[tuple[str, str]]:
    facts = [
        ("Status", run.status),
        ("Why", run.error or ("Its process ended without saying why." if run.status == "interrupted" else "")),
        ("Used", f"{run.rounds} rounds, {run.duration_seconds:.0f} s, {amounts(run.usage)}"),
        ("Never woke", listing(run.never_woke, 50)),
        ("Forked from", f"{run.forked_from[0]} after round {run.forked_from[1]}" if run.forked_from else ""),
        ("Files", str(run.workspace) if run.workspace.is_dir() else ""),
        *((f"Question {question.id}", f"{question.role}: {question.prompt}") for question in run.questions),
        ("Output", as_text(run.output) if run.success and run.output is not None else ""),
    ]
    return [(label, text) for label, text in facts if text]


def _heading(message: Message) -> str:
    to = "" if ALL in message.send_to else f" to {', '.join(sorted(message.send_to))}"
    return f"{message.id} {message.sent_from or 'User'}{to} ({message.cause_by})"


def _tables(run: RunSummary) -> dict[str, Table]:
    steps: Table = [("Step", "Round", "Role", "Kind", "Name", "Seconds", "Tokens", "Cost", "Error")]
    for s in sorted(run.steps, key=lambda step: step.step):
        used = s.usage.total_tokens if s.usage else "", _cost(s.usage), _line(s.error or "", 80)
        steps.append((s.step, s.round, s.role, s.kind, s.name, f"{s.duration_seconds:.2f}", *used))
    roles: Table = [(role, u.input_tokens, u.output_tokens, _cost(u)) for role, u in run.usage.by_role.items()]
    tables = {"Steps": steps, "Cost by role": [("Role", "Input tokens", "Output tokens", "Cost"), *roles]}
    return {title: table for title, table in tables.items() if len(table) > 1}


def as_plain(run: RunSummary) -> str:
    parts = ["\n".join([f"Run {run.run_id}", *(f"{label}: {text}" for label, text in _facts(run))])]
    parts += [f"{_heading(message)}\n{textwrap.indent(message.content.rstrip(), '    ')}" for message in run.messages]
    return "\n\n".join(parts + [f"{title}\n{_aligned(table)}" for title, table in _tables(run).items()])


def compared(comparison: Comparison) -> str:
    runs, found = comparison.runs, comparison.differences
    heads: Table = [("", "Run", "Status", "Rounds", "Models", "Forked from")]
    for letter, run in zip("AB", runs, strict=True):
        origin = "{} after round {}".format(*run.forked_from) if run.forked_from else ""
        heads.append((letter, run.run_id, run.status, run.rounds, ", ".join(run.models), origin))
    used: Table = [
        ("Role", *(f"{what} {letter}" for what in ("Calls", "Tokens", "Cost", "Seconds") for letter in "AB"))
    ]
    by_role = [(name, [run.by_role.get(name, Used()) for run in runs]) for name in runs[0].by_role | runs[1].by_role]
    for name, (a, b) in [*by_role, ("Total", [run.total for run in runs])]:
        used.append(
            (name, a.calls, b.calls, a.tokens, b.tokens, _cost(a), _cost(b), f"{a.seconds:.1f}", f"{b.seconds:.1f}")
        )
    parts = [_aligned(heads), _aligned(used), *(run.note for run in runs)]
    parts += [f"They first part here. {found[0]}" if found else "Their prompts, replies and messages are the same."]
    parts += [*map(str, found[1:]), "There are more differences." * comparison.more]
    parts += [f"Their outputs differ.\n{diff}" if (diff := comparison.output_diff) else "Their outputs are the same."]
    return "\n\n".join(filter(None, parts))


def _inert(text: object) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(str(text).split()))


def as_markdown(run: RunSummary) -> str:
    parts = [f"# Run {_inert(run.run_id)}", "\n".join(f"- **{k}:** {_inert(text)}" for k, text in _facts(run))]
    parts += [
        "## Transcript",
        *(f"### {_inert(_heading(m))}\n\n{fenced(m.content.rstrip(), 'text')}" for m in run.messages),
    ]
    for title, (head, *rows) in _tables(run).items():
        lines = [map(_inert, head), ["---"] * len(head), *(map(_inert, row) for row in rows)]
        parts += [f"## {title}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    return "\n\n".join(parts)
