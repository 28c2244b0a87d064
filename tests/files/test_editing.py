"""Editing a part of a file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import contents, edit, make

from rolebus import Agent
from rolebus.files.text import replaced
from rolebus.testing import ScriptedModel
from rolebus.tools import edit_file

CODE = "class A:\n    def f(self):\n        x = 1\n\n        return x\n"


async def edited(data, *edits, name="a.txt"):
    make({name: data})
    model = ScriptedModel([[edit(name, *pair) for pair in edits], "Done."])
    await Agent(tools=[edit_file], llm=model, workspace="p").solve("Go.")
    return contents()[name], model.requests[-1].messages[-1]["content"]


@pytest.mark.parametrize(
    ("text", "old", "new", "result"),
    [
        (
            CODE,
            "x = 1\nreturn x",
            "if self:\n    return 2",
            CODE.replace("x = 1\n\n        return x", "if self:\n            return 2"),
        ),
        (CODE, "    x = 1", "    x = 1\n    y = 2", CODE.replace("x = 1", "x = 1\n        y = 2")),
        (CODE, "x  =  1 ", "x = 2", CODE.replace("1", "2")),
        (CODE, "f(self) :", "g():", None),
        (CODE, "  x = 1   \r\n", "", CODE.replace("        x = 1\n", "")),
        ("if a:\n\tb\n\tc\n", "    b\n    c", "    b\n    if d:\n        e", "if a:\n\tb\n\tif d:\n\t\te\n"),
        ("f(a,   b) + c", "a, b", "d", "f(d) + c"),
    ],
)
def test_white_space_in_the_quotation_is_forgiven(text, old, new, result):
    if result is None:
        with pytest.raises(ValueError, match=r"not in the file. The nearest text, from line 2, is:\n    def f"):
            replaced(text, old, new)
    else:
        assert replaced(text, old, new) == result


def test_an_ambiguous_match_names_its_lines():
    with pytest.raises(ValueError, match="2 times, at lines 3, 5"):
        replaced(CODE, " x", " y")
    assert replaced(CODE, " x", " y", every=True) == CODE.replace(" x", " y")


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.data())
def test_lines_that_are_quoted_with_another_margin_are_replaced_at_the_files_own(depths, data):
    lines = [f"{'    ' * (depth + 1)}line{number};" for number, depth in enumerate(depths)]
    start = data.draw(st.integers(0, len(lines) - 1))
    end = data.draw(st.integers(start + 1, len(lines)))
    old = "\n".join(f"{line[4:]} " for line in lines[start:end])
    wanted = [*lines[:start], *(line.upper() for line in lines[start:end]), *lines[end:]]
    assert replaced("\n".join(lines), old, old.upper().replace("; ", ";")) == "\n".join(wanted)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("utf-8", ""),
        ("utf-8", "\ufeff"),
        ("utf-16-le", "\ufeff"),
        ("utf-16-be", "\ufeff"),
        ("utf-16-le", ""),
        ("cp1252", ""),
    ],
)
async def test_an_edit_keeps_the_way_that_the_file_was_saved(encoding, mark, newline):
    def saved(text):
        return (mark + text.replace("\n", newline)).encode(encoding)

    data, _ = await edited(saved("café au lait\ntea\nwater"), ("tea\n", "thé\nmilk\n"))
    assert data == saved("café au lait\nthé\nmilk\nwater")


async def test_mixed_line_ends_stay_and_the_edits_of_one_reply_come_in_order():
    data, shown = await edited(b"a\r\nb\nc\r\nd\n", ("c", "x"), ("x", "y"))
    assert data == b"a\r\nb\ny\nd\n" and "-x\n+y\n" in shown


async def test_a_letter_that_the_encoding_lacks_is_refused():
    old = "# coding: latin-1\nx = 'é'\n".encode("latin-1")
    data, shown = await edited(old, ("é", "€"), name="a.py")
    assert data == old and "cannot hold '€'" in shown
