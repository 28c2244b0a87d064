"""Skills: folders with a SKILL.md, of which the prompt holds only the names and descriptions."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from rolebus.errors import UsageError
from rolebus.files.rules import Kind, Rules
from rolebus.files.text import text_of, unicode_forms
from rolebus.text import decode, listing, shorten, with_yaml_spaces
from rolebus.tools.tool import Tool, tool

MAX_SKILL_BYTES = 1_000_000
_FRONT = re.compile(r"---[^\S\n]*+(\n.*?)??\n(?:---|\.\.\.)[^\S\n]*+(?:\n|\Z)", re.DOTALL)
# Real skills have lines such as "description: Use when: ...", which YAML refuses. So such a value is read as a block.
_UNQUOTED = re.compile(
    r"""^([\w-]+)[ \t]*:[ \t]*(?=[^\s"'>|\[{])(?=[`@*&%!]|.*(?:\n[ \t].*)*:(?:\s|$))""", re.MULTILINE
)


def _front_matter(text: str) -> dict[str, str]:
    """The fields that are text, each on one line. Raises ValueError if it is not a YAML mapping."""
    import yaml

    try:
        # BaseLoader makes only strings, lists and dicts.
        fields = yaml.load(_UNQUOTED.sub(r"\1: >\n ", with_yaml_spaces(text)), yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not valid YAML ({getattr(error, 'problem', error)})") from None
    if not isinstance(fields, dict):
        raise ValueError('its front matter must have lines such as "name: ..." and "description: ..."')
    return {key.lower(): " ".join(value.split()) for key, value in fields.items() if isinstance(value, str)}


def _data(path: Path) -> bytes:
    if path.stat().st_size > MAX_SKILL_BYTES:
        raise ValueError(f"it is larger than {MAX_SKILL_BYTES:,} bytes")
    return path.read_bytes()


class _Skill(NamedTuple):
    name: str
    description: str
    body: str
    folder: Path

    def instructions(self) -> str:
        files = [entry.name for entry in Rules(self.folder).walk() if entry.name.lower() != "skill.md"]
        note = f"\n\n[To read one of this skill's files, call this tool with `file`: {listing(files, 100)}]"
        return self.body + note if files else self.body

    def file(self, path: str) -> str:
        forms = [self.folder / form.replace("\\", "/") for form in (path, *unicode_forms(path))]
        real = next(filter(os.path.lexists, forms), forms[0]).resolve()
        if not real.is_relative_to(self.folder):
            raise PermissionError(f"{path} is outside the skill's folder. Give a path from that folder.")
        if not real.is_file():
            raise FileNotFoundError(f'The skill "{self.name}" has no file {path}. Its instructions list its files.')
        name = real.relative_to(self.folder).as_posix()
        if (kind := Rules(self.folder).kind(name)) is not Kind.VISIBLE:
            raise PermissionError(f"{path} is closed to tools. It is {kind.value}.")
        return text_of(name, _data(real))


def _read(path: Path) -> _Skill:
    try:
        if Rules((real := path.resolve()).parent).kind(real.name) is Kind.PRIVATE:
            raise ValueError(f"it is {Kind.PRIVATE.value}")
        data = _data(path)
        if not (text := decode(data).strip() if data.strip() else ""):
            raise ValueError("it is empty. Write the skill's instructions into it, or delete it")
        front = _FRONT.match(text)
        fields = _front_matter(front[1] or "") if front else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the skill {path}: {error}.") from None
    body = text[front.end() if front else 0 :].strip()
    first = next((line for line in body.split("\n") if line.strip() and not line.startswith("#")), "")
    description = shorten(fields.get("description") or first, 1024)
    return _Skill(fields.get("name") or path.absolute().parent.name, description, body, path.parent.resolve())


def skills(folder: str | os.PathLike[str]) -> Tool:
    """Makes the tool `read_skill`. It offers each SKILL.md in `folder` or its subfolders, and the files beside it."""
    paths = sorted(
        path for depth in ("*", "*/*") for path in Path(folder).glob(depth) if path.name.lower() == "skill.md"
    )
    found = {skill.name: skill for skill in map(_read, paths)}
    if not paths or len(found) < len(paths):
        raise UsageError(f"{folder} must hold at least one SKILL.md, and no two of one name.")

    def read_skill(name: str, file: str = "") -> str:
        if name not in found:
            raise ValueError(f'There is no skill "{name}". The skills are: {listing(found, 50)}.')
        return found[name].file(file) if file else found[name].instructions()

    menu = " ".join(f'"{name}": {skill.description}' for name, skill in found.items())
    about = f"Gives a skill's instructions, or a `file` that they name. The skills are: {menu}"
    return tool(read_skill, description=about, safe_to_repeat=True)
