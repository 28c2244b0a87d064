"""Wall time in µs, and bytes, of one of 1,000 turns of 200 bytes, each synced to disk before the next."""

import contextlib
import random
import sqlite3
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, TypedDict

from jobs.turns import rolebus_pair

TURNS = 1000
# What rolebus sets. It makes the others quicker too.
SETTINGS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 100"
TEXT = random.Random(0).randbytes(100).hex()


def with_rolebus(path, turns):
    return len(rolebus_pair(text=TEXT, ledger=path).run_sync(turns, "0", "A", run_id="r").messages) - 1


def extended(state, writes):
    return state + [item for write in writes for item in write]


def with_langgraph(path, turns):
    from langgraph.channels import DeltaChannel
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Command

    # Without snapshots, it is at its quickest and smallest.
    class State(TypedDict):
        said: Annotated[list, DeltaChannel(extended, snapshot_frequency=10**9)]

    def speaker(other):
        def speak(state):
            count = len(state["said"]) + 1
            return Command(update={"said": [f"{count} {TEXT}"]}, goto=other if count < turns else END)

        return speak

    graph = StateGraph(State).add_node("a", speaker("b")).add_node("b", speaker("a")).add_edge(START, "a")
    with contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as db:
        db.executescript(SETTINGS)
        settings = {"configurable": {"thread_id": "r"}, "recursion_limit": turns + 5}
        return len(graph.compile(SqliteSaver(db)).invoke({"said": []}, settings, durability="sync")["said"])


def bare(path, turns):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(f"{SETTINGS}; CREATE TABLE log (text)")
        return sum(db.execute("INSERT INTO log VALUES (?)", [TEXT]).rowcount for _ in range(turns))


if __name__ == "__main__":
    work = {"rolebus": with_rolebus, "peer": with_langgraph, "bare": bare}[sys.argv[1]]
    # Beside the project, since the usual temporary folder may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as folder:
        work(Path(folder, "warm.db"), 10)
        began, path = time.perf_counter(), Path(folder, "runs.db")
        assert work(path, TURNS) == TURNS
        print((time.perf_counter() - began) / TURNS * 1e6, path.stat().st_size / TURNS)
