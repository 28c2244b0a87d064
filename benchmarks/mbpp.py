"""Does the coder team beat its own model on MBPP+ (Austin et al., 2021; Liu et al., 2023), and is it right when sure?

python benchmarks/mbpp.py FOLDER [--model local] [--set develop|report] [--every N] [--skip N]

FOLDER is your own clone of github.com/evalplus/mbppplus_release (Apache-2.0). The team sees a problem's sentence and
its first assert, as EvalPlus prompts have them. The official tests judge afterwards, in the sandbox. A seed draws 100
problems for the report; the others are for development. Runs are in a ledger, so the same command goes on where it
stopped; after a change to the team, name a new --ledger. Processes can share the work, as with `--every 2` beside
`--every 2 --skip 1`; the command without these flags then reports on all of it.
"""

import argparse
import asyncio
import gzip
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

from rolebus import RunFailed, Runs
from rolebus.actions import extract_code
from rolebus.teams import coder
from rolebus.teams.drafts import without_asserts
from rolebus.tools import Sandbox

UNUSABLE = "gave no usable reply"
SEED, REPORTED = 2026, 100


@dataclass
class Score:
    base: bool
    plus: bool
    tokens: int
    seconds: float
    sure: bool = False
    completed: bool = False


def problems(folder, develop):
    lines = gzip.decompress((folder / "MbppPlus-OriginFmt.jsonl.gz").read_bytes()).splitlines()
    drawn = random.Random(SEED).sample([json.loads(line) for line in lines], len(lines))
    return drawn[REPORTED:] if develop else drawn[:REPORTED]


async def judged(problem, code):
    """Whether it passes the base tests, and the plus tests too. Nothing runs as `__main__`."""
    base = "\n".join(["import math", *problem["test_imports"], *problem["test_list"]])
    parts = [(code, ""), (base, "<base>"), (problem["test"], "<plus>")]
    program = f"names = {{'__name__': 'judged'}}\nfor part, mark in {parts!r}:\n    exec(part, names)\n    print(mark)"
    printed = (await Sandbox().run_python(program)).stdout
    return "<base>" in printed, "<plus>" in printed


async def one(problem, given):
    """The single call is the coder team's own first: the same prompt, greedy, before any feedback."""
    runs, run_id, solution = Runs(given.ledger), f"mbpp-{problem['task_id']}", None
    if run_id not in runs.ids() or runs.summary(run_id).status not in ("failed", "error"):
        try:
            idea = f"{problem['prompt']}\n{problem['test_list'][0]}"
            await coder(llm=given.model, ledger=given.ledger).run(idea=idea, run_id=run_id)
        except RunFailed as failure:
            if UNUSABLE not in str(failure):
                raise
    run = runs.summary(run_id)
    call = next(step for step in run.steps if step.kind == "model" and step.success)
    first = without_asserts(extract_code(call.value.get("text", "")))
    single = Score(*await judged(problem, first), call.usage.total_tokens, call.duration_seconds)
    solution = dict(run.output or {"code": "", "sure": False})
    scores = await judged(problem, solution["code"])
    return single, Score(*scores, run.usage.total_tokens, run.duration_seconds, solution["sure"], run.success)


def interval(wins, losses, count):
    """Of a paired difference, in points: Agresti and Min's (2005) 95% interval, which also suits a small sample."""
    wins, losses, count = wins + 0.5, losses + 0.5, count + 2
    margin = 1.96 * math.sqrt(wins + losses - (wins - losses) ** 2 / count)
    return 100 * (wins - losses - margin) / count, 100 * (wins - losses + margin) / count


def report(rows):
    count, (singles, teams) = len(rows), zip(*rows, strict=True)
    print(f"\n| Of {count} | Base tests | Plus tests | Tokens a problem | Seconds a problem |\n|---|---|---|---|---|")
    for name, scores in [("One call", singles), ("The `coder` team", teams)]:
        base, plus, tokens, seconds = (
            sum(getattr(s, p) for s in scores) for p in ("base", "plus", "tokens", "seconds")
        )
        print(f"| {name} | {base} | {plus} | {tokens / count:.0f} | {seconds / count:.0f} |")
    for tests in ("base", "plus"):
        gains = [getattr(ours, tests) - getattr(single, tests) for single, ours in rows]
        low, high = interval(wins := gains.count(1), losses := gains.count(-1), count)
        print(
            f"{tests}: won {wins}, lost {losses}: {100 * sum(gains) / count:.1f} points (95%: {low:.1f} to {high:.1f})."
        )
    for name, state in [("Sure", (True, True)), ("Unsure", (False, True)), ("Failed", (False, False))]:
        group = [score for score in teams if (score.sure, score.completed) == state]
        print(
            f"{name}: {len(group)}, of which {sum(s.base for s in group)} pass base, {sum(s.plus for s in group)} plus."
        )


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="local")
    parser.add_argument("--set", choices=["develop", "report"], default="develop")
    parser.add_argument("--every", type=int, default=1, help="Take every Nth problem of the set.")
    parser.add_argument("--skip", type=int, default=0, help="Leave out the first N problems of the set.")
    parser.add_argument("--count", type=int, help="Stop after N problems.")
    parser.add_argument("--ledger", default="mbpp.db")
    given, rows = parser.parse_args(), []
    for problem in problems(given.folder, given.set == "develop")[given.skip :: given.every][: given.count]:
        rows.append(await one(problem, given))
        print(problem["task_id"], *rows[-1], flush=True)
    report(rows)


if __name__ == "__main__":
    asyncio.run(main())
