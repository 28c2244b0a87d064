"""What servers refuse, the words in which they say so, and the request that they would take.

A refusal gives the names of quirks. Most are for `adapted`; those that concern one protocol are for its `body`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Set
from typing import Any, NamedTuple

from rolebus.ledger.packing import digest
from rolebus.llm import prompts
from rolebus.llm.prompted import with_schema
from rolebus.llm.providers.wire import parts_of
from rolebus.llm.request import REASONING, Chat, Request

_NO = (
    "(?:unsupported|not (?:yet |currently )?(?:support|permitted|allowed|available|enabled|implemented)|n't support"
    "|unrecognized|unknown|unavailable|deprecated|extra.{1,8}forbidden|extra inputs)"
)
_SCHEMA = r"response.?format|json.?schema|output.(?:config\.)?format|text\.format|structured.output"
_SETTINGS = ("temperature", "seed", "reasoning_effort", "prompt_cache_key")
_SKIP_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
USE_RESPONSES = re.compile(r"(?:use|only).{0,60}(?:v1/responses|responses (?:api|endpoint))", re.IGNORECASE)


def _refused(thing: str) -> str:
    return f"(?:{thing}).{{0,70}}{_NO}|{_NO}.{{0,50}}(?:{thing})"


def _image_mark(part: dict[str, Any]) -> str:
    return f"image {hash(part['image_url']['url'])}" if part.get("type") == "image_url" else ""


def _reasoning_mark(turn: dict[str, Any]) -> str:
    return f"reasoning {digest([turn.get(key) for key in REASONING])}" if turn.keys() & REASONING else ""


def _newest_images(request: Request, quirks: Set[str]) -> set[str]:
    """Those before them have been taken already."""
    turns = (set(map(_image_mark, parts_of(turn.get("content")))) - {"", *quirks} for turn in request.messages[::-1])
    return next(filter(None, turns), set())


def _oldest_image(request: Request, quirks: Set[str]) -> set[str]:
    marks = (_image_mark(part) for turn in request.messages for part in parts_of(turn.get("content")))
    return {next((mark for mark in marks if mark and mark not in quirks), "")}


class Refusal(NamedTuple):
    name: str
    words: str
    unless: str = "(?!)"
    # What the user is told that requests go without. Empty if nothing is lost.
    lost: str = ""
    # For a fault of this request's own parts, and not a lack of the server's: the names of those parts.
    marks: Callable[[Request, Set[str]], set[str]] | None = None


# The most specific first.
_REFUSALS = [
    Refusal("stream_options", "stream_options|include_usage"),
    Refusal("stream_only", "only support.{0,10}stream|stream.{0,20}must be.{0,10}true"),
    Refusal("stream", "verified to stream|" + _refused(r"\bstream"), lost="streaming"),
    Refusal("max_completion_tokens", "max_completion_tokens|unsupported.{0,20}max_tokens"),
    Refusal("short_replies", r"max_tokens: \d+ > \d+"),
    Refusal("thinking_budget", _refused("adaptive|output_config.effort|effort parameter") + "|tag 'adaptive'"),
    Refusal("include", "encrypted content is not supported|" + _refused(r"\binclude\b")),
    Refusal("temperature", _refused("temperature") + "|temperature.{0,20}may only be", lost="temperature"),
    Refusal("seed", _refused(r"seed\b"), lost="seed"),
    Refusal(
        "reasoning_effort",
        _refused("reasoning.effort|thinking"),
        unless="supported (values|levels)|tool.choice|signature",
        lost="reasoning_effort",
    ),
    Refusal("prompt_cache_key", _refused("prompt_cache_key"), lost="prompt_cache_key"),
    Refusal("cache_control", _refused("cache_control"), lost="marks for its cache"),
    Refusal("tool_choice", "tool.choice"),
    Refusal("reasoning_required", "reasoning_content.{0,60}(must be passed|is missing|required)"),
    Refusal("signature_required", "missing a .?thought.signature"),
    Refusal("reasoning", _refused("reasoning|extra_content"), unless="effort", lost="the model's earlier reasoning"),
    Refusal(
        "these thoughts",
        "signature|encrypted.content|required following item|item with id",
        lost="reasoning that came from another model or history",
        marks=lambda request, _: set(map(_reasoning_mark, request.messages)) - {""},
    ),
    Refusal("call_ids", "tool.?(call|use).{0,12}id.{0,80}(must be a|should match|too long)"),
    Refusal("turn_order", "role.{1,3}user.{1,3}after role.{1,3}tool"),
    Refusal(
        "images",
        _refused("image|vision") + "|not (take|accept|a).{0,10}(image|multimodal)|support image input"
        "|image_url is only supported",
        unless="format|mime|media.?type|svg|size|large|dimension|decod|uploaded|file type"
        "|safety|moderat|policy|many|up to",
        lost="images",
    ),
    Refusal(
        "old image",
        "too many images|(up to|at most|maximum of) \\d+ image",
        lost="the oldest images",
        marks=_oldest_image,
    ),
    Refusal("this image", "image", lost="one of the images", marks=_newest_images),
    Refusal("null", "content.{0,60}(null|none|string|required)|null.{0,40}content"),
    Refusal("images", "content.{0,20}must be a string", lost="images"),
    Refusal("system", _refused("system") + "|developer instruction is not enabled"),
    Refusal(
        "schema",
        _refused(_SCHEMA) + "|response_format.{0,20}must be",
        unless=r"invalid (json )?schema|format\.schema",
        lost="a schema for replies, which goes into the prompt instead",
    ),
    Refusal(
        "this schema",
        r"invalid (json )?schema|format\.schema|schema (conversion|is too)|(parse|compil\w+) grammar",
        unless="for (function|tool)",
        lost="one of the schemas, which goes into the prompt instead",
        marks=lambda request, _: {f"schema {digest(request.schema)}"},
    ),
]
_NO_TOOLS = re.compile(
    r"(?:not|n't) support.{0,12}(?:tool|function)|support tool use"
    r"|(?:unsupported|unrecognized|unknown).{0,30}\btools\b(?![\[.])"
    r"|\b(?:tools?|functions?)(?: call\w*| use| param\w*| choice)?\W{0,3}(?:is |are )?(?:not supported|requires? --)",
    re.IGNORECASE,
)


def refuses_tools(message: str) -> bool:
    return bool(_NO_TOOLS.search(message))


def named_in(message: str, request: Request, quirks: Set[str]) -> Iterator[tuple[set[str], str]]:
    """The quirks that an error's message may stand for, each with what the user would lose by it."""
    for refusal in _REFUSALS:
        if re.search(refusal.words, message, re.IGNORECASE) and not re.search(refusal.unless, message, re.IGNORECASE):
            yield refusal.marks(request, quirks) if refusal.marks else {refusal.name}, refusal.lost


