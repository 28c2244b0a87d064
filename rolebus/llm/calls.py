"""Tool calls as servers really send them, brought into one form: id, name, arguments, and what is wrong with it."""

from __future__ import annotations

import json
import re
from typing import Any

from rolebus.llm.output import MAX_DEPTH

ToolCallDict = dict[str, Any]
CUT_OFF = "it was cut off at the limit on a reply's tokens"

_STANDARD = {"index", "id", "type", "function"}
_WRAPPED = re.compile(r"\s*(?:<tool_call>(.*?)(?:</tool_call>|\Z)|```(?:json|tool_call)?\n(.*?)```)", re.DOTALL)
_MARKS = ("[TOOL_CALLS]", "<|python_tag|>")


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return text


def _too_deep(value: Any, depth: int = 0) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > MAX_DEPTH // 2 or any(_too_deep(part, depth + 1) for part in parts)


def call_of(id: Any, name: Any, arguments: Any, extra: dict[str, Any] | None = None) -> ToolCallDict:
    """Arguments that do not parse are not repaired: a call that was cut short must never run."""
    value = arguments
    for _ in range(3):
        value = (json_or_text(value) if value.strip() else {}) if isinstance(value, str) else value
    id, name = (text if isinstance(text, str) else "" for text in (id, name))
    call: ToolCallDict = {"id": id, "name": name, "arguments": {}}
    if isinstance(value, dict) and not _too_deep(value):
        call["arguments"] = value
    elif value is not None:
        call["fault"] = f"its arguments are not a whole JSON object: {str(arguments)[:300]}"
    return call | ({"extra": extra} if extra else {})


class Fragments:
    """Joins the pieces of calls. Indexes may be missing or all 0, and ids missing, empty or repeated."""

    def __init__(self) -> None:
        self.begun: list[dict[str, Any]] = []
        self._by_index: dict[Any, dict[str, Any]] = {}

    def add(self, piece: Any, whole: bool) -> None:
        if not isinstance(piece, dict):
            return
        function = piece["function"] if isinstance(piece.get("function"), dict) else {}
        id, name, arguments = piece.get("id"), function.get("name"), function.get("arguments")
        index = piece["index"] if isinstance(piece.get("index"), int) else None
        call = None if whole else self._continued(index, id, name, arguments)
        if call is None:
            self.begun.append(call := {"id": "", "name": "", "parts": [], "extra": {}})
        self._by_index[index] = call
        call["id"], call["name"] = call["id"] or id, call["name"] or name
        if arguments not in (None, ""):
            call["parts"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        call["extra"] |= {key: value for key, value in piece.items() if key not in _STANDARD and value is not None}

    def _continued(self, index: int | None, id: Any, name: Any, arguments: Any) -> dict[str, Any] | None:
        call = self._by_index.get(index)
        if id and (call is None or call["id"] != id):
            named = next((known for known in reversed(self.begun) if known["id"] == id), None)
            # Some servers give every piece of one call a new id, but only the first piece its name.
            unnamed = call if call and not (name and call["name"]) else None
            call = named if named and (index is None or call) else unnamed
        if call is None and not id and not name and index is None and self.begun:
            return self.begun[-1]
        if call and name and call["name"] and (name != call["name"] or (arguments and self._closed(call))):
            return None
        return call

    @staticmethod
    def _closed(call: dict[str, Any]) -> bool:
        parts = call["parts"]
        return bool(parts) and parts[-1].rstrip().endswith("}") and isinstance(json_or_text("".join(parts)), dict)

    def calls(self, cut: bool) -> list[ToolCallDict]:
        calls = [call_of(c["id"], c["name"], "".join(c["parts"]), c["extra"]) for c in self.begun]
        if cut and calls and not self._closed(self.begun[-1]):
            calls[-1]["fault"] = CUT_OFF
        return calls


def _written(value: Any, names: set[str] | None) -> ToolCallDict | None:
    if not isinstance(value, dict):
        return None
    value = value["function"] if isinstance(value.get("function"), dict) else value
    name = value.get("name") or value.get("tool")
    keys = [key for key in ("arguments", "parameters", "args") if key in value]
    if not isinstance(name, str) or not keys or (names is not None and name not in names):
        return None
    return call_of("", name, value[keys[0]])


def written_calls(text: str, names: set[str] | None) -> tuple[str, list[ToolCallDict]]:
    """The text that is left, and the calls that a model wrote out. JSON that is quoted in prose is no call.

    With `names`, only those tools count, unless the call is tagged as one.
    """
    prose, tag, rest = text.partition("<tool_call>")
    tagged = bool(tag) and (not prose.strip() or prose.endswith("\n")) and "```" not in prose
    rest = (tag + rest if tagged else text).strip()
    for mark in _MARKS:
        rest = rest.removeprefix(mark)
    bodies, position = [], 0
    while found := _WRAPPED.match(rest, position):
        bodies.append(found[1] or found[2] or "")
        position = found.end()
    if bodies and rest[position:].strip() and not tagged:
        return text, []
    values = [json_or_text(body) for body in bodies or [rest]]
    if len(values) == 1 and isinstance(values[0], str) and rest.startswith("{"):
        values = [json_or_text(line) for line in rest.split("\n") if line.strip()]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    calls = [
        _written(item, None if tagged else names) or (call_of("", "", str(item)) if tagged else None) for item in items
    ]
    if not calls or None in calls:
        return text, []
    return prose.strip() if tagged else "", [call for call in calls if call]
