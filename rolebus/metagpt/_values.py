"""Messages, folders, and what scripts use on replies and files."""

import ast
import base64
import contextlib
import json
import os
import queue
import re
from collections import namedtuple
from functools import partial
from pathlib import Path
from typing import Any

import rolebus

METAGPT_ROOT = Path(os.environ.get("METAGPT_PROJECT_ROOT") or Path.cwd())
DEFAULT_WORKSPACE_ROOT, TUTORIAL_PATH = METAGPT_ROOT / "workspace", METAGPT_ROOT / "data/tutorial_docx"
MESSAGE_ROUTE_TO_ALL, MESSAGE_ROUTE_TO_NONE, ProjectRepo = "<all>", "<none>", Path
ActionOutput = namedtuple("ActionOutput", "content instruct_content")


class Message(rolebus.Message):
    cause_by: str = "UserRequirement"

    def to_dict(self) -> dict[str, str]:
        return {"role": self.role, "content": self.content}


UserMessage, SystemMessage, AIMessage = (partial(Message, role=role) for role in ("user", "system", "assistant"))


def any_to_str(thing: Any) -> str:
    return Message(cause_by=thing).cause_by


def encode_image(path: str | Path) -> str:
    return base64.b64encode(Path(path).read_bytes()).decode()


class CodeParser:
    @staticmethod
    def parse_code(block: str | None = None, text: str = "", lang: str = "") -> str:
        """The first fenced code, under the heading `block` if that is given. Text without a fence is the code."""
        heading = rf"(?m)##.*{re.escape(block)}.*\n((?s:```.*?```|(?!^##).)*+)" if block else "(?s)(.*)"
        if not (part := re.search(heading, text)):
            raise ValueError(f'The text has no heading "## {block}": {text[:200]!r}')
        return next(iter(re.findall(rf"(?s)```{re.escape(lang)}(?!\B[a-z])\S*+\s++(.*?)```", part[1])), part[1])


class OutputParser:
    parse_code = partial(CodeParser.parse_code, None)

    @staticmethod
    def extract_struct(text: str, data_type: type) -> Any:
        opening, closing = ("[", "]") if data_type is list else ("{", "}")
        for read in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(found := read(text[text.index(opening) : text.rindex(closing) + 1]), data_type):
                    return found
        raise ValueError(f"The text has no {data_type.__name__} in JSON or Python: {text[:200]!r}")


class File:
    @staticmethod
    async def write(root_path: Path, filename: str, content: bytes) -> Path:
        # Scripts take the name from a model's reply.
        if not (path := root_path / filename).resolve().is_relative_to(root_path.resolve()):
            raise rolebus.UsageError(f"{filename!r} is not inside {root_path}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path


class StreamPipe(queue.Queue[str]):
    set_message = queue.Queue.put

    def get_message(self, timeout: float = 3) -> str | None:
        with contextlib.suppress(queue.Empty):
            return self.get(timeout=timeout)
        return None

    def msg2stream(self, msg: str | None) -> bytes:
        return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': msg}}]})}\n\n".encode()
