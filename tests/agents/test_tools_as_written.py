"""Functions, results and skills in the forms that people really write."""

import dataclasses
import datetime
import enum
import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, StrictInt
from typing_extensions import Doc

from rolebus import Agent, UsageError, tool
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import skills

if TYPE_CHECKING:
    from decimal import Context


async def observed(tools, *calls, **options):
    with ScriptedModel([list(calls), "done"]) as model:
        await Agent(tools=tools, llm=model).solve("x", **options)
    return [turn["content"] for turn in model.requests[-1].messages if turn["role"] == "tool"]


def described(function):
    return {name: about.get("description") for name, about in tool(function).parameters["properties"].items()}


def lend(branch: str, title: str, member: str = "", deps=None):
    """Lends a book."""
    return f"{branch} {title} {member} {deps}"


BOUND = functools.partial(lend, "north", member="m4", deps="db")


@pytest.mark.parametrize(
    "bound",
    [
        BOUND,
        functools.update_wrapper(functools.partial(lend, "north", member="m4", deps="db"), lend),
        functools.partial(functools.update_wrapper(functools.partial(lend, "north"), lend), member="m4", deps="db"),
        functools.partial(tool(lend), "north", member="m4", deps="db"),
    ],
)
async def test_a_model_can_neither_see_nor_change_what_a_partial_has_bound(bound):
    assert (described(bound), tool(bound).description) == ({"title": None}, "Lends a book.")
    calls = ToolCall("lend", title="Emma"), ToolCall("lend", title="Emma", member="m9")
    lent, refused = await observed([bound], *calls, deps="other")
    assert lent == "north Emma m4 db" and refused.startswith("Error: The call was not run")


def test_a_partial_of_a_tool_still_needs_approval():
    assert tool(functools.partial(tool(lend, needs_approval=True), "north")).needs_approval


def test_only_the_models_own_parameters_need_types_that_exist():
    def total(prices: "list[int]", deps: "Context", rounding: "Context") -> "Context":
        pass

    assert described(functools.partial(total, rounding=None)) == {"prices": None}
    with pytest.raises(UsageError, match=r"the type of rounding .*'Context' is not defined"):
        tool(total)


async def test_annotated_describes_a_parameter_and_can_give_its_default():
    class Search:
        """The web."""

        def __call__(
            self,
            words: Annotated[str, "What to find"],
            most: Annotated[int, Field(default=5, description="How many")],
            site: Annotated[str, Doc("Where")] | None = None,
        ):
            """Searches."""
            return words * most

    assert described(Search()) == {"words": "What to find", "most": "How many", "site": "Where"}
    assert tool(Search()).description == "The web. Searches."
    assert await observed([Search()], ToolCall("Search", words="a")) == ["aaaaa"]


STYLES = [
    "Args:\n    size (int): {0}\n        {1}\n    tint: Last.\n\nReturns:\n    Nothing.",
    "Args:\nsize: {0}\n    {1}\ntint: Last.",
    "Parameters:\n- size (int): {0}\n  {1}\n- tint: Last.",
    "# Arguments\n\n* `size` - {0}\n  {1}\n* `tint` - Last.",
    "Parameters\n----------\nsize : int\n    {0}\n\n    {1}\n\nOther Parameters\n---\ntint, hue : str\n    Last.",
    ":param int size: {0}\n    {1}\n:param tint: Last.\n\nProse below.\n\n:returns: Nothing.",
    "@param size: {0}\n    {1}\n@type size: int\n@param tint: Last.",
]
LINE = st.lists(st.sampled_from(["Big", "or", '"small",', "(cm)", "e.g.", "3", "大"]), min_size=1).map(" ".join)


@given(st.sampled_from(STYLES), LINE, LINE)
def test_each_docstring_style_gives_whole_descriptions(style, first, second):
    def paint(size: int, tint: str):
        pass

    paint.__doc__ = f"Paints a\n:class:`Wall`.\n\n{style.format(first, second)}"
    assert described(paint) == {"size": f"{first} {second}", "tint": "Last."}
    assert tool(paint).description == "Paints a :class:`Wall`."


class Seat(enum.Enum):
    AISLE = "aisle"


class Ticket(BaseModel, strict=True):
    seat: Seat
    day: datetime.date
    place: tuple[int, int]


