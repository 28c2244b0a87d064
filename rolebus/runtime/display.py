"""A `Result` as HTML, for a notebook."""

import contextlib
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from rolebus.schema import as_text
from rolebus.text import data_url, printable, shorten

MAX_MESSAGES, MAX_CHARACTERS, MAX_FIGURE_BYTES = 200, 20_000, 20_000_000


def _text(text: str, tag: str = "pre") -> str:
    # The classes keep a notebook from reading $...$ as mathematics.
    style = 'class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap"'
    return f"<{tag} {style}>{escape(printable(shorten(text, MAX_CHARACTERS)))}</{tag}>"


def _figures(output: object, workspace: Path | None) -> Iterator[str]:
    given = getattr(output, "figures", ())
    named = [each for each in given if isinstance(each, str | Path)] if isinstance(given, list | tuple) else []
    # Code that a model wrote may have left a link to a file elsewhere.
    found = [path for path in workspace.glob("figures/*.png") if not path.is_symlink()] if workspace else []
    paths = [Path(workspace or "", path) for path in named] + sorted(found)
    room = MAX_FIGURE_BYTES
    for path in {path.absolute(): None for path in paths}:
        data, why = b"", "it is missing, or no PNG"
        with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
            data = file.read(room + 1)
        if len(data) > room:
            why = f"the figures have more than {MAX_FIGURE_BYTES:,} bytes"
        elif data.startswith(b"\x89PNG"):
            room -= len(data)
            source = data_url(data, "image/png")
            yield f'<img src="{source}" alt="{escape(printable(path.name))}" style="max-width: 100%">'
            continue
        yield _text(f"{path.name} is not shown: {why}.", "p")


def as_html(result: Any) -> str:
    usage, messages = result.usage, result.messages
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    facts = f"{result.rounds} round{'s' * (result.rounds != 1)}, {result.duration_seconds:.1f} s"
    lines = [f"Run {result.run_id}: {result.stop_reason} after {facts}, {usage.total_tokens:,} tokens, {cost}"]
    if result.from_ledger:
        lines.append("This result came from the ledger: nothing ran or was paid for now. A new run_id starts afresh.")
    lines += [result.error] if result.error else []
    lines += [f"Question {question.id} from {question.role}: {question.prompt}" for question in result.questions]
    parts = [_text(line, "p") for line in (*lines, *(f"Warning: {text}" for text in result.warnings))]
    parts.append(f"<details><summary>Transcript ({len(messages):,})</summary>")
    for place, message in enumerate(messages):
        if not place or place > len(messages) - MAX_MESSAGES:
            parts += [_text(f"{message.sent_from or 'User'} ({message.cause_by})", "b"), _text(message.content)]
        elif place == 1:
            parts.append(_text(f"{len(messages) - MAX_MESSAGES:,} more are in result.messages.", "p"))
    parts.append("</details>")
    parts += [] if result.output is None else [_text(as_text(result.output))]
    return f"<div>{''.join([*parts, *_figures(result.output, result.workspace)])}</div>"
