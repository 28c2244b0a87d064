"""What the protocols share: the ways in which a reply can fail, and how its pieces become a `Reply`."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple

from rolebus.llm.calls import Fragments, ToolCallDict, written_calls
from rolebus.llm.output import without_thoughts
from rolebus.llm.prices import Tokens
from rolebus.llm.request import Reply, Request

MAX_REPLY_BYTES = 20_000_000
Body = dict[str, Any]

_STRICT_KEYS = {
    "type",
    "title",
    "description",
    "enum",
    "const",
    "anyOf",
    "$ref",
    "$defs",
    "items",
    "minItems",
    "maxItems",
}
_STRICT_KEYS |= {"properties", "required", "additionalProperties", "minimum", "maximum"}

# Why a reply ended, in the words of any server.
_CUT = re.compile("length|max.*tokens|context_window")
_ABORTED = re.compile("error|abort|cancel|insufficient|malformed|pause_turn|time.?out|fail|incomplete|queued|progress")
_DECLINED = re.compile("content_filter|refusal|sensitive|safety|recitation|prohibited|blocklist|guardrail")


class Unusable(Exception):
    """A 200 reply that holds no answer. Asking again may help."""


class Empty(Unusable):
    """The model ended its reply without a word."""


class Declined(Unusable):
    """The model or a filter has said no, or the reply is past a limit. Asking again would only cost more."""


class NoReply(Exception):
    """The server was not reached, or stayed silent. The arguments are the problem and some advice."""


class ServerError(Exception):
    """An error that a server has sent: by its status, or inside a 200 reply."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        self.status, self.text, self.headers = status, text, headers or {}

    @classmethod
    def inside(cls, error: Any) -> ServerError:
        fields = error if isinstance(error, dict) else {}
        codes = (str(fields.get(key)) for key in ("status_code", "code", "status"))
        by_type = 400 if re.search("invalid_|context_length", f"{fields.get('type')} {fields.get('code')}") else 500
        status = next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), by_type)
        return cls(status, json.dumps(error, ensure_ascii=False))


def at(source: Any, *keys: str) -> Any:
    for key in keys:
        source = source.get(key) if isinstance(source, dict) else None
    return source


def count(source: Any, *keys: str) -> int:
    value = at(source, *keys)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else 0


