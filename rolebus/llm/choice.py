"""Which model is in effect: the action's, then the role's, then the team's, then the environment's."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from typing import Any

from rolebus.errors import UsageError
from rolebus.llm import local
from rolebus.llm.model import LLM, as_llm
from rolebus.runtime.turn import current
from rolebus.schema import address

_named = functools.cache(LLM)


def _candidates(own: LLM) -> Iterator[LLM]:
    yield own
    if (scope := current.get()) is not None:
        for at in scope.outwards():
            for holder in (*at.actions(), at.turn.player.role, at.turn.gate):
                yield as_llm(getattr(holder, "llm", None))


def in_effect(own: LLM) -> tuple[LLM, dict[str, Any]]:
    """The first model that is named, and the generation settings given closer to the call than it."""
    options: dict[str, Any] = {}
    for llm in _candidates(own):
        if llm.model is not None:
            return llm, options
        options = llm._options | options
    scope = current.get()
    name = "recorded" if scope and scope.turn.gate.record.replaying else os.environ.get("ROLEBUS_MODEL")
    if not name and not local.installed():
        raise UsageError(
            "No model is set. Either name one on an OpenAI-compatible server, with --model, LLM(model) or "
            "ROLEBUS_MODEL, plus OPENAI_API_KEY or OPENAI_BASE_URL; or install rolebus with its `local` extra "
            '(pip install ".[local]" in its folder) for the embedded model, which needs no key.'
        )
    return _named(name or "local"), options


def name_and_room(own: LLM) -> tuple[str, int]:
    """The model in effect, and the tokens that a prompt for it may take. A replay gets the recorded ones."""

    def choose() -> tuple[str, int]:
        llm, options = in_effect(own)
        window = llm._window()
        reserved = int((llm._options | options).get("max_tokens") or min(window // 4, 8192))
        return str(llm.model), min(window - min(reserved, window // 2), llm._room or window)

    scope = current.get()
    if scope is None:
        return choose()
    place = "/".join([scope.turn.role, *map(address, scope.actions()), own.model or ""])
    return scope.turn.gate.record.model(scope, place, choose)
