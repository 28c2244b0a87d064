"""Finds the table among a file's rows: its separator, its header, and the rows that are no part of it."""

import csv
import io
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from rolebus.text import listing, shorten

Row = list[str]

_SAMPLED_ROWS, _MARGIN_ROWS = 200, 30
_VALUE = re.compile(r"[-+\u2212\u2013(.,$€£¥₹ ]{0,3}\d[\d\s.,'/:-]*(e[+-]?\d+)?\W{0,2}", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d(-\d\d(-\d\d( 00:00:00)?)?)?")
TOTAL = re.compile(r"(?i)\s*((grand |sub-?)?totals?|sum|summe|gesamt(summe)?|totaal|totale|合计|合計)\s*:?\s*")


@dataclass
class Layout:
    """Rows count from 0. The table starts at row `start`, which is its header if it has one."""

    start: int
    header: Row | None
    width: int
    # The rows after the start that are no data: those with text, and those with only empty cells.
    skipped: list[int] = field(default_factory=list)
    empty: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def _filled(row: Row) -> Row:
    return [cell.strip() for cell in row if cell.strip()]


def _extent(row: Row) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell.strip()), default=0)


def _values(row: Row) -> Row:
    """The cells that hold a number or a date."""
    return list(filter(_VALUE.fullmatch, _filled(row)))


def _is_names(row: Row) -> bool:
    return all(map(_YEAR.fullmatch, _values(row)))


def _quote(rows: Iterable[Row]) -> str:
    return repr(shorten(" / ".join(filter(None, (" ".join(_filled(row)) for row in rows))), 300))


def _commonest(numbers: Iterable[int]) -> tuple[int, int]:
    """The number and its count. A tie goes to the larger."""
    return max(Counter(numbers).items(), key=lambda item: item[::-1], default=(0, 0))


def separator_of(start: str) -> str:
    """The one that cuts the most rows into the same number of cells."""
    if stated := re.match(r'"?sep=(.)"?\s', start):
        return stated[1]
    lines = start.split()
    if len(lines) > 1 and "," not in lines[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in lines[1:]):
        return ";" if "," in start else ","

    def fit(separator: str) -> tuple[bool, int, bool]:
        rows = csv.reader(io.StringIO(start, newline=""), delimiter=separator, skipinitialspace=True)
        widths = [len(row) for row in itertools.islice(rows, _SAMPLED_ROWS) if _filled(row)]
        width, count = _commonest(widths)
        if width > 1 or widths[:1] > [1]:
            # Commas are also in numbers and sentences, so they lose a tie.
            return True, count if width > 1 else 0, separator != ","
        return False, count, separator == ","

    return max("\t;|,", key=fit)


def _start(rows: list[Row]) -> int:
    """The first row that is as wide as most, unless it is a part of a title."""
    usual = _commonest(filter(None, map(_extent, rows)))[0]
    filled = [n for n, row in enumerate(rows) if _filled(row) and not row[0].startswith("sep=")]
    if not filled:
        raise ValueError("it is empty")
    wide = [n for n in filled if _extent(rows[n]) >= usual] or filled
    first = wide[0]
    # Names above a full row of numbers are a table already, whatever comes later.
    is_table = first + 1 in wide and _is_names(rows[first]) and not _is_names(rows[first + 1])
    for n in (n for n in wide if first < n < min(_MARGIN_ROWS, len(rows) - 1) and not is_table):
        is_apart = not _filled(rows[n - 1]) or rows[n - 1][0].startswith("# ")
        is_header = not _values(rows[n]) and len(_filled(rows[n])) >= usual and _values(rows[n + 1])
        if is_apart and is_header and rows[n] != rows[first] and n - first <= max(len(rows) - n, 4):
            return n
    # A header may lack its last names.
    above = rows[first - 1] if first - 1 in filled else []
    is_short_header = len(_filled(above)) > 1 and _is_names(above) and not _is_names(rows[first])
    return first - is_short_header


def layout_of(rows: Iterable[Row], separator: str = "") -> Layout:
    """It reads all the rows once, and keeps few of them. A workbook has no `separator`."""
    rows = iter(rows)
    head = list(itertools.islice(rows, _SAMPLED_ROWS))
    first = head[start := _start(head)]
    found = Layout(start, first if _is_names(first) else None, len(first))
    if any(map(_filled, head[:start])):
        like_data = [row for row in head[:start] if _values(row) and len(_filled(row)) > 1]
        is_title = len(like_data) < 2 and all(len(_filled(row)) < len(_filled(first)) for row in like_data)
        (found.notes if is_title else found.doubts).append(f"Left out above the table: {_quote(head[:start])}.")
    if found.header is None:
        found.doubts.append(f"Row {start + 1} holds numbers or dates, so it is read as data, not as a header.")
    elif _values(first):
        found.doubts.append(f"Row {start + 1} is read as the header, though it holds years or dates.")
    tail: deque[tuple[int, Row]] = deque(maxlen=_MARGIN_ROWS)
    ragged, repeated, size, extent = [], [], len(first), _extent(first)
    for number, row in enumerate(itertools.chain(head[start + 1 :], rows), start + 1):
        found.width = max(found.width, len(row))
        if not (text := "".join(row)).strip():
            found.empty += [number] * (len(row) > 1 or bool(text))
        elif row == found.header and size > 1:
            repeated.append(number)
        else:
            tail.append((number, row))
            if len(row) != size and not extent <= len(row) <= size and (len(row) < size or _extent(row) > size):
                ragged.append(number)
            elif "\n" in text and separator and any("\n" in c and c.count(separator) >= size > 1 for c in row):
                found.doubts[9:] = [f"A cell in row {number + 1} seems to hold whole rows. A quote may be unclosed."]
    footer = _footer(list(tail), size, _filled(first))
    found.skipped = [*repeated, *footer]
    if repeated:
        found.notes.append(f"The header comes again in row {_numbers(repeated)}, which is left out.")
    if footer:
        found.doubts.append(f"Left out below the table, as a total or a remark: {_quote(footer.values())}.")
    if ragged := [number for number in ragged if number not in footer]:
        found.doubts.append(
            f"Row {_numbers(ragged)} has more or fewer than {size} cells, so its values may be in the wrong columns."
        )
    return found


def _numbers(rows: list[int]) -> str:
    return listing((str(number + 1) for number in rows), 5)


def _footer(tail: list[tuple[int, Row]], size: int, names: Row) -> dict[int, Row]:
    """The last rows, from a total or a remark on. A row with one cell can be data, so a remark must stand apart."""
    start = len(tail)
    for place in range(len(tail) - 1, 0, -1):
        number, row = tail[place]
        cells = _filled(row)
        is_text = len(cells) == 1 < len(names) and not _values(row)
        is_apart = number > tail[place - 1][0] + 1 or len(row) == 1 < size - 1
        is_remark = (is_text and is_apart) or (row[0].startswith("# ") and not _values(row))
        if is_remark or (TOTAL.fullmatch(cells[0]) and _values(row)):
            # A table may have a total for each of its groups, which are then left to the reader.
            if any(TOTAL.fullmatch(_filled(other)[0]) for _, other in tail[: place - 1]) and not is_text:
                break
            start = place
        elif not is_text:
            break
    return dict(tail[start:])
