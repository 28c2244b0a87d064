import asyncio
import contextlib
import sys
from pathlib import Path

import pytest
import spread_teams
from commands import lines_of, until
from parts import ledger, role
from services import free_port

from rolebus import Action, Attachment, Limits, Role, Team, TransportError, UsageError, UserRequirement
from rolebus.cluster import Cluster
from rolebus.flows import Flow
from rolebus.tools import Sandbox


@contextlib.asynccontextmanager
async def working(cluster, team, **options):
    task = asyncio.create_task(cluster.work(team, **options))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_runs_of_one_team_share_no_state_and_temporal_sees_only_ids(cluster, queue):
    class Count(Action):
        seen: list[str] = []

        async def run(self, text: str) -> str:
            self.seen.append(text)
            await asyncio.sleep(0.2)
            return f"{self.seen}"

    team = Team([Role(actions=[Flow(Count, name="Counting")])])
    async with working(cluster, team):
        ids = [await cluster.submit(team, f"secret {n}") for n in range(3)]
        assert [(await cluster.wait(id)).output for id in ids] == [f"['secret {n}']" for n in range(3)]
    history = await cluster._client.get_workflow_handle(f"{queue}/{ids[0]}").fetch_history()
    sent = b"".join(event.SerializeToString() for event in history.events)
    assert ids[0].encode() in sent and b"secret" not in sent


async def test_a_run_is_cancelled_in_the_queue_and_at_work_and_goes_on(cluster):
    team = spread_teams.chores
    await asyncio.gather(*(cluster.submit(team, "hang", run_id="r") for _ in range(3)))
    with pytest.raises(UsageError, match="another idea"):
        await cluster.submit(team, "write", run_id="r")
    assert cluster.runs.summary("r").status == "queued"
    await cluster.cancel("r")
    await cluster.submit(team, "hang", run_id="r")
    async with working(cluster, team):
        assert ((await cluster.wait("r")).status, lines_of("calls")) == ("cancelled", [])
        await cluster.resume("r")
        await asyncio.to_thread(until, lambda: lines_of("calls"))
        with pytest.raises(UsageError, match="is running"):
            await cluster.resume("r", follow_up="write")
        await cluster.cancel("r")
        assert (await cluster.wait("r")).status == "cancelled"
        Path("go-on").touch()
        await cluster.resume("r")
        assert (await cluster.wait("r")).output == "hung"
        await (elsewhere := Cluster(ledger())).resume("r", follow_up="write")
        assert (await elsewhere.wait("r")).output == "hung wrote"


async def test_limits_are_the_submitters_and_can_be_raised(cluster):
    def pair(**options):
        return Team([role("A", "Ping", [UserRequirement, "Pong"]), role("B", "Pong", "Ping")], **options)

    async with working(cluster, pair):
        await cluster.submit(pair(limits=Limits(max_steps=3)), "x", run_id="r", n_round=5)
        stops = [await cluster.wait("r")]
        for raised in ({}, {"limits": Limits(max_steps=None)}, {"n_round": 30}):
            await cluster.resume("r", **raised)
            stops.append(await cluster.wait("r"))
    assert [(each.status, len(each.messages)) for each in stops] == [
        ("max_steps", 4),
        ("max_steps", 4),
        ("max_rounds", 6),
        ("max_rounds", 31),
    ]


async def test_a_role_that_blocks_past_the_heartbeat_keeps_its_run(cluster):
    async with working(cluster, spread_teams.chores):
        assert (await cluster.wait(await cluster.submit(spread_teams.chores, "block"))).output == "blocked"
    assert lines_of("calls") == ["blocking"]


async def test_failures_are_said_in_the_ledger_and_not_tried_for_ever(cluster):
    failing = Team([role("A", "Work", body=lambda _: 1 / 0)])
    async with working(cluster, failing):
        assert "ZeroDivisionError" in (await cluster.wait(await cluster.submit(failing, "x"))).error
        assert "A is new" in (await cluster.wait(await cluster.submit(spread_teams.chores, "x"))).error


class Unready:
    def for_one_run(self):
        raise KeyError("no collector")

    def __call__(self, event):
        pass


def with_a_broken_hook():
    team = Team([role("A", "Work")])
    team.hooks.append(Unready())
    return team


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (lambda: Path("prompts.txt").read_text(), "FileNotFoundError"),
        (lambda: sys.exit("no settings"), "no settings"),
        (lambda: None, "needs a Team"),
        (with_a_broken_hook, "no collector"),
    ],
)
async def test_a_team_that_cannot_be_built_stops_its_run_until_it_is_resumed(cluster, broken, cause):
    def sound():
        return Team([role("A", "Work")])

    # A worker builds its team once when it starts.
    builders = iter([sound, broken, sound])
    async with working(cluster, lambda: next(builders)()):
        stopped = await cluster.wait(await cluster.submit(sound(), "x", run_id="r"))
        assert stopped.status == "error" and cause in stopped.error
        await cluster.resume("r")
        assert (await cluster.wait("r")).output == "Work(x)"


async def test_a_worker_with_the_wrong_ledger_strands_no_run(cluster, queue, postgres, logged):
    async with working(Cluster(postgres.new_ledger(), queue=queue), spread_teams.chores):
        await cluster.submit(spread_teams.chores, "write", run_id="r")
        await asyncio.to_thread(until, lambda: any('no run "r"' in line for line in logged))
    async with working(cluster, spread_teams.chores):
        assert (await cluster.wait("r")).output == "wrote"


async def test_without_temporal_nothing_is_recorded(cluster):
    with pytest.raises(TransportError, match="refused"):
        await Cluster(ledger(), queue="q", temporal=f"127.0.0.1:{free_port()}").submit(spread_teams.chores, "x")
    assert cluster.runs.ids() == []


async def test_a_worker_has_the_files_of_the_idea_and_of_a_follow_up(cluster):
    async def cat(text):
        return str(await Sandbox().run(["sh", "-c", "cat *.txt"]))

    team = Team([role("Cat", "Read", body=cat)])
    async with working(cluster, team):
        await cluster.submit(team, "x", run_id="r", attachments=[Attachment("a.txt", b"one ")])
        assert (await cluster.wait("r")).output == "one "
        with pytest.raises(UsageError, match="other attachments"):
            await cluster.submit(team, "x", run_id="r", attachments=[Attachment("a.txt", b"two")])
        await cluster.resume("r", follow_up="y", attachments=[Attachment("b.txt", b"two")])
        assert (await cluster.wait("r")).output == "one two"
