import dataclasses
import enum
import json
import sys
from collections import Counter, defaultdict, deque
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from parts import role
from pydantic import BaseModel, Field, HttpUrl, field_validator

from rolebus import Action, Message, Role, Runs, Team, UsageError
from rolebus.ledger.codec import Decoder, encode
from rolebus.ledger.export import read_export
from rolebus.ledger.packing import dumps


class Colour(enum.StrEnum):
    RED = "red"


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    inside: Any


class Doubling(BaseModel):
    anything: Any
    number: int = Field(1, alias="n")

    @field_validator("number")
    @classmethod
    def _double(cls, number):
        return number * 2


KEYS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.text(), st.binary(), st.uuids(), st.dates(), st.datetimes()),
    *(st.timedeltas(), st.times(), st.decimals(allow_nan=False), st.floats(allow_nan=False), st.fractions()),
    st.sampled_from([Colour.RED, Path("a/b"), "$", "\ud800", HttpUrl("https://example.org")]),
)
DATA = st.recursive(
    KEYS | st.frozensets(KEYS) | st.sets(KEYS) | st.builds(Counter, st.text()),
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner, inner), st.dictionaries(KEYS, inner), st.builds(deque, st.lists(inner))),
        *(st.builds(Pair, inner, inner), st.builds(Box, inner), st.builds(Doubling, anything=inner, n=st.integers())),
        st.builds(defaultdict, st.just(list), st.dictionaries(st.text(), inner)),
    ),
    max_leaves=8,
)


@given(DATA)
def test_data_comes_back_equal_and_of_its_type(value):
    stored = json.loads(json.dumps(encode(value)))
    back = Decoder(typed=True)(stored)
    assert back == value and type(back) is type(value)
    assert json.dumps(Decoder(typed=False)(stored))


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(UsageError, match="more than 100 deep"):
        encode(loop)


def test_decoding_imports_nothing_and_builds_only_data(monkeypatch, tmp_path):
    Path("planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("planted:Thing", "subprocess:Popen", "os:system"):
        with pytest.raises(UsageError, match="no such class"):
            Decoder(typed=True)({"$": "model", "class": name, "value": {}})
    assert "planted" not in sys.modules


def test_a_class_that_has_gained_a_field_needs_a_default():
    assert Decoder(typed=True)({"$": "model", "class": "__main__:Doubling", "value": {"anything": 0}}).number == 1
    with pytest.raises(UsageError, match='before that class had "anything"'):
        Decoder(typed=True)({"$": "model", "class": "__main__:Doubling", "value": {}})


class Urgent(Message):
    level: int = 0


async def test_any_text_and_a_message_subclass_survive():
    text = 'NUL \0, a lone \ud800, "quotes", \u2028 and 🙂'
    first = await Team([role("A", "Say", body=lambda _: Urgent("x", level=2).model_copy())], ledger="l.db").run(
        idea="x", run_id="a"
    )
    again = await Team([role("A", "Say")], ledger="l.db").run(run_id="a")
    assert again.messages == first.messages and again.messages[1].level == 2
    assert Runs("l.db").summary("a").messages[1].content == "x"
    await Team([role("A", "Say", body=lambda _: text)], ledger="l.db").run(idea="x", run_id="b")
    assert Runs("l.db").summary("b").output == text


@given(st.data())
def test_a_mangled_export_is_read_or_refused(tmp_path, data):
    text = (Path(__file__).parent.parent / "fixtures/format-1.jsonl").read_text()
    at = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.sampled_from(["", "[", "]", ",", '"', "null,", "9", "\n", "{}", '{"$":1},']))
    (tmp_path / "run.jsonl").write_text(text[:at] + junk + text[at + data.draw(st.integers(0, 9)) :])
    try:
        assert list(read_export(tmp_path / "run.jsonl", requests=True, typed=False))
    except UsageError as error:
        assert "run.jsonl" in str(error)


