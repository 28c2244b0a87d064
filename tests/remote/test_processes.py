"""Hosts and guests as real processes, on Mosquitto with its default limits."""

import json
import os
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import spread_teams
from commands import background, lines_of, rolebus, until
from services import mosquitto, program

from rolebus import Runs
from rolebus.events import RoundFinished

TEAMS = spread_teams.__file__


def test_5000_messages_arrive_once_and_in_order_while_each_process_is_killed(monkeypatch):
    monkeypatch.setenv("ROLEBUS_LEDGER", "runs.db")
    with mosquitto() as broker, background() as start:
        at = "--broker", f"mqtt://127.0.0.1:{broker.port}/room"
        hosting = "run", f"{TEAMS}:pipeline", 5000, "--run-id", "r", "--quiet", *at
        host, sink = start(*hosting), start("join", f"{TEAMS}:sink", *at)
        start("join", f"{TEAMS}:source", *at)

        until(lambda: len(lines_of("calls")) > 2000)
        broker.kill()
        broker.start()
        until(lambda: len(lines_of("calls")) > 4500)
        sink.kill()
        start("join", f"{TEAMS}:sink", *at)
        until(lambda: len(lines_of("calls")) > 7000)
        host.kill()
        assert host.wait() == -signal.SIGKILL
        assert start("resume", "r", "--quiet").wait(300) == 0, lines_of("background.log")

    heard = [message.content for message in Runs("runs.db").summary("r").messages if message.sent_from == "Sink"]
    assert heard == [f"{n} is message {n + 1}" for n in range(5000)]
    assert spread_teams.repeated_calls("calls") <= 2


def test_a_role_that_blocks_is_not_taken_for_dead_and_a_frozen_one_is_replaced(room):
    target, at = f"{TEAMS}:chores", ("--broker", room.replace("//", "//ann:s3cret@"))
    with background() as start:
        frozen = start("join", target, *at)
        host = start("run", target, "block hang", "--remote", "chores", "--run-id", "r", *at)
        until(lambda: f"hanging {frozen.pid}" in lines_of("calls"))
        assert lines_of("calls").count("blocking") == 1
        os.kill(frozen.pid, signal.SIGSTOP)
        fresh = start("join", target, "--once", *at)
        until(lambda: f"hanging {fresh.pid}" in lines_of("calls"))
        os.kill(frozen.pid, signal.SIGCONT)
        assert frozen.wait(60) == 1
        Path("go-on").touch()
        assert (host.wait(60), fresh.wait(60)) == (0, 0)
    assert "blocked hung" in rolebus("show", "r").stdout
    assert "s3cret" not in rolebus("show", "r", "--jsonl").stdout + "".join(lines_of("background.log"))
    assert rolebus("replay", "r").stdout.startswith("No difference")


def test_a_fork_of_a_listening_run_gets_past_a_post_on_which_a_role_raises(room, monkeypatch):
    monkeypatch.setenv("ROLEBUS_LEDGER", "runs.db")
    at, runs = urlsplit(room), Runs("runs.db")

    def posted(run_id, content):
        """Posts, and says whether the run has the post."""
        post = json.dumps({"id": content, "content": content})
        to = ["-h", at.hostname, "-p", str(at.port), "-t", f"{at.path[1:]}/v1/post"]
        subprocess.run([program("mosquitto_pub"), *to, "-m", post], check=True)
        return run_id in runs.ids() and content in [message.content for message in runs.summary(run_id).messages]

    with background() as start:
        host = start("run", f"{TEAMS}:chores", "write", "--listen", "--run-id", "r", "--broker", room)
        until(lambda: "r" in runs.ids() and any(type(event) is RoundFinished for event in runs.events("r")))
        until(lambda: posted("r", "unknown"))
        assert (host.wait(60), runs.summary("r").status) == (1, "error")
        assert start("resume", "r").wait(60) == 1
        start("fork", "r", "--round", 1, "--run-id", "fork")
        until(lambda: posted("fork", "read"))
        until(lambda: runs.summary("fork").output == "wrote new")
