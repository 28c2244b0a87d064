"""Does the coder team beat its own model on HumanEval (Chen et al., 2021; MIT licence)?

python benchmarks/humaneval.py [--model local] [--set develop|report] [--every N]

The team sees only a problem's prompt. The official tests judge afterwards, in the sandbox. Problems whose number is a
multiple of 4 are for development, and the other 123 for the report. Runs are in a ledger, so the same command goes on
where it stopped; after a change to the team, name a new --ledger. Processes can share the work, as with
`--every 2` beside `--every 2 --skip 1`; the command without these flags then reports on all of it.
"""

import argparse
import asyncio
import gzip
import json
import math
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from rolebus import RunFailed, Runs
from rolebus.actions import extract_code
from rolebus.teams import coder
from rolebus.tools import Sandbox

# Off the import path, so that code in the sandbox cannot read the official tests.
DATA = Path(__file__).absolute().parent.parent / ".venv-humaneval"
UNUSABLE = "gave no usable reply"


@dataclass
class Score:
    right: bool
    tokens: int
    seconds: float
    claimed: bool = False
    gave_up: bool = False


def problems(develop):
    path = DATA / "human_eval/data/HumanEval.jsonl.gz"
    if not path.exists():
        install = ["install", "--quiet", "--no-deps", "--target", DATA, "human-eval==1.0.3"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    numbered = enumerate(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))
    return [(number, problem) for number, problem in numbered if (number % 4 == 0) == develop]


async def passes(problem, code):
    """As in the official harness, the prompt's imports and helpers come first, and nothing runs as `__main__`."""
    parts = [problem["prompt"], code, f"{problem['test']}\ncheck({problem['entry_point']})"]
    program = f"names = {{}}\nfor part in {parts!r}: exec(part, names)"
    execution = await Sandbox(timeout_seconds=20).run_python(f"{program}\nprint('<passed>')")
    return execution.ok and execution.stdout.endswith("<passed>\n")


async def played(run_id, problem, given):
    """The run's summary. A model that gives no usable reply has failed, and gets no second try; other errors raise."""
    runs = Runs(given.ledger)
    if run_id not in runs.ids() or UNUSABLE not in (runs.summary(run_id).error or ""):
        idea = f"Complete this function.\n```python\n{problem['prompt'].strip()}\n```"
        try:
            await coder(llm=given.model, ledger=given.ledger).run(idea=idea, run_id=run_id)
        except RunFailed as failure:
            if UNUSABLE not in str(failure):
                raise
    return runs.summary(run_id)


async def one(number, problem, given):
    """The single call is the coder team's own first: the same prompt, before any feedback."""
    run = await played(f"coder-{number}", problem, given)
    call = next(step for step in run.steps if step.kind == "model" and step.success)
    right = await passes(problem, extract_code(call.value.get("text", "")))
    single = Score(right, call.usage.total_tokens, call.duration_seconds)
    written = [message.content for message in run.messages if message.sent_from == "Coder"]
    right = bool(written) and await passes(problem, written[-1])
    return single, Score(right, run.usage.total_tokens, run.duration_seconds, run.success, run.status == "error")


def interval(wins, losses, count):
    """Of a paired difference, in points: Agresti and Min's (2005) 95% interval, which also suits a small sample."""
    wins, losses, count = wins + 0.5, losses + 0.5, count + 2
    margin = 1.96 * math.sqrt(wins + losses - (wins - losses) ** 2 / count)
    return 100 * (wins - losses - margin) / count, 100 * (wins - losses + margin) / count


def report(rows):
    count, (singles, teams) = len(rows), zip(*rows, strict=True)
    print("\n| | pass@1 | Tokens a problem | Seconds a problem |\n|---|---|---|---|")
    for name, scores in [("One call", singles), ("The `coder` team", teams)]:
        right, tokens, seconds = (sum(getattr(s, part) for s in scores) for part in ("right", "tokens", "seconds"))
        print(f"| {name} | {right} of {count}, {right / count:.1%} | {tokens / count:.0f} | {seconds / count:.0f} |")
    wins = sum(ours.right and not single.right for single, ours in rows)
    losses = sum(single.right and not ours.right for single, ours in rows)
    low, high = interval(wins, losses, count)
    print(f"\nWon {wins}, lost {losses}: {100 * (wins - losses) / count:.1f} points (95%: {low:.1f} to {high:.1f}).")
    claims = [score.right for score in teams if score.claimed]
    print(f"The team claimed success {len(claims)} times, {claims.count(False)} of them wrongly.")
    print(f"{sum(score.gave_up for score in teams)} runs ended because the model gave no usable reply.")


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="local")
    parser.add_argument("--set", choices=["develop", "report"], default="develop")
    parser.add_argument("--every", type=int, default=1, help="Take every Nth problem of the set.")
    parser.add_argument("--skip", type=int, default=0, help="Leave out the first N problems of the set.")
    parser.add_argument("--count", type=int, help="Stop after N problems.")
    parser.add_argument("--ledger")
    given, rows = parser.parse_args(), []
    given.ledger = given.ledger or f"humaneval-{re.sub(r'[^A-Za-z0-9.]+', '-', given.model)}.db"
    for number, problem in problems(given.set == "develop")[given.skip :: given.every][: given.count]:
        single, ours = await one(number, problem, given)
        rows.append((single, ours))
        print(f"{number}: one call {single.right}, the team {ours.right}, claimed {ours.claimed}", flush=True)
    report(rows)


if __name__ == "__main__":
    asyncio.run(main())
