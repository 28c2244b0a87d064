"""`Runs.find`."""

from datetime import UTC, date, datetime, timedelta

import pytest
from parts import ledger, role

from rolebus import Runs, Team, UsageError, ask_user
from rolebus.ledger import stored


async def test_runs_are_found_by_status_session_time_and_words_and_only_those_are_read(each_ledger, monkeypatch):
    monkeypatch.setattr(stored, "_PAGE", 2)

    async def run(run_id, idea, body=None, **options):
        await Team([role("Ann", "Do", body=body)], ledger=ledger(), **options).run(idea=idea, run_id=run_id)

    await run("a", "A name for a Bakery " + "long " * 2000)
    await run("b", "A bakery's menu", ask_user, session="s")
    between = datetime.now(UTC) + timedelta(milliseconds=1)
    await run("c", "Die STRASSE", session="s")
    await run("d", "A name for a cat", ask_user)
    runs, read = Runs(ledger()), []
    rows = runs.store.rows
    monkeypatch.setattr(runs.store, "rows", lambda run_id, *rest: read.append(run_id) or rows(run_id, *rest))
    for query, expected in [
        ({}, "dcba"),
        ({"limit": 1}, "d"),
        ({"status": "waiting"}, "db"),
        ({"status": ["completed", "failed"], "session": "s"}, "c"),
        ({"words": "bakery NAME"}, "a"),
        ({"words": "straße"}, "c"),
        ({"since": between}, "dc"),
        ({"until": between, "since": timedelta(hours=1)}, "ba"),
        ({"until": date(2020, 1, 1)}, ""),
    ]:
        read.clear()
        assert "".join(found.run_id for found in runs.find(**query)) == expected == "".join(read)


@pytest.mark.parametrize("query", [{"status": "done"}, {"since": "yesterday"}, {"limit": -1}])
def test_a_bad_query_is_refused_and_a_missing_ledger_has_no_runs(query):
    assert Runs("none.db").find() == []
    with pytest.raises(UsageError, match=repr(next(iter(query.values()))).strip("'")):
        Runs("none.db").find(**query)
