"""Small tasks for an agent with file tools, and for CodeAct.

python benchmarks/agent_tasks.py [--model local] [--tool-calling prompted|text|native] [--practice]

An answer is right if the run completed, used a tool, and its output holds the expected words.
"""

import argparse
import asyncio
import re
import tempfile
from pathlib import Path

from rolebus import LLM, Agent, Limits, RunFailed
from rolebus.agent import CodeAct
from rolebus.tools import list_files, read_file

# The files, the task, and the expected answer. Each needs two calls. Prompts are developed on PRACTICE alone.
FILE_TASKS = [
    ({"a.txt": "apple", "b.txt": "walnut"}, "Read a.txt and b.txt. Which two words do they hold?", "apple walnut"),
    ({"start.txt": "The code is in vault.txt.", "vault.txt": "Code: 7315"}, "Read start.txt and find the code.", "7315"),
    ({"memo-83.txt": "The meeting is on Thursday."}, "List the files, and read the one you find. When is the meeting?", "Thursday"),
    ({"ann.txt": "Ann lives in Lisbon.", "bob.txt": "Bob lives in Quito."}, "Read ann.txt and bob.txt. Where do they live?", "Lisbon Quito"),
    ({"index.txt": "Prices are in prices.csv", "prices.csv": "item,price\nlamp,46\nmug,9"}, "Start from index.txt. What does the lamp cost?", "46"),
    ({"x9.cfg": "port=8127"}, "Find the one file in this folder and read it. Which port does it set?", "8127"),
    ({"old.txt": "version 3.2", "new.txt": "version 5.8"}, "Which versions are in old.txt and new.txt?", "3.2 5.8"),
    ({"readme.txt": "The author is named in credits.txt", "credits.txt": "Author: Okonkwo"}, "Read readme.txt. Who is the author?", "Okonkwo"),
    ({"docs/plan-b.txt": "We travel by ferry."}, "There is one file in the docs folder. According to it, how do we travel?", "ferry"),
    ({"cat.txt": "name: Biscuit", "dog.txt": "name: Rufus"}, "Look in cat.txt and dog.txt, and give both names.", "Biscuit Rufus"),
]  # fmt: skip
CODE_TASKS = [
    ("What is 7823 * 4519?", "35352137"),
    ("What is 3 to the power of 21?", "10460353203"),
    ("What is the sum of the squares of the numbers from 1 to 73?", "132349"),
    ("What is the factorial of 14?", "87178291200"),
    ("What is the remainder of 987654321 divided by 1237?", str(987654321 % 1237)),
    ("What is the greatest common divisor of 83538 and 46410?", "9282"),
    ("How many prime numbers are there below 700?", "125"),
    ("What is the sum of the digits of 2 to the power of 90?", str(sum(map(int, str(2**90))))),
    ("What is the sum of the multiples of 7 below 900?", str(sum(range(0, 900, 7)))),
    ("How many seconds are there in 47 days?", "4060800"),
]
PRACTICE = [
    ({"one.txt": "red", "two.txt": "teal"}, "Which colours are in one.txt and two.txt?", "red teal"),
    ({"hint.txt": "See key.txt for the password.", "key.txt": "otter"}, "Read hint.txt. What is the password?", "otter"),
    ({"n4.txt": "The bus leaves at nine."}, "List the files and read the one there is. When does the bus leave?", "nine"),
    (None, "What is 612 * 977?", "597924"),
]  # fmt: skip


async def trial(files, task, expected, llm, verbose):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (files or {}).items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        options = {"llm": llm, "workspace": folder, "limits": Limits(max_iterations=6)}
        agent = CodeAct(**options) if files is None else Agent(tools=[list_files, read_file], **options)
        try:
            result = await agent.solve(task)
        except RunFailed as failure:
            result = failure.result
    said = re.sub(r"(?<=\d),(?=\d{3})", "", str(result.output)).lower()
    found = all(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", said) for word in expected.lower().split())
    right = result.success and bool(result.trace) and found
    print(
        f"{'right' if right else 'WRONG'} ({result.stop_reason}, {result.duration_seconds:.0f} s): {task}", flush=True
    )
    if verbose:
        print(f"{result.trace_text()}\n=> {result.error or ''} {result.output}\n", flush=True)
    return right


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    parser.add_argument("--tool-calling", default="auto")
    parser.add_argument("--practice", action="store_true")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    llm = LLM(options.model, tool_calling=options.tool_calling, max_tokens=250)
    groups = (
        {"practice": PRACTICE} if options.practice else {"files": FILE_TASKS, "code": [(None, *t) for t in CODE_TASKS]}
    )
    for name, tasks in groups.items():
        outcomes = [await trial(*task, llm, options.verbose) for task in tasks]
        print(f"{name}: {sum(outcomes)} of {len(outcomes)}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
