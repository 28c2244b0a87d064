"""Workers as real processes, on Temporal and Postgres."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

import spread_teams
from commands import lines_of, rolebus, until
from parts import ledger

TEAMS = spread_teams.__file__
CHORES = f"{TEAMS}:chores"


def hanging(count):
    """The process id of the worker that has reached the word "hang" for the `count`th time."""
    found = until(lambda: [line for line in lines_of("calls") if line.startswith("hanging")][count - 1 :])
    return int(found[0].split()[1])


def test_one_team_gives_one_transcript_in_one_process_over_mqtt_and_on_temporal(cluster, room, start):
    target, at = f"{TEAMS}:random_team", ("--broker", room)
    start("worker", target)
    start("join", target, "--only", "R1", *at)
    start("join", target, "--only", "R0", "--only", "R2", *at)
    given, remote = (target, "go", "--rounds", 4, "--json"), ("--remote", "R0", "--remote", "R1", "--remote", "R2")
    runs = rolebus("run", *given), rolebus("run", *given, *at, *remote), rolebus("submit", *given, "--wait")
    assert all(run.stdout for run in runs), [run.stderr for run in runs]
    here, over_mqtt, on_temporal = (
        {key: json.loads(run.stdout)[key] for key in ("messages", "usage", "stop_reason", "output")} for run in runs
    )
    assert here == over_mqtt == on_temporal and len(here["messages"]) > 5


async def test_200_runs_finish_while_one_worker_is_killed_and_another_frozen(cluster, queue, postgres, start):
    killed, frozen, _ = (start("worker", f"{TEAMS}:relay", "--queue", queue, "--concurrency", 8) for _ in range(3))
    until(lambda: sum("Working on" in line for line in lines_of("background.log")) == 3)
    ids = [f"r{n}" for n in range(200)]
    submitting = asyncio.create_task(submit_all(cluster, ids))
    await asyncio.to_thread(until, lambda: len(lines_of("calls")) > 300)
    killed.kill()
    while not (held := await freeze_at_work(cluster, frozen)):
        os.kill(frozen.pid, signal.SIGCONT)
        await asyncio.sleep(0.1)
    await submitting
    summaries = [await cluster.wait(run_id) for run_id in ids]
    assert [(each.status, each.output) for each in summaries] == [("completed", f"{id}/xxx") for id in ids]

    assert spread_teams.repeated_calls("calls") <= 16

    before, logged = [cluster.runs.export(run_id) for run_id in ids], len(lines_of("calls"))
    os.kill(frozen.pid, signal.SIGCONT)
    until(lambda: any(f"The run {id} is left to the next" in "".join(lines_of("background.log")) for id in held))
    time.sleep(1)
    assert [cluster.runs.export(run_id) for run_id in ids] == before
    # It may have frozen between recording a call's start and making the call. Its next write then ends that run for it.
    late = [line.partition("/")[0] for line in lines_of("calls")[logged:] if line.startswith("+")]
    assert len(late) == len(set(late)) <= 8


async def submit_all(cluster, ids):
    for run_id in ids:
        await cluster.submit(spread_teams.relay(), run_id, run_id=run_id)


async def freeze_at_work(cluster, worker):
    """Freezes it, and returns the runs whose calls it has under way."""
    os.kill(worker.pid, signal.SIGSTOP)
    calls = lines_of("calls")
    mine = [line[1:] for line in lines_of(f"calls.{worker.pid}")]
    return [name.partition("/")[0].rstrip("ab") for name in mine if f"={name}" not in calls]


def test_a_waiting_run_holds_no_worker_and_survives_a_restart_of_everything(cluster, postgres, temporal, start):
    worker = start("worker", CHORES, "--concurrency", 1)
    waiting = rolebus("submit", CHORES, "write ask read", "--run-id", "r", "--wait")
    assert waiting.returncode == 3 and "Well?" in waiting.stderr and "s3cret" not in waiting.stderr
    assert rolebus("submit", CHORES, "write", "--wait").stdout == "wrote\n"
    for process in (worker, temporal, postgres):
        process.kill()
    assert "Cannot use the ledger" in rolebus("answer", "r", "fine").stderr
    postgres.start()
    assert "Cannot use Temporal" in rolebus("answer", "r", "fine").stderr
    temporal.start()
    start("worker", CHORES)
    assert "waiting" in rolebus("runs").stdout
    assert rolebus("answer", "r", "fine").stdout == "wrote fine new\n"
    assert lines_of("calls").count("+before asking") == 1
    assert rolebus("replay", "r").stdout.startswith("No difference")


async def test_files_follow_a_run_from_worker_to_worker_also_within_a_turn(cluster, queue, start):
    Path("given").mkdir()
    Path("given/notes.txt").write_text("old ")
    for _ in range(3):
        start("worker", CHORES, "--queue", queue)
    given = "--workspace", "given", "--queue", queue, "--heartbeat", 3, "--run-id", "r"
    assert rolebus("submit", CHORES, "write hang read", *given).stdout == "r\n"
    os.kill(hanging(1), signal.SIGKILL)
    os.kill(hanging(2), signal.SIGTERM)
    hanging(3)
    Path("go-on").touch()
    assert (await cluster.wait("r")).output == "wrote hung old new"
    rolebus("show", "r", "--files", "made")
    assert (Path("made/notes.txt").read_text(), Path("given/notes.txt").read_text()) == ("old new", "old ")
    assert "s3cret" in ledger() and "s3cret" not in cluster.runs.export("r") + "".join(lines_of("background.log"))
