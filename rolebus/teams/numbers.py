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
# As in "p < 0.001", which is no result.
_LEVEL = re.compile(r"(?:[<≤]|below|less than)[\s*$]*0?[.,]0+[15]\b")
_WITH_COMMA = re.compile(r"(?<![\d.,])(?:\d{1,3}(?:[. \xa0\u202f]\d{3})+(?:,\d+)?|\d+,\d+)(?![\d]|[.,]\d)")
_SCALES = {"%": 0.01, "percent": 0.01, "thousand": 1e3, "k": 1e3, "million": 1e6, "m": 1e6, "billion": 1e9, "bn": 1e9}


def _values(source: str) -> set[float]:
    """A comma may part thousands, or the items of a list."""
    texts = (source, source.replace(",", " "), re.sub("[A-DF-Za-df-z_]", " ", source))
    return {float(m["digits"].replace(",", "") + (m["power"] or "")) for t in texts for m in _NUMBER.finditer(t)}


def unsupported(answer: str, source: str) -> list[str]:
    """Those that are in the `source` neither as they are nor rounded, whatever their sign."""
    known = sorted(_values(source))

    def is_known(value: float, margin: float) -> bool:
        place = bisect.bisect_left(known, value - margin)
        return place < len(known) and known[place] <= value + margin

    def is_supported(number: re.Match[str]) -> bool:
        power = number["power"] or ""
        value = float(number["digits"].replace(",", "") + power)
        margin = float(f"0.{'0' * len(number['digits'].partition('.')[2])}5001{power}")
        scale = _SCALES.get((number["unit"] or "").strip().lower(), 1)
        # As in "[120,450]".
        parts = number["digits"].split(",")
        is_list = len(parts) > 1 and all(is_known(float(part), margin) for part in parts)
        return is_known(value, margin) or is_known(value * scale, margin * scale) or is_list

    def with_point(written: re.Match[str]) -> str:
        """1.560,75 as 1560.75, if that is known."""
        plain = re.sub(r"[^\d,]", "", written[0]).replace(",", ".")
        number = _NUMBER.match(plain + written.string[written.end() : written.end() + 12])
        return plain if number and is_supported(number) else written[0]

    text = _WITH_COMMA.sub(with_point, _LEVEL.sub("", _LIST_MARK.sub("", answer)))
    return list(dict.fromkeys(number[0].strip() for number in _NUMBER.finditer(text) if not is_supported(number)))
