"""Is the analyst right on InfiAgent's DABench (Hu et al., 2024), and do its notebooks run?

python benchmarks/dabench.py FOLDER [--model local] [--set develop|report] [--level easy] [--one-call]

FOLDER is examples/DA-Agent/data in your own clone of github.com/InfiAgent/InfiAgent (data: CC BY-NC 4.0). The model
sees a question with its constraints and format, and the table as an attachment. An answer is right if every value is
the label's, by the benchmark's own rule. A seed draws 40 questions for the report; the others are for development.
Runs are in a ledger, so the same command goes on where it stopped; after a change to the team, name a new --folder.
"""

import argparse
import asyncio
import contextlib
import json
import random
import re
import shutil
import tempfile
from pathlib import Path

from rolebus import LLM, Role, RunFailed, Runs, Team
from rolebus.actions import RunCode, WriteCode
from rolebus.teams import analyst
from rolebus.tools import Sandbox

SEED, REPORTED = 2026, 40
RUN_NOTEBOOK = "import nbclient, nbformat; nbclient.execute(nbformat.read('analysis.ipynb', 4), timeout=300)"


def questions(given):
    def read(name):
        return [json.loads(line) for line in (given.data / name).read_text(encoding="utf-8").splitlines()]

    labels = {label["id"]: dict(label["common_answers"]) for label in read("da-dev-labels.jsonl")}
    every = [question | {"labels": labels[question["id"]]} for question in read("da-dev-questions.jsonl")]
    drawn = random.Random(SEED).sample(every, len(every))
    chosen = drawn[REPORTED:] if given.set == "develop" else drawn[:REPORTED]
    return [question for question in chosen if given.level in (None, question["level"])][given.skip :][: given.count]


def is_equal(answer, label):
    with contextlib.suppress(TypeError, ValueError):
        return answer == label or abs(float(answer) - float(label)) < 1e-6
    return False


def one_call(**options):
    """The model writes one script from the same profile, and what that prints is its answer."""
    prompt = "{{ task }}\n\nWrite a script that prints the answer in that format. Reply with one ```python block."
    return Team([Role(name="Analyst", actions=[WriteCode(prompt=prompt) >> RunCode()])], **options)


async def notebook_runs(workspace, table):
    """In the sandbox, and beside nothing but the table, so that it has to make its other files itself."""
    with tempfile.TemporaryDirectory() as folder:
        for path in (workspace / "analysis.ipynb", table):
            shutil.copy(path, folder)
        execution = await Sandbox(timeout_seconds=600).run(["python", "-c", RUN_NOTEBOOK], workspace=folder)
    if not execution.ok:
        print(workspace.name, str(execution)[-500:])
    return execution.ok


async def scored(question, given, llm):
    run_id = f"{'call' if given.one_call else 'analyst'}-{question['id']}"
    runs, workspace = Runs(ledger := given.folder / "runs.db"), given.folder / run_id
    table = given.data / "da-dev-tables" / question["file_name"]
    if not ledger.exists() or run_id not in runs.ids() or runs.summary(run_id).status != "failed":
        team = (one_call if given.one_call else analyst)(llm=llm, ledger=ledger, workspace=workspace)
        idea = f"{question['question']}\n\nConstraints: {question['constraints']}\n\nFormat: {question['format']}"
        try:
            await team.run(idea=idea, run_id=run_id, attachments=[table])
        except RunFailed as failure:
            print(run_id, failure)
    run = runs.summary(run_id)
    text = (run.output if given.one_call else run.output["answer"]) if run.success else ""
    found = dict(re.findall(r"@(\w+)\[(.*?)\]", text))
    is_right = all(is_equal(found.get(name), label) for name, label in question["labels"].items())
    is_delivered = (workspace / "analysis.ipynb").exists()
    runs_again = is_delivered and await notebook_runs(workspace, table)
    print(run_id, question["level"], run.status, "right" if is_right else f"wrong: {found} for {question['labels']}")
    return is_right, run.success, is_delivered, runs_again, run.usage.total_tokens, run.duration_seconds


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    parser.add_argument("--set", choices=["develop", "report"], default="develop")
    parser.add_argument("--level", choices=["easy", "medium", "hard"])
    parser.add_argument("--one-call", action="store_true", help="Measure one call in place of the analyst.")
    parser.add_argument("--skip", type=int, default=0, help="Leave out the first N questions.")
    parser.add_argument("--count", type=int, help="Stop after N questions.")
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("dabench"), help="For the ledger and the workspaces.")
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    served = {"base_url": given.base_url, "timeout_seconds": 3600, "context_window": 200_000} if given.base_url else {}
    llm, slots = LLM(given.model, **served), asyncio.Semaphore(given.at_once)

    async def one(question):
        async with slots:
            return await scored(question, given, llm)

    rows = await asyncio.gather(*map(one, questions(given)))
    right, completed, delivered, run_again, tokens, seconds = map(sum, zip(*rows, strict=True))
    print(f"Right: {right} of {len(rows)}. Completed: {completed}. Notebooks that run: {run_again} of {delivered}.")
    print(f"A question takes {tokens / len(rows):.0f} tokens and {seconds / len(rows):.0f} seconds.")


if __name__ == "__main__":
    asyncio.run(main())
