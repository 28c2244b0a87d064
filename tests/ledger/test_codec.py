import dataclasses
import enum
import json
import sys
from collections import Counter, defaultdict, deque
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parts import role
from pydantic import BaseModel, Field, HttpUrl, field_validator

from rolebus import Message, Runs, Team, UsageError
from rolebus.ledger.codec import Decoder, encode
from rolebus.ledger.export import read_export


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
