"""Works out what a column's cells mean: numbers in some country's spelling, dates, or text."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date

from rolebus.text import listing, shorten

# What pandas reads as missing, less the spellings that are no words.
_MISSING_WORDS = {"NA", "None", "null", "NULL"}
_MISSING = {"", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan", *_MISSING_WORDS}
_GAP = re.compile(r"(?i)\s*([-\u2013\u2014?.]*|n[./]?a\.?|k\.a\.|none|null|nan|missing|#[a-z/0]+[!?]?|\\N)\s*")
_SIGN = "[-+\u2212\u2013]"
_UNIT = "(?:[$€£¥₹%]|(?:US|R)\\$|USD|EUR|GBP|CHF)"
_DATE = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)( \d\d?:\d\d(:\d\d)?)?")
_DIGITS = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*\s*")
_SAMPLE = 500


def _number(decimal: str, groups: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|[1-9]\d?(?:[{groups}]\d\d)+[{groups}]\d{{3}})"
    return rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


def _dressed(number: str) -> re.Pattern[str]:
    bare = rf"(?:{_UNIT}\s?)?{_SIGN}?{number}(?:\s?{_UNIT})?"
    return re.compile(rf"\s*(?:{_SIGN}?{bare}|\({bare}\)|{bare}-)\s*")


# By decimal mark: the mark for thousands, what pandas can read with those two, and all that we can.
THOUSANDS = {".": ",", ",": "."}
_BARE = {mark: re.compile(rf"[ \t]*[-+]?(?:{_number(mark, other)}|[iI]nf)[ \t]*") for mark, other in THOUSANDS.items()}
_DRESSED = {mark: _dressed(_number(mark, other + "'\u2019 \xa0\u202f\u2009")) for mark, other in THOUSANDS.items()}


def literal(value: object) -> str:
    """Python source for plain data."""
    return repr(value) if isinstance(value, bool | None) else json.dumps(value, ensure_ascii=False)


def _examples(values: Iterable[str]) -> str:
    return listing((repr(shorten(value, 40)) for value in values), 3)


@dataclass
class Column:
    """`steps` is source that cleans the column once it has been read as text, with {} for the column."""

    name: str
    # For numbers: the decimal marks under which all cells can be read, and the marks that the cells have.
    decimals: str = ""
    marks: str = ""
    example: str = ""
    is_bare: bool = True
    as_text: bool = False
    gaps: list[str] = field(default_factory=list)
    steps: str = ""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def convert(self, decimal: str) -> None:
        """For numbers that pandas cannot read by itself."""
        steps = "{}"
        if not self.is_bare:
            steps += r'.str.replace(r"^\s*\((.*)\)\s*$|^(.*)-\s*$", r"-\1\2", regex=True)'
            steps += '.str.replace("[\u2212\u2013]", "-", regex=True)'
        steps += f'.str.replace(r"[A-Z][A-Z]+|[^0-9eEIinf{decimal}-]", "", regex=True)'
        steps += '.str.replace(",", ".")' * (decimal == ",")
        self.as_text, self.steps = True, f"pd.to_numeric({steps})"


def column_of(name: str, cells: Sequence[str]) -> Column:
    """`cells` are the column's different texts."""
    column = Column(name)
    values = [cell for cell in cells if cell not in _MISSING]
    sample = [value for value in values[:_SAMPLE] if not _GAP.fullmatch(value)]
    numbers = sum(any(pattern.fullmatch(value) for pattern in _DRESSED.values()) for value in sample)
    if sample and all(_DATE.fullmatch(value.strip()) for value in sample):
        _as_dates(column, values)
    elif numbers * 2 >= len(sample) > 0:
        _as_numbers(column, values)
    if not column.decimals and not column.steps:
        # Else pandas would take a zip code for a number, or with a mark for thousands, 1.2.3.
        column.as_text = any(map(_DIGITS.fullmatch, values))
        if padded := [value for value in values if value != value.strip()]:
            column.as_text, column.steps = True, "{}.str.strip()"
            column.gaps = [value for value in padded if value.strip() in _MISSING]
        if sample and (words := sorted(_MISSING_WORDS.intersection(cells))):
            column.doubts.append(f"In {name!r}, {_examples(words)} is read as missing, though it may be a value.")
        if len(values) <= _SAMPLE and (alike := _alike(values)):
            column.doubts.append(f"In {name!r}, {_examples(alike)} are kept apart, though they may mean the same.")
    return column


