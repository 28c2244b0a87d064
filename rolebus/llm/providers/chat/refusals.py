"""What servers refuse, how their errors name it, and the request without it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

Body = dict[str, Any]

OVERFLOW = re.compile(
    "context.{0,3}(length|size|window)|maximum context|(prompt|input) is too long|too many (input )?tokens"
    "|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_UNKNOWN = "(?i)unsupported|not support|unrecognized|unknown|extra inputs|not permitted|not allowed"
# Settings of the user's that a request can do without.
DROPPABLE = ("temperature", "seed", "reasoning_effort", "prompt_cache_key")


# What a server may refuse, the most specific first, and the words by which its error names it.
_WORDS = {
    "stream_options": "stream_options|include_usage",
    "max_tokens": "max_completion_tokens|unsupported.{0,20}max_tokens",
    "tool_choice": "tool.choice",
    "reasoning": "reasoning(?!_effort)",
    "images": "image|vision|multimodal",
    "null": "content.{0,60}(null|none|string|required)|null.{0,40}content",
    "system": "system.{0,20}(role|message|prompt).{0,30}(support|allowed)",
    "response_format": "response.?format|schema|grammar|structured|json",
    "tools": "support.{0,20}(tool|function)|(tool|function).{0,40}(not supported|requires? --)",
}
# Those that are in a turn. The others are fields of the request.
_IN_TURN: dict[str, Callable[[dict[str, Any]], Any]] = {
    "reasoning": lambda turn: turn.keys() - {"role", "content", "tool_calls", "tool_call_id"},
    "images": lambda turn: isinstance(turn["content"], list),
    "null": lambda turn: turn["content"] is None,
    "system": lambda turn: turn["role"] == "system",
}


def named(error: str, sent: Body, refused: set[str]) -> str | None:
    """The one thing in the request that the error names."""
    turns = sent["messages"]
    dropped = (name for name in DROPPABLE if name in sent and name in error and re.search(_UNKNOWN, error))
    forms = (name for name, words in _WORDS.items() if re.search(words, error, re.IGNORECASE))
    forms = (form for form in forms if (any(map(_IN_TURN[form], turns)) if form in _IN_TURN else form in sent))
    return next((name for name in (*dropped, *forms) if name not in refused), None)


def _text_only(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return "\n".join(part.get("text", "[An image, which this model cannot see.]") for part in content)


def without(sent: Body, refused: set[str]) -> Body:
    """`tools` and `response_format` are not here: their place is taken by prompts."""
    dropped = refused & {*DROPPABLE, "tool_choice", "stream_options"}
    sent = {name: value for name, value in sent.items() if name not in dropped}
    if "max_tokens" in refused and "max_tokens" in sent:
        sent["max_completion_tokens"] = sent.pop("max_tokens")
    turns = sent["messages"]
    if "reasoning" in refused:
        turns = [{key: value for key, value in turn.items() if not key.startswith("reasoning")} for turn in turns]
    if "images" in refused:
        turns = [{**turn, "content": _text_only(turn["content"])} for turn in turns]
    if "null" in refused:
        turns = [{**turn, "content": turn["content"] or ""} for turn in turns]
    if "system" in refused and turns[0]["role"] == "system" and isinstance(turns[1]["content"], str):
        turns = [{**turns[1], "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}, *turns[2:]]
    return sent | {"messages": turns}
