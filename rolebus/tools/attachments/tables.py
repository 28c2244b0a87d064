"""Writes the pandas expression that loads a table as people save it, and a profile of what that gives."""

import csv
import functools
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from rolebus.text import listing, shorten
from rolebus.tools.attachments.columns import THOUSANDS, Column, column_of, literal
from rolebus.tools.attachments.layout import TOTAL, Layout, layout_of, separator_of

_SHOWN_ROWS, _SHOWN_COLUMNS, _SHOWN_VALUES, _SHOWN_REMARKS = 3, 100, 6, 20
_LISTED_ROWS = 30
# What a workbook's XML may show that its values do not.
_WORKBOOK_DOUBTS = {
    rb"</f>(?:<v ?/>|<v></v>|</c>)": "formulas whose results were not saved. They read as missing",
    rb'<c [^>]*t="e"': "cells with an error, such as #DIV/0!. They read as missing",
    rb'<row [^>]*hidden="(?:1|true)"': "hidden rows. They are read like the others",
    rb'formatCode="00+"': "numbers that are shown with leading zeros. They read without those",
}


class Table(TypedDict):
    sheet: str
    source: str
    profile: str
    doubts: list[str]


def of_csv(name: str, encoding: str) -> Table:
    csv.field_size_limit(2**31 - 1)
    with Path(name).open(encoding=encoding, newline="") as file:
        start = file.read(200_000).removeprefix("\ufeff")
        if "\0" in start:
            raise ValueError("it is not text")
        separator = separator_of(start)
        # Else a quote after the space would be a part of its cell.
        is_spaced = start.count(f"{separator} ") * 2 > start.count(separator)
        file.seek(0)
        layout = layout_of(csv.reader(file, delimiter=separator, skipinitialspace=is_spaced), separator)
    options: dict[str, Any] = {} if separator == "," else {"sep": separator}
    options |= {} if encoding in ("utf-8", "utf-8-sig") else {"encoding": encoding}
    options |= {"skipinitialspace": True} if is_spaced else {}
    if not encoding.startswith("utf"):
        layout.notes.append(f"The encoding {encoding} is a guess, so check letters with accents.")
    return _table(name, "", options, layout, functools.partial(pd.read_csv, name))


def of_workbook(name: str) -> list[Table]:
    if not zipfile.is_zipfile(name):
        raise ValueError("it is no .xlsx workbook, or it has a password. Save it as .xlsx or CSV, without one")
    with zipfile.ZipFile(name) as archive:
        parts = [archive.read(part) for part in archive.namelist() if part.startswith(("xl/worksheets/", "xl/styles"))]
    found = (what for mark, what in _WORKBOOK_DOUBTS.items() if any(re.search(mark, part) for part in parts))
    doubts, has_merged = [f"The workbook has {what}." for what in found], any(b"<mergeCell " in part for part in parts)
    del parts
    tables: list[Table] = []
    with pd.ExcelFile(name, engine="openpyxl") as book:
        for sheet in book.sheet_names:
            grid = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
            rows = [["" if pd.isna(cell) else str(cell) for cell in row] for row in grid.itertuples(index=False)]
            if not any(cell.strip() for row in rows for cell in row):
                continue
            layout = layout_of(rows)
            if book.book[sheet].sheet_state != "visible":
                layout.notes.append("This sheet is hidden.")
            if not tables:
                layout.notes += ["The workbook has merged cells. Only the first of each has the value."] * has_merged
                layout.doubts += doubts
            options = {"sheet_name": sheet}
            tables.append(_table(name, sheet, options, layout, functools.partial(pd.read_excel, book)))
    if not tables:
        raise ValueError("it is empty")
    return tables


def _table(name: str, sheet: str, options: dict[str, Any], layout: Layout, read: Callable[..., Any]) -> Table:
    """`read` is pandas' reader for the file, and `options` are its first arguments."""
    many_empty = len(layout.empty) > _LISTED_ROWS
    options |= _row_options(layout, [] if many_empty else layout.empty)
    columns, unused = [], []
    cells = read(**options, dtype=object, na_filter=False)
    for label in list(cells):
        values = [value for value in cells.pop(label).unique() if value == value]
        texts = [value for value in values if isinstance(value, str) and value]
        if not any(str(value).strip() for value in values) and re.match(r"Unnamed: \d+$", label):
            unused.append(label)
        # In a workbook, a column without text has real numbers or dates.
        elif texts:
            columns.append(column_of(label, list(map(str, values))))
    options |= _number_options(columns, options.get("sep", ","), is_workbook=bool(sheet))
    options |= {"dtype": text} if (text := {each.name: "str" for each in columns if each.as_text}) else {}
    options |= {"na_values": gaps} if (gaps := {each.name: each.gaps for each in columns if each.gaps}) else {}
    arguments = "".join(f", {key}={literal(value)}" for key, value in options.items())
    source = f"pd.read_{'excel' if sheet else 'csv'}({literal(name)}{arguments})"
    source += f".drop(columns={literal(unused)})" * bool(unused) + '.dropna(how="all", ignore_index=True)' * many_empty
    steps = [f"{literal(c.name)}: lambda t: {c.steps.format(f't[{literal(c.name)}]')}" for c in columns if c.steps]
    source += f".assign(**{{{', '.join(steps)}}})" * bool(steps)
    # So the profile is of the very table that the expression gives. All that the file has put into it is literals.
    frame = eval(source, {"pd": pd})
    doubts = [*layout.doubts, *_totals(frame), *(doubt for column in columns for doubt in column.doubts)]
    notes = [*layout.notes, *(note for column in columns for note in column.notes)]
    title = f"{name}, sheet {literal(sheet)}" if sheet else name
    lines = [*_profile(title, source, frame), *_remarks("Note", notes), *_remarks("Doubt", doubts)]
    return Table(sheet=sheet, source=source, profile="\n".join(lines), doubts=_remarks(title, doubts))