def _alike(values: list[str]) -> list[str]:
    """Two spellings of what may be one label."""
    seen: dict[str, str] = {}
    for value in map(str.strip, values):
        if (first := seen.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)) != value:
            return [first, value]
    return []


def _as_numbers(column: Column, values: list[str]) -> None:
    name = column.name
    # A million cells take a second to match, so the usual case gets one pass.
    odd = [value for value in values if not _BARE["."].fullmatch(value)]
    gaps = list(filter(_GAP.fullmatch, odd))
    values = [value for value in values if value not in gaps] if gaps else values
    joined = "\n".join(["", *values, ""])
    # A leading zero marks a code, a plus a phone number, and a float would lose the last digits of a long one.
    if re.search(r"\n *(?:0\d+|\+\d{9,}|\d{16,}) *\n", joined) and not re.search(r"[.,]", joined):
        return
    fits_point = all(_DRESSED["."].fullmatch(value) for value in odd if value not in gaps)
    decimals = "." * fits_point + "," * all(map(_DRESSED[","].fullmatch, values))
    is_bare = len(odd) == len(gaps) or (decimals == "," and all(map(_BARE[","].fullmatch, values)))
    units = [] if is_bare else sorted(set(re.findall(_UNIT, joined)))
    if not decimals:
        misfits = min(([v for v in values if not pattern.fullmatch(v)] for pattern in _DRESSED.values()), key=len)
        column.doubts.append(f"{name!r} is left as text: it has numbers, but also {_examples(misfits)}.")
    elif len(units) > 1 or (units == ["%"] and joined.count("%") < len(values)):
        column.doubts.append(f"{name!r} is left as text: its numbers differ in their units ({listing(units)}).")
    else:
        column.decimals, column.is_bare, column.gaps = decimals, is_bare, gaps
        column.marks = "".join(mark for mark in ".," if mark in joined)
        column.example = next((value for value in values if column.marks[:1] in value), "").strip()
        column.notes += [f"{name!r} is in {unit}; that symbol is taken off, and nothing is divided." for unit in units]
        if words := [gap for gap in gaps if gap.strip()]:
            column.notes.append(f"In {name!r}, {_examples(words)} is read as missing.")


def _as_dates(column: Column, values: list[str]) -> None:
    """Dates that start with the year are left as they are, since they sort and parse rightly."""
    gaps = list(filter(_GAP.fullmatch, values))
    dates = [_DATE.fullmatch(value.strip()) for value in values if value not in gaps]
    found = list(filter(None, dates))
    shapes = {(each[2], len(each[4]), (each[5] or "").count(":")) for each in found}
    mark, digits, colons = min(shapes)

    def is_date(each: re.Match[str], day: int, month: int) -> bool:
        try:
            return bool(date(int(each[4]) + 2000 * (digits == 2), int(each[month]), int(each[day])))
        except ValueError:
            return False

    # Nobody puts the month first between dots.
    orders = {f"%d{mark}%m": (1, 3)} | ({} if mark == "." else {f"%m{mark}%d": (3, 1)})
    fitting = [order for order, places in orders.items() if all(is_date(each, *places) for each in found)]
    if len(fitting) == len(shapes) == 1 and len(found) == len(dates) and (digits == 4 or mark == "/"):
        form = fitting[0] + mark + ("%Y" if digits == 4 else "%y") + ("", " %H:%M", " %H:%M:%S")[colons]
        column.as_text, column.gaps = True, gaps
        column.steps = f'pd.to_datetime({{}}.str.strip(), format="{form}")'
        ahead = (each[0] for each in found if digits == 2 and date.today().year < 2000 + int(each[4]) < 2069)
        column.doubts += [f"In {column.name!r}, {text!r} is read as a date in the future." for text in [*ahead][:1]]
    else:
        why = "the day or the month may come first" if len(fitting) > 1 else "they fit no one form for certain"
        column.doubts.append(f"{column.name!r} has dates such as {found[0][0]!r}, left as text: {why}.")
