"""Time and bytes of a durable turn, beside one bare synced SQLite commit in the same run.

python benchmarks/ledger.py [FOLDER]
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from jobs import durable

from rolebus import Action, Message, Role, Team
from rolebus.testing import ScriptedModel

SAMPLES = 5


def timed(work, path):
    began = time.perf_counter()
    work(path)
    return time.perf_counter() - began, path.stat().st_size


def bare(turns):
    return lambda path: durable.bare(path, turns)


def pair(turns):
    def work(path):
        assert durable.with_rolebus(path, turns) == turns

    return work


class Talk(Action):
    async def run(self, history):
        return Message(await self._aask(f"So far: {history}"), send_to="<self>")


def whole_history(turns):
    def work(path):
        words = random.Random(0)
        with ScriptedModel([words.randbytes(500).hex() for _ in range(turns)], usage=(1, 1)) as model:
            Team([Role(actions=[Talk])], llm=model, ledger=path).run_sync(turns, "go")

    return work


def main():
    jobs = {
        "A bare synced commit, 10,000 times": (bare(10_000), 10_000),
        "A bare synced commit, 1,000 times": (bare(1_000), 1_000),
        "200-byte messages, 1,000 turns": (pair(1_000), 1_000),
        "200-byte messages, 10,000 turns": (pair(10_000), 10_000),
        "1 KB replies, whole history in each prompt, 500 turns": (whole_history(500), 500),
        "1 KB replies, whole history in each prompt, 1,000 turns": (whole_history(1_000), 1_000),
    }
    samples = {name: [] for name in jobs}
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as folder:
        pair(10)(Path(folder, "warm.db"))
        for sample in range(SAMPLES):
            for number, (name, (work, _)) in enumerate(jobs.items()):
                samples[name].append(timed(work, Path(folder, f"{sample}-{number}.db")))
        floor = statistics.median(seconds for seconds, _ in next(iter(samples.values()))) / 10_000
        print("| Job | Wall time a turn, µs | In bare commits | Bytes a turn |\n|---|---|---|---|")
        for name, (_, turns) in jobs.items():
            seconds, size = (statistics.median(column) / turns for column in zip(*samples[name], strict=True))
            print(f"| {name} | {seconds * 1e6:,.0f} | {seconds / floor:.1f} | {size:,.0f} |")
        long = Path(folder, "long.db")
        written, _ = timed(pair(100_000), long)
        resumed, size = timed(pair(100_001), long)
    print(f"\n100,000 messages ({size / 1e6:.0f} MB): written in {written:.1f} s, resumed in {resumed:.1f} s.")


if __name__ == "__main__":
    main()