def _remarks(label: str, texts: list[str]) -> list[str]:
    more = [f"There are {len(texts) - _SHOWN_REMARKS} more like these."] * (len(texts) > _SHOWN_REMARKS)
    return [f"{label}: {text}" for text in (*texts[:_SHOWN_REMARKS], *more)]


def _row_options(layout: Layout, empty: list[int]) -> dict[str, Any]:
    """The names are spelt out where pandas would take other ones from the header."""
    given = layout.header or [f"column {number}" for number in range(1, layout.width + 1)]
    names: dict[str, None] = {}
    for place, cell in enumerate([*given, *[""] * (layout.width - len(given))]):
        name = first = " ".join(cell.split()) or f"Unnamed: {place}"
        while name in names:
            name = f"{first}.{place}" if name == first else f"{name}_"
        if name != first:
            layout.doubts.append(f"Two columns are named {first!r}. The later one is called {name!r}.")
        names[name] = None
    as_read = [cell or f"Unnamed: {place}" for place, cell in enumerate(layout.header or ())]
    # A workbook's header may hold numbers and dates, which pandas would keep as such.
    is_plain = list(names) == as_read and not any(name[0].isdigit() for name in names)
    above = layout.start + (layout.header is not None and not is_plain)
    within = sorted([*layout.skipped, *empty])
    options: dict[str, Any] = {"skiprows": [*range(above), *within] if within else above} if above or within else {}
    return options if is_plain else options | {"header": None, "names": list(names)}


def _number_options(columns: list[Column], separator: str, is_workbook: bool) -> dict[str, str]:
    """Settles each column's decimal mark. 1,234 can be read both ways, so the other columns decide if they can."""
    numbers = [column for column in columns if column.decimals]
    certain = {column.decimals for column in numbers if len(column.decimals) == 1}
    usual = min(certain) if len(certain) == 1 else "," if separator == ";" else "."
    options: dict[str, str] = {}
    for column in numbers:
        decimal = usual if usual in column.decimals else column.decimals
        if len(column.decimals) > 1 and column.marks and (column.marks, usual) != (".", "."):
            ways = ["a decimal mark", "a mark for thousands"][:: 1 if column.marks == decimal else -1]
            reading = f"In {column.name!r}, the {column.marks!r} of {column.example!r} is read as {ways[0]}"
            if len(certain) == 1:
                column.notes.append(f"{reading}, going by the other columns.")
            else:
                column.doubts.append(f"{reading}, but it may be {ways[1]}.")
        if not column.is_bare or (column.marks and (decimal != usual or is_workbook)):
            column.convert(decimal)
        else:
            options |= {"decimal": ","} if decimal == "," and column.marks else {}
            options |= {"thousands": THOUSANDS[decimal]} if THOUSANDS[decimal] in column.marks else {}
    return options


def _totals(frame: Any) -> list[str]:
    """Doubts about rows that are still in the table, and would be counted twice."""
    for label, column in frame.iloc[:, :3].select_dtypes(exclude=["number", "datetime", "bool"]).items():
        if found := [value for value in column.unique() if isinstance(value, str) and TOTAL.fullmatch(value)]:
            return [f"Rows with {found[0]!r} in {label!r} are kept, though they may be totals of other rows."]
    for label, column in frame.select_dtypes("number").items() if len(frame) > 3 else ():
        last, others = column.iloc[-1], column.iloc[:-1]
        if last and (others > 0).sum() > 2 and abs(others.sum() - last) < 1e-9 * abs(last):
            return [f"The last row is kept, though its {label!r} is the sum of the others, so it may be a total."]
    return []


def _cell(value: Any) -> str:
    return "" if pd.isna(value) else shorten(" ".join(str(value).split()), 50)


def _profile(title: str, source: str, frame: Any) -> list[str]:
    lines = [f"{title} (a table of {len(frame):,} rows and {frame.shape[1]:,} columns)", f"Load it with: {source}"]
    lines.append("Columns:")
    shown = frame.iloc[:, :_SHOWN_COLUMNS]
    for label, column in shown.items():
        facts, present = [str(column.dtype)], column.dropna()
        facts += [f"{len(column) - len(present):,} missing"] * (len(present) < len(column))
        if len(present) and column.dtype.kind in "iufM":
            facts.append(f"from {present.min()} to {present.max()}")
        elif len(values := present.unique()) > _SHOWN_VALUES:
            facts.append(f"{len(values):,} different values")
        elif len(values):
            facts.append(f"one of {', '.join(literal(_cell(v)) if isinstance(v, str) else str(v) for v in values)}")
        lines.append(f"- {literal(label)}: {', '.join(facts)}")
    if rest := list(frame.columns[_SHOWN_COLUMNS:]):
        lines.append(f"- Not shown: {listing(map(literal, rest))}")
    return [*lines, "First rows:", shown.head(_SHOWN_ROWS).astype(object).map(_cell).to_csv(index=False).rstrip("\r\n")]
