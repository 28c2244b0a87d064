"""Finds the numbers in an answer that no code has given."""

from __future__ import annotations

import bisect
import re

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(
    rf"(?<![A-Za-z_\d.])(?P<digits>{_DIGITS})(?P<power>[eE][-+]?\d{{1,3}}\b)?"
    r"(?P<unit> ?(?:%|percent|thousand|million|billion|[kKM]\b|bn\b))?"
)
_LIST_MARK = re.compile(r"(?m)^[\s#*]*\d{1,2}[.)]\s")
_SCALES = {"%": 0.01, "percent": 0.01, "thousand": 1e3, "k": 1e3, "million": 1e6, "m": 1e6, "billion": 1e9, "bn": 1e9}


def _values(source: str) -> set[float]:
    """A comma may part thousands, or the items of a list."""
    texts = (source, source.replace(",", " "), re.sub("[A-DF-Za-df-z_]", " ", source))
    return {float(m["digits"].replace(",", "") + (m["power"] or "")) for t in texts for m in _NUMBER.finditer(t)}


def unsupported(answer: str, source: str) -> list[str]:
    """Those that are in the `source` neither as they are nor rounded, whatever their sign."""
    known, found = sorted(_values(source)), []

    def is_known(value: float, margin: float) -> bool:
        place = bisect.bisect_left(known, value - margin)
        return place < len(known) and known[place] <= value + margin

    for number in _NUMBER.finditer(_LIST_MARK.sub("", answer)):
        power = number["power"] or ""
        value = float(number["digits"].replace(",", "") + power)
        margin = float(f"0.{'0' * len(number['digits'].partition('.')[2])}5001{power}")
        scale = _SCALES.get((number["unit"] or "").strip().lower(), 1)
        # As in "3,14" or "[120,450]".
        parts = number["digits"].split(",")
        is_list = len(parts) > 1 and all(is_known(float(part), margin) for part in parts)
        if not (is_known(value, margin) or is_known(value * scale, margin * scale) or is_list):
            found.append(number[0].strip())
    return list(dict.fromkeys(found))