def refused_attachments(request: Request, quirks: Set[str]) -> list[str]:
    """The names of the attached images that these quirks would leave out."""
    return [name for name, url in request.images if "images" in quirks or f"image {hash(url)}" in quirks]


def _with_images(content: list[dict[str, Any]], quirks: Set[str]) -> Any:
    if "images" in quirks:
        return "\n".join(part.get("text", prompts.IMAGE_LEFT_OUT) for part in content)
    return [{"type": "text", "text": prompts.IMAGE_REFUSED} if _image_mark(p) in quirks else p for p in content]


def _turn(turn: dict[str, Any], quirks: Set[str], has_stale: bool) -> dict[str, Any]:
    if isinstance(turn["content"], list):
        turn = turn | {"content": _with_images(turn["content"], quirks)}
    if "null" in quirks:
        turn = turn | {"content": turn["content"] or ""}
    if "call_ids" in quirks and turn["role"] == "tool":
        turn = turn | {"tool_call_id": digest(turn["tool_call_id"], 5)[:9]}
    if turn["role"] != "assistant":
        return turn
    if "reasoning" in quirks or (has_stale and _reasoning_mark(turn) in quirks):
        turn = {key: value for key, value in turn.items() if key not in REASONING}
    if "reasoning" in quirks and "tool_calls" in turn:
        turn = turn | {
            "tool_calls": [{key: call[key] for key in ("id", "type", "function")} for call in turn["tool_calls"]]
        }
    if "reasoning_required" in quirks:
        turn = {"reasoning_content": ""} | turn
    if "call_ids" in quirks and "tool_calls" in turn:
        turn = turn | {"tool_calls": [call | {"id": digest(call["id"], 5)[:9]} for call in turn["tool_calls"]]}
    if "signature_required" in quirks and "tool_calls" in turn:
        turn = turn | {"tool_calls": [_SKIP_SIGNATURE | turn["tool_calls"][0], *turn["tool_calls"][1:]]}
    return turn


def _turns(turns: Chat, quirks: Set[str]) -> Chat:
    if "system" in quirks and turns[0]["role"] == "system" and isinstance(turns[1]["content"], str):
        turns = [{**turns[1], "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}, *turns[2:]]
    has_stale, chat = any(name.startswith("reasoning ") for name in quirks), list[dict[str, Any]]()
    for turn in turns:
        if "turn_order" in quirks and turn["role"] == "user" and chat and chat[-1]["role"] == "tool":
            chat.append(_turn({"role": "assistant", "content": prompts.BETWEEN}, quirks, False))
        chat.append(_turn(turn, quirks, has_stale))
    return chat


def _with_properties(tool: dict[str, Any]) -> dict[str, Any]:
    """OpenAI refuses an object that has none."""
    parameters = tool["parameters"]
    return (
        tool if "properties" in parameters else tool | {"parameters": {"type": "object", "properties": {}} | parameters}
    )


def adapted(request: Request, quirks: Set[str]) -> Request:
    messages, schema = request.messages, request.schema
    if schema is not None:
        enforced = "schema" not in quirks and f"schema {digest(schema)}" not in quirks
        # llama.cpp, vLLM and Ollama hold a reply to its schema without showing that to the model.
        shown = not enforced or (request.hints.show_schema and "shows_schema" not in quirks)
        messages, schema = with_schema(messages, schema) if shown else messages, schema if enforced else None
    return request._replace(
        messages=_turns(messages, quirks) if quirks else messages,
        schema=schema,
        options={name: value for name, value in request.options.items() if not (name in _SETTINGS and name in quirks)},
        tools=request.tools and [*map(_with_properties, request.tools)],
        must_call=request.must_call and "tool_choice" not in quirks,
    )
