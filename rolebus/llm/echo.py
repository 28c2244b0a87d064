"""`LLM(echo=...)`: shows replies as they are written."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from rolebus.runtime.gate import Call
from rolebus.text import printable

Echo = bool | Callable[[str], object]

# The replies that are not yet wholly printed, each as its unprinted pieces. None marks a reply's end.
_replies: deque[deque[str | None]] = deque()
_lock = threading.Lock()


def _printer() -> Callable[[str | None], None]:
    """Replies are written at once, but printed one after another, in the order in which they began."""
    own: deque[str | None] = deque()
    has_begun = False

    def add(piece: str | None) -> None:
        nonlocal has_begun
        with _lock:
            if not has_begun:
                _replies.append(own)
                has_begun = True
            own.append(piece)
            while _replies and _replies[0]:
                if (text := _replies[0].popleft()) is None:
                    _replies.popleft()
                else:
                    encoding = sys.stdout.encoding or "utf-8"
                    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)

    return add


async def echoed(echo: Echo, complete: Callable[[Call], Awaitable[dict[str, Any]]], call: Call) -> dict[str, Any]:
    """Nothing is printed while a stream, a hook or the command line shows the text."""
    if echo is True and call.watched:
        return await complete(call)
    write: Any = echo if callable(echo) else _printer()
    label, last = f"{call.scope.turn.name}: " if call.scope and echo is True else "", ""

    def show(text: str, restart: bool = False) -> None:
        nonlocal last
        if restart and last and not last.endswith("\n"):
            write("\n")
        last = "" if restart else last
        if text:
            write(text if last else label + text)
            last = text

    call.echo = show
    try:
        reply = await complete(call)
        # A server that does not stream gives it all at the end.
        show("" if last else reply.get("text", ""))
        return reply
    finally:
        show("", restart=True)
        if echo is True:
            write(None)
