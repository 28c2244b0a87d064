"""What it costs to leave one process: a round over MQTT, and runs a second on Temporal and Postgres.

python benchmarks/spread.py

It starts the servers on loopback, as the tests do, so all processes share this machine's cores.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rolebus import Action, RemoteRole, Role, Team, UserRequirement, effect
from rolebus.cluster import Cluster

ROUNDS, RUNS, WORKERS = 1000, 200, 3


class Ping(Action):
    async def run(self, text: str) -> str:
        return await effect(asyncio.sleep, 0, text) if text == "call" else text


class Pong(Ping):
    pass


def pair():
    return [Role(name="A", actions=[Ping], watch=[UserRequirement, Pong]), Role(name="B", actions=[Pong], watch=Ping)]


@contextlib.contextmanager
def command(*arguments):
    words = [sys.executable, "-m", "rolebus", arguments[0], f"{__file__}:pair", *arguments[1:]]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        process.stderr.readline()
        try:
            yield process
        finally:
            process.kill()


def cpu_seconds(pid):
    """Of a process and its children, living or not."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    for child in children:
        with contextlib.suppress(OSError):
            own += cpu_seconds(child)
    return own


def rounds(services, database):
    print("| Roles | Ledger | A round, ms | With one call, ms |\n|---|---|---|---|")
    with services.mosquitto() as broker, tempfile.TemporaryDirectory() as folder:
        url = f"mqtt://127.0.0.1:{broker.port}/room"
        with command("join", "--broker", url):
            for remote in (False, True):
                for name, ledger in [
                    ("memory", None),
                    ("SQLite", f"{folder}/l.db"),
                    ("Postgres", database.new_ledger()),
                ]:
                    times = []
                    for idea in ("plain", "call"):
                        roles = [RemoteRole("A"), RemoteRole("B")] if remote else pair()
                        result = Team(roles, ledger=ledger, broker=url if remote else None).run_sync(ROUNDS, idea)
                        assert len(result.messages) == ROUNDS + 1
                        times.append(f"{result.duration_seconds / ROUNDS * 1000:.2f}")
                    print(f"| {'Over MQTT' if remote else 'In the process'} | {name} | {' | '.join(times)} |")


async def runs(cluster, parts):
    async def one():
        summary = await cluster.wait(await cluster.submit(Team(pair()), "call", n_round=10))
        assert len(summary.messages) == 11

    async def several():
        for _ in range(RUNS // 20):
            await one()

    for _ in range(5):
        began = time.perf_counter()
        await one()
    print(f"\nOne run of 10 rounds, from submit to result: {time.perf_counter() - began:.2f} s.")
    began, before = time.perf_counter(), {name: sum(map(cpu_seconds, pids)) for name, pids in parts.items()}
    await asyncio.gather(*(several() for _ in range(20)))
    print(f"{RUNS} runs on {WORKERS} workers: {RUNS / (time.perf_counter() - began):.1f} a second.")
    for name, pids in parts.items():
        print(f"CPU a run, {name}: {(sum(map(cpu_seconds, pids)) - before[name]) / RUNS * 1000:.0f} ms")


def main():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    import services

    with services.postgres() as database, contextlib.ExitStack() as stack:
        rounds(services, database)
        server, ledger = stack.enter_context(services.temporal()), database.new_ledger()
        where = "--ledger", ledger, "--temporal", server.address, "--queue", "rolebus"
        workers = [stack.enter_context(command("worker", *where)).pid for _ in range(WORKERS)]
        parts = {"workers": workers, "Postgres": [database.process.pid], "Temporal": [server.process.pid]}
        asyncio.run(runs(Cluster(ledger, queue="rolebus", temporal=server.address), parts))


if __name__ == "__main__":
    main()
