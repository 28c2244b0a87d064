"""Puts a model's or a person's words into Markdown, where they stay text."""

import re
from collections.abc import Iterable


def inline(text: str) -> str:
    """On one line, with no link, tag, emphasis, heading or border of a table's cell."""
    escaped = re.sub(r"[\\`*\[<|]|(?<!\w)_|^[#>+~=-]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def section(title: str, lines: Iterable[str]) -> list[str]:
    """Nothing if there are no lines."""
    body = "\n".join(lines).strip()
    return [f"## {title}\n\n{body}"] if body else []