@dataclasses.dataclass
class Booking:
    seat: Seat
    rows: set[int]
    pin: str = dataclasses.field(default="1234", repr=False)


async def test_strict_models_and_dataclasses_go_in_and_come_out_as_json():
    def book(ticket: Ticket, old: Booking, count: StrictInt = 1):
        return {ticket.day: [Booking(ticket.seat, {*ticket.place, *old.rows})]}

    given = {"ticket": {"seat": "aisle", "day": "2031-05-06", "place": [9, 2]}, "old": '{"seat": "aisle", "rows": [4]}'}
    booked, refused = await observed([book], ToolCall("book", **given), ToolCall("book", **given, count="2"))
    assert booked == '{"2031-05-06": [{"seat": "aisle", "rows": [2, 4, 9]}]}'
    assert "count: Input should be a valid integer" in refused


async def test_a_model_sees_all_of_a_numpy_result_as_numbers():
    numpy = pytest.importorskip("numpy")

    def count():
        return {numpy.int64(1): numpy.arange(2000), "any": numpy.True_}

    assert await observed([count], ToolCall("count")) == [f'{{"1": {list(range(2000))}, "any": true}}']


async def test_tools_named_in_any_script_stay_apart_and_can_be_allowed_by_that_name():
    def погода():
        return "snow"

    tools = [tool(each) for each in (погода, tool(BOUND, name="貸出"), Agent(name="通訳"), Agent(name="校正"))]
    assert len({each.name for each in tools if re.fullmatch("[A-Za-z0-9_-]+", each.name)}) == 4
    assert [each.description for each in tools[:2]] == ["погода:", "貸出: Lends a book."]
    calls = ToolCall(tools[0].name), ToolCall(tools[1].name, title="Emma")
    snow, refused = await observed(tools, *calls, allowed_tools=["погода"])
    assert snow == "snow" and "There is no tool" in refused


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


async def test_a_model_reads_the_files_of_a_skill_in_a_hidden_and_ignored_folder(monkeypatch):
    write({".git/HEAD": "", ".gitignore": ".agent/", ".agent/tea/SKILL.md": "See times.", ".agent/tea/a/b.md": "4 min"})
    read_skill = skills(".agent")
    monkeypatch.chdir(".git")
    calls = (ToolCall("read_skill", name="tea", file=file) for file in ("", "a/b.md", ".\\a\\b.md", "a"))
    listed, *read, missing = await observed([read_skill], *calls)
    assert listed.startswith("See times.") and listed.endswith("`file`: a/b.md]")
    assert read == ["4 min"] * 2 and "has no file a" in missing


async def test_a_skill_gives_no_key_and_nothing_from_outside_its_folder(tmp_path):
    key = "-----BEGIN PRIVATE KEY-----"
    write({"all/tea/SKILL.md": "Steep.", "all/tea/.env": "A=1", "all/tea/notes.txt": key, "all/diary.md": "Dear"})
    Path("all/tea/out.md").symlink_to(tmp_path / "all/diary.md")
    Path("all/tea/in.md").symlink_to(".env")
    files = ["", ".env", "notes.txt", "../diary.md", str(tmp_path / "all/diary.md"), "out.md", "in.md"]
    listed, *refused = await observed([skills("all")], *(ToolCall("read_skill", name="tea", file=f) for f in files))
    assert listed == "Steep." and [text[:22] for text in refused] == ["Error: PermissionError"] * 6
    Path("all/SKILL.md").symlink_to("tea/.env")
    with pytest.raises(UsageError, match="it is private"):
        skills("all")


@given(st.lists(st.sampled_from(" \xa0\u202f\u3000"), min_size=5, max_size=5), st.sampled_from(["---", "..."]))
def test_a_front_matter_from_a_word_processor_is_read(spaces, end):
    write(
        {
            "tea/SKILL.md": "---{}\nname:{}brew\ndescription:{}Use when:\n{}thirsty\n{end}{}\nGo.".format(
                *spaces, end=end
            )
        }
    )
    assert skills("tea").description.endswith('"brew": Use when: thirsty')


@pytest.mark.parametrize("text", ["", " \n", "\ufeff"])
def test_an_empty_skill_is_refused_as_empty(text):
    write({"tea/SKILL.md": text})
    with pytest.raises(UsageError, match=r"SKILL\.md: it is empty"):
        skills("tea")