def stored_and_read(value):
    return Decoder(typed=True)(json.loads(dumps(encode(value))))


@given(st.datetimes(timezones=st.sampled_from(["America/Lima", "Europe/Oslo", "Australia/Lord_Howe"]).map(ZoneInfo)))
@example(datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo")))
def test_a_time_keeps_its_zone_even_in_the_hour_that_comes_twice(moment):
    back, time = stored_and_read([moment, moment.timetz()])
    assert (repr(back), repr(time)) == (repr(moment), repr(moment.timetz()))


def test_a_time_from_an_earlier_release_opens_and_an_unknown_zone_is_named():
    old = {"$": "datetime", "value": "2030-07-01T09:00:00+02:00"}
    assert Decoder(typed=True)(old) == datetime(2030, 7, 1, 9, tzinfo=ZoneInfo("Europe/Oslo"))
    assert encode(datetime(2030, 7, 1, 9, tzinfo=ZoneInfo("Europe/Oslo")), names=False) == old
    with pytest.raises(UsageError, match='zone "Moon/Base"'):
        Decoder(typed=True)(old | {"zone": "Moon/Base", "fold": 0})


@given(
    st.sampled_from(["?", "i1", "u8", "f2", "f4", "f8", "c16", "U3", "S3", "M8[D]", "M8[ns]", "m8[s]"]),
    st.lists(st.integers(0, 99)),
    st.sampled_from([(-1,), (-1, 1)]),
)
def test_numpy_values_come_back_equal_and_of_their_type(dtype, numbers, shape):
    numpy = pytest.importorskip("numpy")
    array = numpy.array(numbers, "i8").astype(dtype).reshape(shape)
    for value in (array, *array.ravel()[:1], numpy.float32("nan"), numpy.datetime64("NaT", "s")):
        back = stored_and_read(value)
        assert (type(back), back.dtype, back.shape) == (type(value), value.dtype, value.shape)
        numpy.testing.assert_array_equal(back, value)


def test_an_array_that_a_list_cannot_hold_is_refused():
    numpy = pytest.importorskip("numpy")
    for value in (numpy.array([object()]), numpy.ma.array([1], mask=[True]), numpy.zeros(1, "i4,f4")):
        with pytest.raises(UsageError, match="not data"):
            encode(value)


async def test_a_numpy_attribute_and_result_survive_a_resume():
    numpy = pytest.importorskip("numpy")

    class Tally(Action):
        async def run(self, text: str):
            self.counts = getattr(self, "counts", numpy.zeros(2, int)) + 2
            return self.counts.sum()

    def team():
        return Team([Role(actions=[Tally])], ledger="l.db")

    await team().run(idea="x", run_id="a")
    assert (await team().run(run_id="a", follow_up="more")).output == "8"


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    item: T


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Page[Doubling]", lambda: Page[Doubling]),
        (f"Page[dict[str, list[{__name__}.Box]]]", lambda: Page[dict[str, list[Box]]]),
        ("Page[Union[Page[bytes], NoneType]]", lambda: Page[Page[bytes] | None]),
        ("Page[tuple[Pair | None, ...]]", lambda: Page[tuple[Pair | None, ...]]),
        ("Page[Literal['a b']]", lambda: Page),
    ],
)
def test_a_generic_model_comes_back_though_this_process_has_not_yet_named_it(written, meant):
    back = Decoder(typed=True)({"$": "model", "class": f"{__name__}:{written}", "value": {"item": 1}})
    assert type(back) is meant() and back.item == 1


@given(st.lists(st.sampled_from(["[", "]", ",", "|", "int", "list", "Page", "Box", "None", "...", "x", "'"])))
def test_no_name_in_a_ledger_makes_anything_but_the_generic_model(words):
    back = Decoder(typed=True)({"$": "model", "class": f"{__name__}:Page[{' '.join(words)}", "value": {"item": 1}})
    assert isinstance(back, Page)
