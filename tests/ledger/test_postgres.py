import asyncio
import threading

import pytest
from parts import role, said
from services import free_port

from rolebus import LedgerError, Runs, Team, UsageError, effect


@pytest.mark.parametrize(
    ("spoiler", "complaint"),
    [
        ("UPDATE rolebus_format SET version = 3", "has format 3"),
        ("UPDATE rolebus_commits SET events = events || ' ' WHERE place = 1", "damaged"),
        ("DELETE FROM rolebus_commits WHERE place = 2", "damaged"),
    ],
)
async def test_a_newer_or_damaged_ledger_is_refused(postgres, spoiler, complaint):
    await Team([role("A", "Work")], ledger=(url := postgres.new_ledger())).run(idea="x", run_id="r")
    postgres.sql(spoiler, url)
    with pytest.raises(UsageError, match=complaint):
        await Team([role("A", "Work")], ledger=url).run(run_id="r")


def test_errors_name_the_cause_and_never_the_password(postgres):
    for url, kind, complaint in [
        (postgres.new_ledger().replace("s3cret", "s3cret-not"), LedgerError, "password authentication failed"),
        (f"postgresql://tester:s3cret@127.0.0.1:{free_port()}/db", LedgerError, "refused"),
        (f"postgresql://127.0.0.1:{free_port()}/db?password=s3cret&odd=1", UsageError, "not a valid URL"),
        ("postgresql:/tester:s3cret@127.0.0.1/db", UsageError, "postgresql:// URL"),
        ("host=127.0.0.1 password=s3cret", UsageError, "postgresql:// URL"),
        ("postgresql://tester:p@s3cret@127.0.0.1/db", UsageError, "%40"),
        ("postgresql://tester:p/s3cret@127.0.0.1/db", UsageError, "%2F"),
    ]:
        with pytest.raises(kind, match=complaint) as caught:
            Runs(url).ids()
        assert "s3cret" not in str(caught.value)


async def test_a_run_outlasts_a_restart_of_the_server(postgres):
    starting = threading.Timer(1, postgres.start)

    async def work(text):
        postgres.kill()
        starting.start()
        return await effect(str.upper, text)

    assert said(await Team([role("A", "Work", body=work)], ledger=postgres.new_ledger()).run(idea="x")) == ["x", "X"]
    starting.join()


async def test_two_ledgers_in_one_database_keep_their_statuses_apart(postgres):
    one, other = postgres.new_ledger(), postgres.new_ledger()
    await Team([role("A", "Work")], ledger=one).run(idea="x", run_id="r")
    deleting = role("A", "Work", body=lambda _: asyncio.to_thread(Runs(one).delete, "r"))
    await Team([deleting], ledger=other).run(idea="x", run_id="r")
    assert (Runs(one).ids(), Runs(other).ids()) == ([], ["r"])


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
async def test_a_database_in_another_encoding_holds_a_ledger(postgres, encoding):
    postgres.sql(f"CREATE DATABASE in_{encoding} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    url = f"postgresql://tester:s3cret@127.0.0.1:{postgres.port}/in_{encoding.lower()}"
    await Team([role("A", "Work")], ledger=url).run(idea="茶", run_id="thé")
    runs = Runs(url)
    assert [(id, runs.summary(id).output) for id in runs.ids()] == [("thé", "Work(茶)")]
