"""Kills real processes with SIGKILL at seeded random moments, and checks what their resumed runs do.

python tests/kill_harness.py [KILLS]
"""

import asyncio
import collections
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from random_teams import Work, outcome, random_roles, reply_to, short

from rolebus import Team
from rolebus.testing import ScriptedModel


def child(seed, folder):
    """Logs "+request" when the model is called, and "=request" when role code has been handed the reply."""
    log = os.open(folder / "calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    delays = random.Random()
    ask = Work._aask

    async def reply(request):
        own = request.schema is None
        os.write(log, f"+{request.role} {short(request.prompt) if own else 'deciding'}\n".encode())
        await asyncio.sleep(delays.choice([0, 0.001, 0.004]))
        return reply_to(request.messages, request.schema)

    async def logged_ask(self, prompt):
        text = await ask(self, prompt)
        os.write(log, f"={owners[self]} {short(prompt)}\n".encode())
        return text

    Work._aask = logged_ask
    roles = random_roles(seed)
    owners = {action: role.name for role in roles for action in role.actions}
    team = Team(roles, llm=ScriptedModel([reply] * 5000, usage=(1, 0)), ledger=folder / "runs.db")
    print("ready", flush=True)
    began = time.monotonic()
    result = team.run_sync(3, "go", run_id="r")
    seconds = time.monotonic() - began
    replayed = Team(random_roles(seed), ledger=folder / "runs.db")
    Work._aask = ask
    found = {**outcome(result, roles), "paid": result.usage.total_tokens}
    print("ran", flush=True)
    print(json.dumps([found, seconds, str(replayed.replay_sync("r").difference)]))


def start(seed, folder):
    folder.mkdir(exist_ok=True)
    process = subprocess.Popen(
        [sys.executable, __file__, "child", str(seed), folder], stdout=subprocess.PIPE, text=True
    )
    assert process.stdout.readline() == "ready\n"
    return process


def finish(seed, folder):
    with start(seed, folder) as process:
        found, seconds, difference = json.loads(process.stdout.readlines()[-1])
    assert difference == "None", difference
    return found, seconds


def trial(seed, folder, kills):
    """Kills one run up to `kills` times. Returns how many kills hit it unfinished, and the calls lost in flight."""
    expected, seconds = finish(seed, folder / "whole")
    pick, hits = random.Random(seed), 0
    for _ in range(kills):
        with start(seed, folder / "killed") as process:
            time.sleep(pick.uniform(0, seconds * 0.6))
            process.send_signal(signal.SIGKILL)
            if "ran" in process.stdout.read():
                break
        hits += 1
    # The spend being equal shows that the ledger holds each call once, deciding ones included.
    assert finish(seed, folder / "killed")[0] == expected, f"seed {seed} resumed to another outcome"
    lines = (folder / "killed/calls").read_text().splitlines()
    returned = set()
    for line in lines:
        assert not (line[0] == "+" and line[1:] in returned), f"seed {seed} repeated the returned call {line}"
        if line[0] == "=":
            returned.add(line[1:])
    assert returned
    return hits, collections.Counter(line[0] for line in lines)["+"] - expected["paid"]


def main(wanted):
    kills = lost = seed = 0
    while kills < wanted:
        with tempfile.TemporaryDirectory() as folder:
            hits, in_flight = trial(seed, Path(folder), min(3, wanted - kills))
        kills, lost, seed = kills + hits, lost + in_flight, seed + 1
    print(f"{kills} kills of {seed} random teams: every outcome equal, and no returned call repeated.")
    print(f"Calls in flight at a kill, and so made again: {lost}.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        child(int(sys.argv[2]), Path(sys.argv[3]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 200)
