"""The trees that the page is built from."""

import io
import re
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolebus import Agent, Attachment, Runs
from rolebus.events import QuestionAsked
from rolebus.runtime.state import RunState
from rolebus.schema import Question
from rolebus.serve.page.content import as_markdown, rendered
from rolebus.serve.page.files import archive, files_of, preview
from rolebus.serve.page.markup import code, diff, markdown
from rolebus.testing import ScriptedModel

SIGNS = [*"*_`#>|-+[]()!<\\\n ", "\n\n", "```", "    ", "--- a\n+++ b\n", "@@ -1 +1 @@\n", "1. ", "<b>", "http://a.b"]


def text_of(node):
    return node if isinstance(node, str) else "".join(map(text_of, node[2:]))


def nodes(node, tag):
    if isinstance(node, str):
        return []
    return [node] * (node[0] == tag) + [found for child in node[2:] for found in nodes(child, tag)]


@given(st.lists(st.sampled_from(SIGNS) | st.just("word"), max_size=40))
def test_markdown_has_no_link_but_to_the_web_and_code_and_diffs_keep_their_text(parts):
    text = "".join(parts)
    assert all(re.match("https?://", link[1]["href"]) for link in nodes(markdown(text), "a"))
    assert text_of(code(text, "python")).strip() == text.strip() == text_of(diff(text)).strip()


@pytest.mark.parametrize(
    "text", ["> " * 500 + "deep", "[deep]: http://a.b", "x" * 300_000 + " deep", "- " * 60 + "deep"]
)
def test_markdown_drops_no_text(text):
    assert "deep" in text_of(markdown(text))


def test_a_diff_outside_a_fence_is_one_and_a_line_after_a_list_is_not_in_it():
    tree = markdown("Note\n--- a.sql (changed)\n@@ -1 +1 @@\n--- old\n+-- new\n\nFiles:\n- one\nTest: pytest")
    assert [line[1]["class"] for line in nodes(tree, "pre")[0][2:]] == ["file", "hunk", "removed", "added"]
    assert [text_of(item) for item in nodes(tree, "li")] == ["one"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_is_shown_however_it_was_saved(encoding, separator):
    data = "ville,année\r\nOrléans,2020\r\nBesançon,2021\r\n".replace(",", separator).encode(encoding)
    assert [text_of(cell) for cell in nodes(preview("T.CSV", data), "td")] == ["Orléans", "2020", "Besançon", "2021"]


@pytest.mark.parametrize("name", ["a.ipynb", "a.csv", "a.md", "a.py", "a"])
@given(data=st.binary(max_size=30) | st.sampled_from([b"[]", b'{"cells": [1]}', b'{"cells": [{"source": 3}]}']))
def test_a_file_that_is_not_what_its_name_says_is_still_shown(name, data):
    assert preview(name, data)[0] in ("div", "pre", "p")


def test_numbers_cells_and_backslashes_are_shown_as_written():
    years = nodes(markdown("1914. Begins\n1918. Ends\n\nAnd:\n\n1. a\n1. b"), "li")
    assert [item[1].get("value") for item in years] == [None, 1918, None, None]
    assert "Danger" in text_of(markdown("Table:\n| a | b |\n|---|---|\n| `ls | wc` | Danger |"))
    assert nodes(markdown("| a | b |\n|---|---|\n| `ls \\| wc` | Safe |"), "table")
    assert text_of(markdown(r"C:\tmp\*.log \\srv\share \d+\.\d+ 2 \* 3")) == r"C:\tmp\*.log \\srv\share \d+\.\d+ 2 * 3"


def test_json_keeps_its_digits_and_keys():
    assert '1.10, "a": 2' in as_markdown('{"a": 1.10, "a": 2}') and '{\n  "a": 1' in as_markdown('{"a":1}')


def test_an_approval_shows_invisible_characters():
    call = {"tool": "t", "arguments": {"to": "b\u200bob\U000e0041\ufe0f é"}, "problem": "no \u202e file"}
    shown = text_of(rendered(QuestionAsked(0, 1, Question("q", "", "Ann", call), "key")))
    assert r"b\u200bob\U000e0041\ufe0f é" in shown and r"no \u202e file" in shown


def test_an_attachment_keeps_its_name_beside_a_file_of_the_workspace():
    Path("w").mkdir()
    Path("w/a.txt").write_text("found")
    agent = Agent(llm=ScriptedModel(["Done."]), workspace="w", ledger="runs.db")
    history = Runs("runs.db").events(agent.solve_sync("Go.", attachments=[Attachment("a.txt", b"given")]).run_id)
    with zipfile.ZipFile(io.BytesIO(archive(RunState.of(history)))) as zipped:
        packed = {name.partition("/")[2]: zipped.read(name) for name in zipped.namelist()}
    assert packed == files_of(history) == {"a.txt": b"given", "workspace-a.txt": b"found"}
