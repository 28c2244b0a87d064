"""rolebus beside its peers, as one table and one plot.

python benchmarks/peers.py [--plot FILE.svg] [JOB...]

Each peer is installed into an environment of its own. Every sample is a fresh process that checks its work, and the
samples of a job are interleaved.
"""

import argparse
import functools
import html
import os
import statistics
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

from jobs.tool_loop import serve

HERE = Path(__file__).absolute().parent
SAMPLES = 21
PEERS = {
    "autogen": ["autogen-core==0.7.5", "autogen-agentchat==0.7.5", "autogen-ext[openai]==0.7.5"],
    "langgraph": ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2"],
}


class Row(NamedTuple):
    title: str
    ours: float
    other: str
    theirs: float

    def __str__(self):
        ratio = self.ours / self.theirs
        return f"| {self.title} | {shown(self.ours)} | {self.other} | {shown(self.theirs)} | {ratio:.3f} |"


@functools.cache
def python_of(peer):
    if peer is None:
        return sys.executable
    folder = HERE.parent / f".venv-{peer}"
    venv.create(folder, with_pip=not folder.exists(), symlinks=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *PEERS[peer]], check=True)
    return folder / "bin/python"


def measured(job, *cases, samples=SAMPLES):
    """For each case, which is a peer or None and then arguments, the medians of the numbers that it prints."""
    commands = [[python_of(peer), "-m", f"jobs.{job}", *map(str, words)] for peer, *words in cases]
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    settings["AUTOGEN_DISABLE_RUNTIME_TRACING"] = "true"
    rounds = [
        [subprocess.check_output(words, env=settings, cwd=HERE).split() for words in commands] for _ in range(samples)
    ]
    return [
        [statistics.median(map(float, each)) for each in zip(*case, strict=True)] for case in zip(*rounds, strict=True)
    ]


def turns():
    cases = (None, "rolebus", 1000, 0), (None, "rolebus", 10_000, 10_000), (None, "rolebus", 10_000, 0, 1)
    [peer], [ours], [short], [idle], [keeping] = measured(
        "turns", ("autogen", "peer", 10_000, 0), (None, "rolebus", 10_000, 0), *cases
    )
    yield Row("Two roles, 10,000 turns: CPU a turn, µs", ours, "autogen-core", peer)
    yield Row("The same, 1,000 turns", short, "10,000 turns", ours)
    yield Row("The same, beside 10,000 idle roles", idle, "without them", ours)
    yield Row("The same, roles that declare a field", keeping, "without it", ours)


def broadcast():
    [peer], [ours] = measured("broadcast", ("autogen", "peer"), (None, "rolebus"))
    yield Row("Broadcast to 1,000 roles: CPU a delivery, µs", ours, "autogen-core", peer)


def durable():
    peer, ours, bare = measured("durable", ("langgraph", "peer"), (None, "rolebus"), (None, "bare"))
    yield Row("1,000 synced turns: wall time a turn, µs", ours[0], "LangGraph", peer[0])
    yield Row("The same", ours[0], "a bare commit", bare[0])
    yield Row("1,000 synced turns: bytes a turn", ours[1], "LangGraph", peer[1])


def tool_loop():
    url = serve()
    [peer], [ours] = measured("tool_loop", ("autogen", "peer", url), (None, "rolebus", url))
    yield Row("Tool loop of 200 turns: client CPU a turn, ms", ours, "AutoGen", peer)


def importing():
    [floor], [ours] = measured("importing", (None, "floor"), (None, "rolebus"))
    yield Row("Importing Role, Action and Team, ms", ours, "pydantic and loguru", floor)


def crowd():
    few, many, waiting = measured("crowd", (None, 10_000, 1), (None, 100_000, 1), (None, 10_000, 10), samples=3)
    [[empty]] = measured("turns", (None, "rolebus", 10_000, 0))
    yield Row("100,000 roles, each with a one-second call: seconds", many[0], "10,000 roles", few[0])
    yield Row("The same: µs a role, with building it", many[0] * 10, "a turn without a call", empty)
    yield Row("The same: peak KiB a role", many[1], "10,000 roles", few[1])
    yield Row("10,000 roles that all wait for a call at once: KiB a role", waiting[1], "100,000 roles", many[1])


JOBS = {job.__name__: job for job in (turns, broadcast, durable, tool_loop, importing, crowd)}


def shown(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def plot(rows):
    """A pair of bars for each row that has a peer."""
    rows = [row for row in rows if row.other in ("autogen-core", "AutoGen", "LangGraph")]
    parts = []
    for place, (title, ours, peer, theirs) in enumerate(rows):
        top = 26 + place * 74
        parts.append(f'<text x="12" y="{top}" font-weight="bold">{html.escape(title)}</text>')
        for y, name, value, colour in [(top + 8, "rolebus", ours, "#4450c8"), (top + 29, peer, theirs, "#a5adbd")]:
            width = 440 * value / max(ours, theirs)
            parts.append(
                f'<text x="12" y="{y + 13}">{name}</text><text x="{126 + width:.0f}" y="{y + 13}">{shown(value)}</text>'
            )
            parts.append(f'<rect x="120" y="{y}" width="{width:.0f}" height="17" rx="2" fill="{colour}"/>')
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{len(rows) * 74 + 14}" font-family="sans-serif"'
    )
    return "\n".join([f'{head} font-size="13">', '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--plot", type=Path)
    given, rows = parser.parse_args(), []
    print("| Job | rolebus | Beside | Its figure | Ratio |\n|---|---|---|---|---|")
    for name in given.jobs or JOBS:
        for row in JOBS[name]():
            rows.append(row)
            print(row, flush=True)
    if given.plot:
        given.plot.write_text(plot(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
