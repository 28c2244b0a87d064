"""What to save and what to run, of the code blocks in a text."""

from __future__ import annotations

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from rolebus.actions.extraction import Block, blocks_in, extract_code, is_program

# In the order in which a text's unnamed blocks count as its program.
_RUNNERS = {"python": ["python"], "javascript": ["node"], "bash": ["bash"]}
_SUFFIXES = {".py": "python", ".js": "javascript", ".mjs": "javascript", ".cjs": "javascript", ".sh": "bash"}
# The sandbox has no network, so a block of nothing else is advice for the reader.
_INSTALLS = re.compile(r"(?:\s*(?:#.*|(?:\$ )?(?:sudo )?(?:python3? -m )?(?:pip3?|npm|apt(?:-get)?|conda|uv) .*))+")
_MEANT_AS_PYTHON = re.compile(r"^(?:(?:def|class) \w+\s*[(:]|import \w|from [\w.]+ import |print\()", re.MULTILINE)


class Program(NamedTuple):
    """`script` is Python for the `command`, which is None if there is nothing to run."""

    command: list[str] | None = None
    script: str | None = None
    files: dict[str, str] = {}
    passed_over: list[Block] = []


def _is_advice(block: Block) -> bool:
    return all(_INSTALLS.fullmatch(line) for line in block.code.split("\n") if line.strip())


def _is_used(name: str, files: dict[str, str]) -> bool:
    stem = re.escape(PurePosixPath(name).stem)
    use = rf"(?m)(?:^[ \t]*(?:import|from|source|bash|node|python3?) |require\().*\b{stem}\b"
    return any(re.search(use, code) for other, code in files.items() if other != name)


def program_in(text: str) -> Program:
    blocks = blocks_in(text)
    if not blocks:
        code = extract_code(text)
        return Program(["python"], code) if is_program(code) or _MEANT_AS_PYTHON.search(code) else Program()
    files = {block.name: f"{block.code}\n" for block in blocks if block.name}
    loose = [block for block in blocks if not block.name]
    runnable = [block for block in loose if block.language in _RUNNERS]
    untagged = [b for b in loose if not b.language and (is_program(b.code) or _MEANT_AS_PYTHON.search(b.code))]
    for language, command in _RUNNERS.items():
        chosen = [block for block in runnable if block.language == language and not _is_advice(block)]
        if chosen := chosen or (untagged if language == "python" else []):
            others = [block for block in runnable if block not in chosen]
            if language == "python":
                return Program(command, extract_code("\n".join(map(str, chosen))), files, others)
            # A session's prompts are no part of its commands.
            code = re.sub(r"(?m)^\$ ", "", "\n".join(block.code for block in chosen))
            flags = ["-e", "-c"] if language == "bash" else ["-e"]
            return Program([*command, *flags, code], None, files, others)
    # The program is a file that no other uses. Models tend to give it last.
    unused = [name for name in files if not _is_used(name, files)]
    for name in reversed([*files, *unused]):
        if language := _SUFFIXES.get(PurePosixPath(name).suffix, ""):
            return Program([*_RUNNERS[language], f"./{name}"], None, files, runnable)
    return Program(None, None, files, runnable)
