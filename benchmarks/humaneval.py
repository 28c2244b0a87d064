"""Does a team beat its own model on HumanEval (Chen et al., 2021; MIT licence)?

pip install --no-deps human-eval==1.0.3
python benchmarks/humaneval.py [--model local] [--team coder|software] [--set develop|report] [--every N]

A team sees only a problem's prompt. The official tests judge afterwards, in the sandbox. Problems whose number is a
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
import statistics
from importlib import resources
from pathlib import Path

from rolebus import RunFailed, Runs
from rolebus.teams import coder, software
from rolebus.tools import Sandbox


def problems(develop):
    data = resources.files("human_eval").joinpath("data/HumanEval.jsonl.gz").read_bytes()
    numbered = enumerate(map(json.loads, gzip.decompress(data).splitlines()))
    return [(number, problem) for number, problem in numbered if (number % 4 == 0) == develop]


async def passes(problem, code, workspace=None):
    """The prompt comes first, as in the official harness, since the tests may use its imports and helpers."""
    program = f"{problem['prompt']}\n{code}\n{problem['test']}\ncheck({problem['entry_point']})\nprint('<passed>')"
    execution = await Sandbox(timeout_seconds=20).run_python(program, workspace=workspace)
    return execution.ok and execution.stdout.endswith("<passed>\n")


async def played(team, run_id, problem):
    try:
        return await team.run(
            idea=f"Complete this function.\n```python\n{problem['prompt'].strip()}\n```", run_id=run_id
        )
    except RunFailed as failure:
        return failure.result


def written(result):
    return [message.content for message in result.messages if message.sent_from == "Coder"] or [""]


async def one(number, problem, given):
    """The single call is the coder team's own first: the same prompt, before any feedback."""
    options = {"llm": given.model, "ledger": given.ledger}
    coding = given.team == "coder"
    team = coder(**options) if coding else coder(rounds=0, check_examples=False, **options)
    result = first = await played(team, f"{'coder' if coding else 'single'}-{number}", problem)
    calls = [step for step in first.steps if step.kind == "model" and step.usage]
    single = await passes(problem, written(first)[0]), calls[0].usage.total_tokens, calls[0].duration_seconds
    if coding:
        right = await passes(problem, written(result)[-1])
    else:
        result = await played(software(**options), f"software-{number}", problem)
        files = sorted(Path(Runs(given.ledger).summary(result.run_id).workspace).glob("*.py"))
        own = [path for path in files if re.search(rf"^def {problem['entry_point']}\(", path.read_text(), re.MULTILINE)]
        right = bool(own) and await passes(problem, own[0].read_text(), own[0].parent)
    return single, (right, result.usage.total_tokens, result.duration_seconds), result.success


def report(rows, team):
    count = len(rows)
    print("\n| | pass@1 | Tokens a problem | Seconds a problem |\n|---|---|---|---|")
    for place, name in enumerate(["One call", f"The `{team}` team"]):
        right, tokens, seconds = map(sum, zip(*(row[place] for row in rows), strict=True))
        print(f"| {name} | {right} of {count}, {right / count:.1%} | {tokens / count:.0f} | {seconds / count:.0f} |")
    gains = [100 * (ours[0] - single[0]) for single, ours, _ in rows]
    mean, margin = statistics.mean(gains), 1.96 * statistics.pstdev(gains) / math.sqrt(count)
    print(f"\nPaired gain: {mean:.1f} points (95% interval: {mean - margin:.1f} to {mean + margin:.1f}).")
    claims = [ours[0] for _, ours, claimed in rows if claimed]
    print(f"The team claimed success {len(claims)} times, {claims.count(False)} of them wrongly.")


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="local")
    parser.add_argument("--team", choices=["coder", "software"], default="coder")
    parser.add_argument("--set", choices=["develop", "report"], default="develop")
    parser.add_argument("--every", type=int, default=1, help="Take every Nth problem of the set.")
    parser.add_argument("--skip", type=int, default=0, help="Leave out the first N problems of the set.")
    parser.add_argument("--ledger")
    given, rows = parser.parse_args(), []
    given.ledger = given.ledger or f"humaneval-{re.sub(r'[^A-Za-z0-9.]+', '-', given.model)}.db"
    for number, problem in problems(given.set == "develop")[given.skip :: given.every]:
        rows.append(await one(number, problem, given))
        single, ours, claimed = rows[-1]
        print(f"{number}: one call {single[0]}, the team {ours[0]}, claimed {claimed}, {ours[2]:.0f} s", flush=True)
    report(rows, given.team)


if __name__ == "__main__":
    asyncio.run(main())
