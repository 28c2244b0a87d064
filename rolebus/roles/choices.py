"""Reads a choice that a model has stated in words, where it was asked for JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence

# All that may stand before the name. Any other word could turn its sense, as "not", "skip" and "finished" do.
_LEAD_IN = frozenset(
    re.findall(
        r"\w+",
        """action answer be best choice choose chosen decision final go i is ll my name next now pick run s select
        selected should so step take the therefore to use will with would 下一步 选择 动作""",
    )
)
_WORD = re.compile(r"[^\W_]+")
_CLAUSE_END = re.compile(r"\n|[.!。](?!\w)|。|\bbecause\b|</")
_MAX_WORDS = 30


def _plain(text: str) -> str:
    return "".join(_WORD.findall(text.casefold()))


def stated_choice(reply: str, names: Sequence[str], stop: str) -> str | None:
    """The one name, or `stop`, that the reply declares, whatever its case and markup. None if there is any doubt."""
    keys = {name: _plain(name) for name in (*names, stop)}
    whole = _plain(reply)
    mentioned = {keys[name] for name in names if keys[name] in whole}
    stated = set()
    # A label holds for the line below it.
    for clause in _CLAUSE_END.split(re.sub(r"[:\uff1a][\s*]*+", ": ", reply)):
        words = _WORD.findall(clause.casefold())
        for skipped in range(len(words) if len(words) <= _MAX_WORDS and "?" not in clause else 0):
            rest = "".join(words[skipped:])
            # A name alone may be a heading, or an item of a list, if the reply speaks of others too.
            if found := {name for name, key in keys.items() if key == rest}:
                stated |= found if skipped or all(other in rest for other in mentioned) else set()
                break
            if words[skipped] not in _LEAD_IN:
                break
    return stated.pop() if len(stated) == 1 else None
