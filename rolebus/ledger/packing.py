"""Packs the big, repetitive values of a run against earlier ones: prompts, growing fields and files."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from rolebus.ledger.delta import Delta, difference, patched


def dumps(value: Any) -> str:
    try:
        return to_json(value).decode()
    except PydanticSerializationError:
        # The quick encoder refuses lone surrogates.
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def digest(value: Any, size: int = 10) -> str:
    """A hash of a JSON value, of `size` bytes."""
    return hashlib.blake2b(dumps(value).encode(errors="surrogatepass"), digest_size=size).hexdigest()


class Packer:
    """Follows one run's values in order, while they are written or while they are read."""

    def __init__(self) -> None:
        # For each series, a recent long text and any shorter one after it: a short prompt between two that hold the
        # whole history must not make the second start from nothing.
        self.bases: dict[tuple[str, ...], tuple[str, str]] = {}

    def _advance(self, series: tuple[str, ...], text: str) -> None:
        long, _ = self.bases.get(series, ("", ""))
        self.bases[series] = (text, "") if len(text) * 2 >= len(long) else (long, text)

    def pack(self, series: tuple[str, ...], text: str) -> Delta:
        delta = difference("".join(self.bases.get(series, ())), text)
        self._advance(series, text)
        return delta

    def unpack(self, series: tuple[str, ...], delta: Delta) -> str:
        text = patched("".join(self.bases.get(series, ())), delta)
        self._advance(series, text)
        return text
