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
_UNKNOWN = re.compile(
    "unsupported|not support|unrecognized|unknown|extra inputs|not permitted|not allowed", re.IGNORECASE
)
# Settings of the user's that a request can do without.
DROPPABLE = ("temperature", "seed", "reasoning_effort", "prompt_cache_key")


def _any_turn(test: Callable[[dict[str, Any]], Any]) -> Callable[[Body], bool]:
    return lambda sent: any(map(test, sent["messages"]))


def _has(name: str) -> Callable[[Body], bool]:
    return lambda sent: name in sent


# The most specific first: each form, whether a request has it, and the words that name it.
_FORMS: list[tuple[str, Callable[[Body], bool], str]] = [
    ("stream_options", _has("stream_options"), "stream_options|include_usage"),
    ("max_tokens", _has("max_tokens"), "max_completion_tokens|unsupported.{0,20}max_tokens"),
    ("tool_choice", _has("tool_choice"), "tool.choice"),
    (
        "reasoning",
        _any_turn(lambda turn: turn.keys() - {"role", "content", "tool_calls", "tool_call_id"}),
        "reasoning(?!_effort)",
    ),
    ("images", _any_turn(lambda turn: isinstance(turn["content"], list)), "image|vision|multimodal"),
    (
        "null",
        _any_turn(lambda turn: turn["content"] is None),
        r"content.{0,60}(null|none|string|required)|null.{0,40}content",
    ),
    (
        "system",
        _any_turn(lambda turn: turn["role"] == "system"),
        "system.{0,20}(role|message|prompt).{0,30}(support|allowed)",
    ),
    ("response_format", _has("response_format"), "response.?format|schema|grammar|structured|json"),
    ("tools", _has("tools"), "support.{0,20}(tool|function)|(tool|function).{0,40}(not supported|requires? --)"),
]


def named(error: str, sent: Body, refused: set[str]) -> str | None:
    """The one thing in the request that the error names."""
    dropped = (name for name in DROPPABLE if name in sent and name in error and _UNKNOWN.search(error))
    forms = (name for name, has, words in _FORMS if re.search(words, error, re.IGNORECASE) and has(sent))
    return next((name for name in (*dropped, *forms) if name not in refused), None)


def _text_only(content: list[Any]) -> str:
    return "\n".join(part.get("text", "[An image, which this model cannot see.]") for part in content)


def without(sent: Body, refused: set[str]) -> Body:
    """`tools` and `response_format` are not here: their place is taken by prompts."""
    sent = {
        name: value
        for name, value in sent.items()
        if name not in refused & {*DROPPABLE, "tool_choice", "stream_options"}
    }
    if "max_tokens" in refused and "max_tokens" in sent:
        sent["max_completion_tokens"] = sent.pop("max_tokens")
    turns = sent["messages"]
    if "reasoning" in refused:
        turns = [{key: value for key, value in turn.items() if not key.startswith("reasoning")} for turn in turns]
    if "images" in refused:
        turns = [
            {**turn, "content": _text_only(c)} if isinstance(c := turn["content"], list) else turn for turn in turns
        ]
    if "null" in refused:
        turns = [{**turn, "content": turn["content"] or ""} for turn in turns]
    if "system" in refused and turns[0]["role"] == "system" and isinstance(turns[1]["content"], str):
        turns = [{**turns[1], "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}, *turns[2:]]
    return sent | {"messages": turns}
