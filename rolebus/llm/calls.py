"""Tool calls as servers really send them, brought into one form: id, name, arguments, and what is wrong with it."""

from __future__ import annotations

import json
import re
from typing import Any

from rolebus.llm.lenient import MAX_DEPTH, misread_backslash

ToolCallDict = dict[str, Any]
CUT_OFF = "it was cut off at the limit on a reply's tokens"

_STANDARD = {"index", "id", "type", "function"}
_FENCED = re.compile(r"\s*```(?:json|xml|tool_call)?\n(.*?)```", re.DOTALL)
_MARKS = ("[TOOL_CALLS]", "<|python_tag|>")
# Makers put a prefix of their own on the same tags, as in <minimax:tool_call>.
_PREFIX = r"(?:\w{1,12}:|\uff5c\w{1,12}\uff5c)?"
_NAMED = rf'<(?:function=|{_PREFIX}invoke name=")(?P<name>[\w.-]{{1,200}})"?>'
_WRAPPER = rf"{_PREFIX}(?:tool_calls?|function_calls)>"
# Where a call in markup begins, including markup that is only recognised and not read.
_MARKUP = re.compile(
    rf"<{_WRAPPER}|{_NAMED}|\[TOOL_CALLS\]|<\|python_tag\|>|<[|\uff5c]tool[_▁]call|<\|channel\|>commentary to="
)
_ELEMENT = re.compile(
    rf"""\s*+(?: {_NAMED.replace(" ", "[ ]")} (?P<body>.*?) (?P<end></function>|</{_PREFIX}invoke>|\Z)
               | <tool_call>\s*+ (?!<) (?P<tagged>.*?) (?:</tool_call>|\Z) | </?{_WRAPPER} )""",
    re.DOTALL | re.VERBOSE,
)
_PARAMETER = re.compile(
    rf"""\s*+(?: <{_PREFIX}parameter(?:=|[ ]name=")([^"<>]{{1,200}}+)(?:"[^<>]{{0,30}})?>
               | <arg_key>([^<>]{{1,200}}+)</arg_key>\s*+<arg_value> )
         (.*?) (?:</{_PREFIX}parameter>|</arg_value>)""",
    re.DOTALL | re.VERBOSE,
)
_UNREAD = (
    "it is written in a form that cannot be read. Make it a real tool call, or write "
    '<tool_call>{"name": "...", "arguments": {...}}</tool_call>'
)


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
    value, misread = arguments, None
    for _ in range(3):
        if isinstance(value, str):
            misread = misread or misread_backslash(value)
            value = json_or_text(value) if value.strip() else {}
    id, name = (text if isinstance(text, str) else "" for text in (id, name))
    call: ToolCallDict = {"id": id, "name": name, "arguments": {}}
    if misread:
        call["fault"] = misread
    elif isinstance(value, dict) and not _too_deep(value):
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


def _json_calls(text: str, names: set[str] | None) -> list[ToolCallDict]:
    """None at all, unless the text is only calls: one, a list of them, or one a line."""
    values = [json_or_text(text)]
    if isinstance(values[0], str) and text.startswith("{"):
        values = [json_or_text(line) for line in text.split("\n") if line.strip()]
    calls = [_written(item, names) for value in values for item in (value if isinstance(value, list) else [value])]
    if None in calls:
        return []
    fault = {"fault": misread} if (misread := misread_backslash(text)) else {}
    return [call | fault for call in calls if call]


def _unread(name: str = "") -> ToolCallDict:
    return call_of("", name, {}) | {"fault": _UNREAD}


def _element_call(name: str, body: str) -> ToolCallDict:
    """The arguments are JSON, or an element each. Those are text, which the tool's own types convert."""
    if not body.lstrip().startswith("<"):
        return call_of("", name, body)
    arguments, position = {}, 0
    while found := _PARAMETER.match(body, position):
        key, value = found[1] or found[2], found[3].removeprefix("\n").removesuffix("\n")
        # Whether these mean a word or no value cannot be told; and an element inside another was left open.
        if key in arguments or value in ("null", "None") or re.search(f"<{_PREFIX}parameter[= ]|<arg_key>", value):
            return _unread(name)
        arguments[key], position = value, found.end()
    return _unread(name) if body[position:].strip() else call_of("", name, arguments)


def _markup_calls(text: str) -> list[ToolCallDict]:
    """At least one, so that markup is never taken for an answer. Prose ends them: it may be an imagined result."""
    calls, position = [], 0
    while found := _ELEMENT.match(text, position):
        position, tagged = found.end(), found["tagged"]
        if found["name"]:
            calls.append(_element_call(found["name"], found["body"]) if found["end"] else _unread(found["name"]))
        elif tagged and found[0].endswith("</tool_call>") and (name := re.match(r"[\w.-]++(?=\s*+(<|\Z))", tagged)):
            calls.append(_element_call(name[0], tagged[name.end() :]))
        elif tagged is not None:
            calls += _json_calls(tagged, None) or [call_of("", "", tagged) if tagged[:1] == "{" else _unread()]
    if not calls and text.startswith(_MARKS):
        calls = _json_calls(text.removeprefix(_MARKS[0]).removeprefix(_MARKS[1]).strip(), None)
    return calls or [_unread()]


def _markup_start(text: str) -> int | None:
    """Markup is a call if it starts a line, or follows a sentence and ends the reply. In a fence it is quoted."""
    fences = position = 0
    closes = text.rstrip().endswith((">", "}", "]"))
    for found in _MARKUP.finditer(text):
        fences, position = fences + text.count("```", position, found.start()), found.start()
        before = text[max(position - 40, 0) : position].rstrip(" \t")[-1:]
        if fences % 2 == 0 and (before in "\n" or (closes and before in ".!?:。\uff1a")):
            return position
    return None


def written_calls(text: str, names: set[str] | None) -> tuple[str, list[ToolCallDict]]:
    """The text that is left, and the calls that a model wrote out. JSON that is quoted in prose is no call.

    With `names`, only those tools count, unless the call is marked up as one.
    """
    rest = text.strip()
    bodies, position = [], 0
    while found := _FENCED.match(rest, position):
        bodies.append(found[1].strip())
        position = found.end()
    each = [_json_calls(body, names) for body in (bodies if bodies and position == len(rest) else [rest])]
    if all(each):
        return "", [call for calls in each for call in calls]
    if len(bodies) == 1 and position == len(rest) and _MARKUP.match(bodies[0]):
        calls = _markup_calls(bodies[0])
        return ("", calls) if names is None or calls[0]["name"] in names else (text, [])
    if (start := _markup_start(text)) is not None:
        return text[:start].strip(), _markup_calls(text[start:])
    # Llama's form, as Python.
    if (listed := re.fullmatch(r"\[(\w+)\(.*\)\]", rest, re.DOTALL)) and listed[1] in (names or ()):
        return "", [_unread(listed[1])]
    return text, []
