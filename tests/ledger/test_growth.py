"""A ledger grows with what was said and done."""

import random
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from rolebus import Agent, Message, Role, Runs, Team
from rolebus.edits import apply, diff
from rolebus.ledger import chunks
from rolebus.serve.page.document import shareable
from rolebus.snapshot import snapshot
from rolebus.teams import debate
from rolebus.testing import ScriptedModel

noise = random.Random(1).randbytes


def size(path):
    return Path(path).stat().st_size


def test_a_long_session():
    for turns in (10, 100):
        for _ in range(turns):
            model = ScriptedModel([noise(200).hex()])
            Agent(ledger=f"{turns}.db", session="s", llm=model).solve_sync(noise(50).hex())
    assert size("100.db") < 12 * size("10.db")


class Notes(BaseModel):
    items: list[dict] = []


class Keeper(Role):
    notes: Notes = Notes()

    async def _react(self):
        self.notes.items.append({"text": noise(25).hex()})
        return Message("next", send_to="<self>")


def test_a_field_that_gains_an_item_each_turn():
    for turns in (50, 500):
        Team([Keeper()], ledger="runs.db").run_sync(turns, "go", run_id=str(turns))
    assert len(Runs("runs.db").export("500")) < 11 * len(Runs("runs.db").export("50"))


def test_the_same_files_in_ten_runs_are_stored_once_and_go_with_the_last():
    Path("project").mkdir()
    for number in range(20):
        Path("project", f"{number}.txt").write_text(noise(25_000).hex())
    sizes = []
    for number in range(10):
        Team([Role()], ledger="runs.db", workspace="project").run_sync(idea="x", run_id=str(number))
        sizes.append(size("runs.db"))
    assert sizes[-1] < 1.2 * sizes[0]
    runs, text = Runs("runs.db"), Path("project/7.txt").read_text()
    for number in range(9):
        runs.delete(str(number))
    runs.write_files("9", "copy")
    assert Path("copy/7.txt").read_text() == text
    runs.delete("9")
    assert text[100:200].encode() not in Path("runs.db").read_bytes()


def test_a_shared_page():
    def reply(request):
        return {"reason": "r", "winner": "Pro"} if request.schema else noise(300).hex()

    pages = []
    for rounds in (5, 50):
        model = ScriptedModel([reply] * (2 * rounds + 1), context_window=128_000)
        run = debate(rounds=rounds, llm=model, ledger="runs.db").run_sync(idea="tea")
        pages.append(len(shareable(Runs("runs.db"), run.run_id)))
    assert pages[1] < 10 * pages[0]


@given(st.lists(st.sampled_from([b",", b"\\", b"#", b"a" * 300, noise(700), noise(3000)]), max_size=60))
def test_a_commit_that_is_cut_into_chunks_joins_again(parts):
    stored, cut = chunks.split(data := b"[" + b"".join(parts))

    def fetch(digests):
        return {digest: cut[digest] for digest in digests}

    assert chunks.join([stored], fetch) == [data]
    assert not cut or chunks.reachable([stored], fetch) == cut.keys()


VALUES = st.recursive(
    st.integers(0, 3) | st.sets(st.integers(0, 3)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=8,
)
ROWS = st.lists(st.fixed_dictionaries({"n": st.integers(0, 2)}), max_size=5)


@settings(max_examples=500)
@given(st.tuples(VALUES, VALUES) | st.tuples(ROWS, ROWS))
def test_the_edits_between_two_values_make_one_of_the_other(pair):
    old, new = pair
    holder = {"value": snapshot(old)}
    for edit in diff(old, new):
        apply(edit, holder, "value", snapshot(holder["value"]))
    assert repr(holder["value"]) == repr(new) or (holder["value"] == new and "{" in repr(new))
