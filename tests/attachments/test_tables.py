"""Tables as people save them. The reader runs in this process here, since each start of pandas takes a second."""

import csv
import io
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolebus.text import encoding_of
from rolebus.tools.attachments import tables


def loaded(table):
    frame = eval(table["source"], {"pd": pd})
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def read(text, encoding="utf-8", name="t.csv"):
    Path(name).write_bytes(data := text.encode(encoding))
    table = tables.of_csv(name, encoding_of(data))
    return loaded(table), table


WORDS = st.sampled_from(["North", "Café", 'a "b"', "x, y", "p; q", "two\nlines", "東京", "{0}", "back\\slash", "it's"])


@settings(max_examples=120)
@given(
    rows=st.lists(st.tuples(WORDS, st.integers(-(10**9), 10**9), st.integers(0, 999)), min_size=2, max_size=8),
    header=st.lists(WORDS.filter(lambda word: "\n" not in word), min_size=3, max_size=3, unique=True),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from([[], [["Sales"]], [["Sales", "", ""], ["", "", ""]], [["Exported", "2024-01-05"], []]]),
    footer=st.sampled_from([[], [["", "", ""]], [["Total", "1", "2"]], [[], ["Source: ours"]]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    rows, header, separator, marks, encoding, ending, title, footer, quoting
):
    spelling = str.maketrans({".": marks[0], ",": marks[1]})
    cells = [[word, f"{cents / 100:,.2f}".translate(spelling), count] for word, cents, count in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(
        [*title, header, *cells, *footer]
    )
    found, _ = read(text.getvalue(), encoding)
    assert found == [header, *([word, pytest.approx(cents / 100), count] for word, cents, count in rows)]


def test_a_plain_table_gets_a_plain_expression_and_a_short_profile():
    _, table = read("name,kg\n" + "".join(f"n{n},{n}.125\n" for n in range(1, 50)) + "last,\n")
    assert table["doubts"] == []
    assert table["profile"].splitlines() == [
        "t.csv (a table of 50 rows and 2 columns)",
        'Load it with: pd.read_csv("t.csv")',
        "Columns:",
        f'- "name": {pd.Series(["text"]).dtype}, 50 different values',
        '- "kg": float64, 1 missing, from 1.125 to 49.125',
        *("First rows:", "name,kg", "n1,1.125", "n2,2.125", "n3,3.125"),
    ]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("sep=;\na;b\nx;1,5\n", [["a", "b"], ["x", 1.5]]),
        ("a,b\nx,$5\ny,-inf\nz,$7\n", [["a", "b"], ["x", 5], ["y", float("-inf")], ["z", 7]]),
        ("price\n1,5\n2,25\n", [["price"], [1.5], [2.25]]),
        ("a;b;c\n1.234;2,5;1.2.3\n5;3;4.5.6\n", [["a", "b", "c"], [1234, 2.5, "1.2.3"], [5, 3, "4.5.6"]]),
        ("phone,n\n+4915100000000,+5\n", [["phone", "n"], ["+4915100000000", 5]]),
        ("a,b\nx,1\t\ny,2\n", [["a", "b"], ["x", 1], ["y", 2]]),
        ("zip,id\n01067,12345678901234567890\n", [["zip", "id"], ["01067", "12345678901234567890"]]),
        ('a,b\n"$1,200.50",5%\n($3),-\n−$2,7.5 %\n', [["a", "b"], [1200.5, 5], [-3, None], [-2, 7.5]]),
        ("a;b\n5 EUR;x\n1 200,5 EUR;y\n", [["a", "b"], [5, "x"], [1200.5, "y"]]),
        (' a , b \nx , "p, q"\ny, r\n', [["a", "b"], ["x", "p, q"], ["y", "r"]]),
        ("a,b\nx,1,\ny,2,\n", [["a", "b"], ["x", 1], ["y", 2]]),
        ("a,b\nx,1\n,\na,b\ny,?\n", [["a", "b"], ["x", 1], ["y", None]]),
        ("Exported,today\n\na,b\nx,1\ny,2\n", [["a", "b"], ["x", 1], ["y", 2]]),
        ("a,b,c\nx,1,2\nBob,,\n", [["a", "b", "c"], ["x", 1, 2], ["Bob", None, None]]),
        ("a,b\nx,1\n# 2,3\n", [["a", "b"], ["x", 1], ["# 2", 3]]),
        ("day;n\n01.02.2024;1.000,5\n", [["day", "n"], [pd.Timestamp(2024, 2, 1), 1000.5]]),
        ("day\n1/2/2024\n1/13/2024\n", [["day"], [pd.Timestamp(2024, 1, 2)], [pd.Timestamp(2024, 1, 13)]]),
    ],
)
def test_what_is_certain_is_cleaned_without_a_doubt(text, rows):
    found, table = read(text)
    assert (found, table["doubts"]) == (rows, [])


@pytest.mark.parametrize(
    ("text", "doubt", "last"),
    [
        ('a,b\nx,"1,234"\n', "'1,234' is read as a mark for thousands, but it may be a decimal mark", ["x", 1234]),
        ("a;b\nx;1.234\n", "'1.234' is read as a mark for thousands", ["x", 1234]),
        ("a;b\nx;1,5\ny;2.5\n", "left as text", ["y", "2.5"]),
        ("a,b\nx,1\ny,2\nz,3,4\n", "Row 4 has more or fewer than 2 cells", ["z", 3, 4]),
        ("a,b,c\nx,1,2\ny,2,3\nz,3\n", "Row 4 has more or fewer than 3 cells", ["z", 3, None]),
        ("a,b\nx,1/2/2024\n", "the day or the month may come first", ["x", "1/2/2024"]),
        ("a,b\nx,1\ny,2\nz,about 3\n", "also 'about 3'", ["z", "about 3"]),
        ("a,b\nx,$1\ny,€2\n", "differ in their units", ["y", "€2"]),
        ("x,1\ny,2\n", "read as data, not as a header", ["y", 2]),
        ("land,2020\nx,1\n", "read as the header", ["x", 1]),
        ("a,b\nx,1\ny,2\n,\nz,ill\nv,4\nw,5\nu,6\n", "also 'ill'", ["u", "6"]),
        ("a,b\nx,1\ny,2\n\nc,d,e\nz,3,4\nv,5,6\nw,7,8\n", "Left out above the table: 'a b / x 1", ["w", 7, 8]),
        ("born\n01/15/67\n", "'01/15/67' is read as a date in the future", [pd.Timestamp(2067, 1, 15)]),
        ("a,a\nx,1\n", "Two columns are named 'a'", ["x", 1]),
        ("land,n\nDE,1\nNA,2\n", "'NA' is read as missing", [None, 2]),
        ("a,b\nNorth,1\nNORTH,2\n", "'North', 'NORTH' are kept apart", ["NORTH", 2]),
        ("a,b\nx,1\ny,2\nTotal,3\n", "Left out below the table", ["y", 2]),
        ("a,b\nx,1\nTotal,1\ny,2\nz,2\nTotal,4\n", "may be totals", ["Total", 4]),
        ("a,b\nx,1\ny,2\nz,4\n,7\n", "is the sum of the others", [None, 7]),
        ('a,b\nx,"p\ny,q\nz,r"\n', "A quote may be unclosed", ["x", "p\ny,q\nz,r"]),
    ],
)
def test_what_could_be_misread_is_named(text, doubt, last):
    found, table = read(text)
    assert doubt in table["profile"] and doubt in "".join(table["doubts"]) and found[-1] == last


def test_names_stay_text_in_the_expression():
    name = "a\"); 1 #{}'.csv"
    found, _ = read('"x"": 1/0, ""y",{b}\n$1,$2\n', name=name)
    assert found == [['x": 1/0, "y', "{b}"], [1, 2]]


def test_each_sheet_of_a_workbook_is_a_table():
    book = openpyxl.Workbook()
    for row in ([], [None, "Sales"], [], [None, "item", "kg", 2024], [None, "x", 1.234, "1,5"], [None, "y", 2, "2"]):
        book.active.append(row)
    book.create_sheet("Blank")
    book.create_sheet("Sums").append(["n", "twice"])
    book["Sums"].append([2, "=A2*2"])
    book.save("t.xlsx")
    first, second = tables.of_workbook("t.xlsx")
    assert (first["sheet"], loaded(first)) == ("Sheet", [["item", "kg", "2024"], ["x", 1.234, 1.5], ["y", 2, 2]])
    assert "Left out above the table: 'Sales'" in first["profile"]
    assert second["sheet"] == "Sums" and "formulas whose results were not saved" in first["doubts"][-1]


def test_what_a_workbook_shows_otherwise_than_its_values_is_named():
    sheet = (book := openpyxl.Workbook()).active
    for row in (["zip", "share"], [1067, 0.5], [2000, "#DIV/0!"]):
        sheet.append(row)
    sheet["A2"].number_format, sheet.row_dimensions[2].hidden = "00000", True
    book.save("t.xlsx")
    doubts = "".join(tables.of_workbook("t.xlsx")[0]["doubts"])
    assert all(what in doubts for what in ("with an error", "hidden rows", "leading zeros"))
