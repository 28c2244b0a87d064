"""Skills: folders with a SKILL.md, of which the prompt holds only the names and descriptions."""

from __future__ import annotations

import os
import re
from pathlib import Path

from rolebus.errors import UsageError
from rolebus.text import decode, listing, shorten
from rolebus.tools.tool import Tool, tool

MAX_SKILL_BYTES = 1_000_000
# Real skills have lines such as "description: Use when: ...", which YAML refuses. So such a value is read as a block.
_UNQUOTED = re.compile(
    r"""^([\w-]+)[ \t]*:[ \t]*(?=[^\s"'>|\[{])(?=[`@*&%!]|.*(?:\n[ \t].*)*:(?:\s|$))""", re.MULTILINE
)


def _front_matter(text: str) -> dict[str, str]:
    """The fields that are text, each on one line. Raises ValueError if it is not a YAML mapping."""
    import yaml

    try:
        # BaseLoader makes only strings, lists and dicts.
        fields = yaml.load(_UNQUOTED.sub(r"\1: >\n ", text), yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not valid YAML ({getattr(error, 'problem', error)})") from None
    if not isinstance(fields, dict):
        raise ValueError('its front matter must have lines such as "name: ..." and "description: ..."')
    return {key.lower(): " ".join(value.split()) for key, value in fields.items() if isinstance(value, str)}


def _read(path: Path) -> tuple[str, str, str]:
    """The name, the description and the body."""
    try:
        if path.stat().st_size > MAX_SKILL_BYTES:
            raise ValueError(f"it is larger than {MAX_SKILL_BYTES:,} bytes")
        text = decode(path.read_bytes())
        front = re.match(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", text, re.DOTALL)
        fields = _front_matter(front[1]) if front else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the skill {path}: {error}.") from None
    body = text[front.end() if front else 0 :].strip()
    first = next((line for line in body.split("\n") if line.strip() and not line.startswith("#")), "")
    return fields.get("name") or path.parent.name, shorten(fields.get("description") or first, 1024), body


def skills(folder: str | os.PathLike[str]) -> Tool:
    """Makes the tool `read_skill`, which offers the SKILL.md in `folder` or in each of its subfolders."""
    paths = sorted(
        path for depth in ("*", "*/*") for path in Path(folder).glob(depth) if path.name.lower() == "skill.md"
    )
    found = {name: (description, body) for name, description, body in map(_read, paths)}
    if not paths or len(found) < len(paths):
        raise UsageError(f"{folder} must hold at least one SKILL.md, and no two of one name.")

    async def read_skill(name: str) -> str:
        if name not in found:
            raise ValueError(f'There is no skill "{name}". The skills are: {listing(found, 50)}.')
        return found[name][1]

    menu = " ".join(f'"{name}": {description}' for name, (description, _) in found.items())
    return tool(read_skill, description=f"Gives a skill's instructions. The skills are: {menu}", safe_to_repeat=True)