def openai_tokens(usage: Any, read: str, written: str, tier: Any) -> Tokens:
    """From usage in OpenAI's form, whose counts have these names, with what other servers add to it."""
    input, output, details = count(usage, read), count(usage, written), at(usage, f"{read}_details")
    cached = ("prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
    hits = max(count(details, "cached_tokens"), *(count(usage, key) for key in cached))
    writes = max(count(details, "cache_write_tokens"), count(usage, "cache_creation_input_tokens"))
    # What only the total has is Gemini's or xAI's thinking, or the cache of a Claude behind a gateway.
    if input and (rest := count(usage, "total_tokens") - input - output) > 0:
        input, output = (input + rest, output) if rest == hits + writes else (input, output + rest)
    cost = at(usage, "cost", "total_cost") or at(usage, "cost")
    cost = cost if isinstance(cost, int | float) and 0 <= cost < 1e6 else None
    if at(usage, "is_byok") and cost is not None:
        # With the user's own key, OpenRouter's `cost` is only its fee.
        cost += at(usage, "cost_details", "upstream_inference_cost") or 0
    hits = min(hits, input)
    return Tokens(input, output, hits, min(writes, input - hits), tier=tier if isinstance(tier, str) else "", cost=cost)


def _closed(node: dict[str, Any]) -> dict[str, Any]:
    """A schema as OpenAI's strict mode wants it. Raises ValueError if that would change what it allows or requires."""
    is_object = node.get("type") == "object"
    is_open = is_object and ("properties" not in node or {*node["properties"]} != {*node.get("required", ())})
    is_untyped = not node.keys() & {"type", "$ref", "anyOf"} or ("$ref" in node and len(node) > 1)
    if is_open or is_untyped or node.keys() - _STRICT_KEYS or node.get("additionalProperties"):
        raise ValueError
    closed = node | ({"additionalProperties": False} if is_object else {})
    closed |= {
        key: {name: _closed(part) for name, part in node[key].items()} for key in ("properties", "$defs") if key in node
    }
    closed |= {"anyOf": [*map(_closed, node["anyOf"])]} if "anyOf" in node else {}
    return closed | ({"items": _closed(node.get("items", {}))} if node.get("type") == "array" else {})


def named_schema(schema: dict[str, Any], quirks: Set[str]) -> dict[str, Any]:
    named: Body = {"name": re.sub("[^A-Za-z0-9_-]", "_", schema.get("title", "reply"))[:64], "schema": schema}
    if "strict_schemas" in quirks and schema.get("type") == "object":
        with contextlib.suppress(ValueError):
            named |= {"schema": _closed(schema), "strict": True}
    return named


def parts_of(content: Any) -> list[dict[str, Any]]:
    """A turn's content as a list of parts."""
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


class Assembly:
    """Puts a reply together from one JSON body, or from the events of a stream. A protocol supplies `_add`."""

    kind = ""

    def __init__(self, show: Callable[[str], None] = lambda _: None, sent: Body | None = None) -> None:
        self._show, self._sent, self._size = show, sent or {}, 0
        self.tokens = Tokens()
        self.finish = ""
        self.refusal = ""
        self.fragments = Fragments()
        self._pieces: list[str] = []

    def add(self, chunk: Any) -> None:
        try:
            self._add(chunk)
        except (AttributeError, LookupError, TypeError):
            raise Unusable(f"the reply is not {self.kind}: {str(chunk)!r}") from None
        if error := chunk.get("error"):
            raise ServerError.inside(error)

    def _add(self, chunk: dict[str, Any]) -> None:
        raise NotImplementedError

    def _wrote(self, text: str) -> str:
        """Counts anything that the model has written."""
        self._size += len(text.encode(errors="replace"))
        if self._size > MAX_REPLY_BYTES:
            raise Declined(f"the reply is larger than {MAX_REPLY_BYTES // 10**6} MB")
        return text

    def _said(self, text: str) -> None:
        if self._wrote(text):
            self._pieces.append(text)
            self._show(text)

    def estimated_output(self) -> int:
        return self._size and self._size // 3 + 1

    def broke_off(self) -> bool:
        """Whether a stream that has ended lacks the end of its reply."""
        return not self.finish and self._size > 0

    def text(self) -> str:
        return "".join(self._pieces)

    def calls(self, cut: bool) -> list[ToolCallDict]:
        return self.fragments.calls(cut)

    def reasoning(self) -> dict[str, Any]:
        """The fields that the reply's turn needs, for its reasoning to be sent back."""
        return {}

    def reply(self, tools: list[dict[str, Any]] | None = None) -> Reply:
        finish = self.finish.lower()
        if self.refusal:
            raise Declined(f"the model refused: {self.refusal}")
        cut = bool(_CUT.search(finish))
        if _DECLINED.search(finish) or (_ABORTED.search(finish) and not cut):
            raise (Declined if _DECLINED.search(finish) else Unusable)(f"the server ended the reply with {self.finish}")
        reply = Reply(without_thoughts(self.text()), cut=cut)
        if tools:
            reply.calls, reply.extra = self.calls(reply.cut), self.reasoning()
            if not reply.calls and not reply.cut:
                reply.text, reply.calls = written_calls(reply.text, {tool["name"] for tool in tools})
        if not reply.text.strip() and not reply.cut and not reply.calls:
            raise Empty("the reply was empty")
        return reply


class Api(NamedTuple):
    """A protocol. `body` writes a request for a model, given whether to stream and the server's quirks."""

    sdk: str
    path: str
    body: Callable[[str, Request, bool, Set[str]], Body]
    assembly: type[Assembly]

    def url(self, base_url: str) -> str:
        """Without the query. People paste addresses with a protocol's path, and Anthropic's with its /v1."""
        root = re.sub("/(chat/completions|responses|messages)$", "", base_url.partition("?")[0].rstrip("/"))
        return root.removesuffix("/v1" if self.path.startswith("/v1") else "") + self.path
