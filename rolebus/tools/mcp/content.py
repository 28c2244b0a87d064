"""What the model is shown of an MCP tool's result."""

from __future__ import annotations

import base64
import contextlib
import json
from typing import Any

from rolebus.text import decode
from rolebus.tools.tool import Image


def parts_of(result: Any) -> list[str | Image]:
    """Its content, and then its structured content, unless that only says the same again."""
    parts = [part for block in result.content for part in _parts(block)]
    data = result.structured_content
    if data is None or _repeats(data, [part for part in parts if isinstance(part, str)]):
        return parts
    text = json.dumps(data, ensure_ascii=False)
    for image in (part for part in parts if isinstance(part, Image) and part.data):
        text = text.replace(base64.b64encode(image.data).decode(), "[the image]")
    return [*parts, text]


def _parts(block: Any) -> list[str | Image]:
    match block.type:
        case "text":
            return [block.text]
        case "image":
            return [Image(base64.b64decode(block.data), block.mime_type)]
        case "resource_link":
            about = ", ".join(filter(None, [block.name, block.mime_type, block.description]))
            return [f"[A link to {block.uri}: {about}]"]
        case "resource":
            return [f"[The resource {block.resource.uri}:]", _embedded(block.resource)]
    return [f"[{block.type} content, which is left out]"]


def _embedded(resource: Any) -> str | Image:
    if isinstance(text := getattr(resource, "text", None), str):
        return text
    data, kind = base64.b64decode(resource.blob), resource.mime_type or "binary data"
    if kind.startswith("image/"):
        return Image(data, kind)
    with contextlib.suppress(ValueError):
        return decode(data)
    return f"[{len(data):,} bytes of {kind}, which are left out]"


def _repeats(data: Any, texts: list[str]) -> bool:
    """Servers send a value as text too, and a list as a text for each item. They wrap either under one key."""

    def says(text: str, value: Any) -> bool:
        with contextlib.suppress(ValueError, RecursionError):
            return bool(text == value or json.loads(text) == value)
        return False

    wrapped = data.values() if isinstance(data, dict) and len(data) == 1 else ()
    return bool(texts) and any(
        any(says(text, value) for text in texts)
        or (isinstance(value, list) and len(value) == len(texts) and all(map(says, texts, value)))
        for value in (data, *wrapped)
    )
