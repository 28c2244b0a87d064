"""Stores a text as its difference from an earlier one, so that prompts which repeat the history stay small."""

from __future__ import annotations

from collections.abc import Callable

# Literal text, or [start, end] of a part of the earlier text.
Delta = list[str | list[int]]

_PROBE = 32
_FULL_SEARCHES = 200


def _longest(limit: int, same: Callable[[int, int], bool]) -> int:
    """How far two texts agree, up to `limit`; `same(a, b)` compares their parts from a to b."""
    # First a bound within a small multiple of the answer, so that a short match costs little; then a binary search.
    length, bound = 0, min(_PROBE, limit)
    while same(length, bound):
        if bound == limit:
            return limit
        length, bound = bound, min(bound * 8, limit)
    while bound - length > 1:
        middle = (length + bound) // 2
        length, bound = (middle, bound) if same(length, middle) else (length, middle)
    return length


def _match(old: str, new: str, there: int, here: int, floor: int) -> tuple[int, int]:
    """How far a match at these positions reaches back (not below `floor`) and ahead."""
    back = _longest(min(there, here - floor), lambda a, b: old[there - b : there - a] == new[here - b : here - a])
    room = min(len(old) - there, len(new) - here)
    return back, _longest(room, lambda a, b: old[there + a : there + b] == new[here + a : here + b])


def difference(old: str, new: str) -> Delta:
    delta: Delta = []
    done = here = expected = 0
    stride = _PROBE
    searches = _FULL_SEARCHES
    while here + _PROBE <= len(new):
        probe = new[here : here + _PROBE]
        # Near the last match first. Searches of the whole text are rationed to keep the work linear.
        there = old.find(probe, expected, expected + 4096 + here - done)
        if there < 0 and searches:
            searches -= 1
            there = old.find(probe)
        if there < 0:
            here, stride = here + stride, stride * 3 // 2
            continue
        back, ahead = _match(old, new, there, here, done)
        if here - back > done:
            delta.append(new[done : here - back])
        delta.append([there - back, there + ahead])
        done = here = here + ahead
        expected, stride = there + ahead, _PROBE
    if done < len(new):
        delta.append(new[done:])
    return delta


def patched(old: str, delta: Delta) -> str:
    return "".join(part if isinstance(part, str) else old[part[0] : part[1]] for part in delta)
