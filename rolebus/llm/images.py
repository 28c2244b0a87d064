"""An attached image is a marker in messages and in the record, and becomes the image only in what is sent."""

from typing import Any

from rolebus.llm.request import Request
from rolebus.runtime.context import current_scope
from rolebus.text import data_url


def _parts(turn: dict[str, Any]) -> list[dict[str, Any]]:
    content = turn.get("content") or ""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def with_images(request: Request) -> Request:
    """The request with each attached image whose marker it holds, once."""
    scope = current_scope()
    images = {file.shown: file for file in scope.run.root.state.attached if file.media_type} if scope else {}
    for marker, file in images.items():
        chat = list(request.messages)
        holders = [n for n, turn in enumerate(chat) if any(marker in part.get("text", "") for part in _parts(turn))]
        if holders:
            # Servers take images only in a user's turn.
            users = (n for n in (*holders, *range(len(chat))) if chat[n]["role"] == "user")
            if (place := next(users, len(chat))) == len(chat):
                chat.append({"role": "user", "content": []})
            url = data_url(file.data, str(file.media_type))
            image = [{"type": "text", "text": f"{file.name}:"}, {"type": "image_url", "image_url": {"url": url}}]
            chat[place] = chat[place] | {"content": [*_parts(chat[place]), *image]}
            request = request._replace(messages=chat, images=(*request.images, (file.name, url)))
    return request
