"""Does the software team's work pass checks that it never sees?

python benchmarks/software/run.py programs --model MODEL --out DIR [NAME...]
python benchmarks/software/run.py commits  --model MODEL --out DIR --clones DIR [NAME...]
python benchmarks/software/run.py small    --model local --out DIR [--one-call] [NAME...]

Each task has a folder, OUT/SET/NAME, for its ledger, workspace, patch, the output of its checks, and result.json.
A task with a result is not run again, and one without resumes from its ledger; delete the folder to start afresh.
Processes can share a set and an --out: each skips the tasks that another is running.

The requests, fixtures and checks are model-written. Tune no prompt to them.
"""

import argparse
import fcntl
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import one_call
from tasks import copy_of, git, load

from rolebus import Limits, RunFailed, Runs, StopReason, teams

SETTINGS = {"programs": {}, "commits": {}, "small": {"limits": Limits(timeout_seconds=1200)}}


def play(team, ledger, run_id, idea, follow_up=None):
    """Starts or resumes the run. Only a run that completes gets its follow-up, and only once."""
    runs = Runs(ledger) if ledger.exists() else None
    said = runs.summary(run_id).messages if runs and run_id in runs.ids() else []
    followed = follow_up is None or any(message.content == follow_up for message in said)
    try:
        result = team.run_sync(idea=idea, run_id=run_id)
        if result.success and not followed:
            result = team.run_sync(run_id=run_id, follow_up=follow_up)
    except RunFailed as failure:
        result = failure.result
    if result.stop_reason is StopReason.CANCELLED:
        sys.exit(f"{run_id} was cancelled. The same command resumes it.")
    return result


def judge_attempt(task, folder):
    """None if the patch does not apply. After a follow-up, it may hold the first change too, or only the second."""
    patch = (folder / "change.patch").read_bytes()
    for base in ("workspace", "start"):
        with copy_of(folder / base) as copy:
            # Inside another repository, git would skip the files without a word.
            git(copy, "init", "--quiet")
            try:
                git(copy, "apply", "--whitespace=nowarn", stdin=patch)
            except subprocess.CalledProcessError:
                continue
            return task.judge(copy, folder / "attempt.log")
    return None


def trial(task, folder, given):
    workspace, ledger = folder / "workspace", folder / "ledger.db"
    task.require_tools()
    if not ledger.exists():
        for project in (folder / "start", workspace):
            shutil.rmtree(project, ignore_errors=True)
            task.start(project)
    options = {"llm": given.model, "workspace": workspace, "ledger": ledger, **SETTINGS[given.set]}
    attempt = None
    if given.one_call:
        result = play(one_call.team(**options), ledger, task.name, one_call.prompt(task))
        for name, code in one_call.files(result.output if result.success else "", task).items():
            (workspace / name).write_text(code, encoding="utf-8")
    else:
        team = teams.software(allow_install=task.allow_install, **options)
        result = play(team, ledger, task.name, task.request.strip(), task.follow_up and task.follow_up.strip())
        patch = Runs(ledger).diff(task.name)
        (folder / "change.patch").write_bytes(patch)
        if patch and not result.success:
            attempt = judge_attempt(task, folder)
    passes = task.judge(workspace, folder / "checks.log")
    return {
        "task": task.name,
        "model": given.model,
        "passes": passes,
        "stop_reason": result.stop_reason,
        # One call makes no claim about its work.
        "wrongly_complete": None if given.one_call else result.success and not passes,
        "attempt_passes": attempt,
        "tokens": result.usage.total_tokens,
        "seconds": round(result.duration_seconds),
        "error": result.error,
    }


def finish(task, folder, given):
    """Runs the task, unless it has a result or another process has it."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if not (folder / "result.json").exists():
            print(f"Running {task.name}", file=sys.stderr)
            (folder / "result.part").write_text(json.dumps(trial(task, folder, given)) + "\n")
            (folder / "result.part").replace(folder / "result.json")


def line(*cells):
    words = ["-" if cell is None else ("no", "yes")[cell] if isinstance(cell, bool) else str(cell) for cell in cells]
    print(f"| {' | '.join(words)} |", flush=True)


def report(folders):
    rows = [json.loads(path.read_text()) for folder in folders if (path := folder / "result.json").exists()]
    summed = ("wrongly_complete", "attempt_passes", "tokens", "seconds")
    print(f"Model: {', '.join(sorted({row['model'] for row in rows}))}\n")
    line("Task", "Passes", "Stop reason", "Wrongly called complete", "Unapplied attempt passes", "Tokens", "Seconds")
    line(*["---"] * 7)
    for row in rows:
        line(*(row[key] for key in ("task", "passes", "stop_reason", *summed)))
    passed, completed = sum(row["passes"] for row in rows), sum(row["stop_reason"] == "completed" for row in rows)
    known = ([row[key] for row in rows if row[key] is not None] for key in summed)
    line("Total", f"{passed} of {len(rows)}", f"{completed} completed", *(sum(v) if v else None for v in known))
    if len(rows) < len(folders):
        print(f"\nStill running in other processes: {len(folders) - len(rows)}.")


def verify(task, given):
    """Whether the checks fail on the starting project, and pass on a known solution."""
    task.require_tools()
    with tempfile.TemporaryDirectory() as scratch:
        project, log = Path(scratch, "project"), Path(scratch, "log")
        task.start(project)
        fails = not task.judge(project, log)
        passes = task.judge(project, log) if task.solve(project, given.solutions) else None
        line(task.name, fails, passes)
        if passes is False:
            print(log.read_text(encoding="utf-8"), file=sys.stderr)
    return fails and passes is not False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=SETTINGS)
    parser.add_argument("names", nargs="*", help="Run only these tasks.")
    parser.add_argument("--model", default="local")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--clones", type=Path, help="For commits: a folder of clones, each named as its repository.")
    parser.add_argument("--one-call", action="store_true", help="For small: ask the model once, without the team.")
    parser.add_argument("--verify", action="store_true", help="Use no model: see that the checks can fail and pass.")
    parser.add_argument("--solutions", type=Path, help="With --verify: a folder with each task's right files in NAME/.")
    given = parser.parse_intermixed_args()
    if given.set == "commits" and not given.clones:
        parser.error("commits needs --clones")
    if given.one_call and given.set != "small":
        parser.error("--one-call is for the small set")
    tasks = load(given.set, given.clones)
    if unknown := [name for name in given.names if name not in tasks]:
        parser.error(f"no task is named {', '.join(unknown)}; choose from {', '.join(tasks)}")
    chosen = [tasks[name] for name in given.names or tasks]
    if given.verify:
        print("| Task | Fails at the start | Passes when solved |\n| --- | --- | --- |")
        verdicts = [verify(task, given) for task in chosen]
        sys.exit(not all(verdicts))
    if not given.out:
        parser.error("give --out, or --verify")
    root = given.out.absolute() / (f"{given.set}-one-call" if given.one_call else given.set)
    for task in chosen:
        finish(task, root / task.name, given)
    report([root / task.name for task in chosen])


if __name__ == "__main__":
    main()
