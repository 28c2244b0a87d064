"""Does the software team's code pass checks that it never sees?

python benchmarks/software_ideas.py [--model local] [--set core|other|practice] [NAME...]
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

from rolebus import RunFailed
from rolebus.events import MessagePublished
from rolebus.teams import software
from rolebus.tools import Sandbox

# For each name: the idea, and the checks. Prompts are developed on "practice" alone.
IDEAS = {
    "core": {
        "is_leap_year": (
            "Write is_leap_year(year), which tells whether a year is a leap year in the Gregorian calendar.",
            "assert [bool(f(y)) for y in (2024, 2023, 1900, 2000, 2100, 1600)] == [1, 0, 0, 1, 0, 1]",
        ),
        "word_counts": (
            "Write word_counts(text), which returns a dict from each word in the text to how often it occurs.",
            "assert f('a b a') == {'a': 2, 'b': 1} and f('') == {} and f('to  be\\nto') == {'to': 2, 'be': 1}",
        ),
        "Stack": (
            "Write a Stack class with push(item), pop(), peek() and is_empty().",
            "s = f(); assert s.is_empty(); s.push(1); s.push(2); assert s.peek() == 2 and not s.is_empty()\n"
            "assert f().is_empty() and (s.pop(), s.pop()) == (2, 1) and s.is_empty()",
        ),
        "fizzbuzz": (
            "Write fizzbuzz(n), which returns the list of FizzBuzz strings for the numbers 1 to n.",
            "assert f(15) == '1 2 Fizz 4 Buzz Fizz 7 8 Fizz Buzz 11 Fizz 13 14 FizzBuzz'.split() and f(1) == ['1']",
        ),
        "flatten": (
            "Write flatten(nested), which turns a list with lists nested to any depth into one flat list.",
            "assert f([1, [2, [3, [4]], 5]]) == [1, 2, 3, 4, 5] and f([[], [[]]]) == []\n"
            "assert f(['ab', ['c']]) == ['ab', 'c']",
        ),
    },
    "other": {
        "is_prime": (
            "Write is_prime(n), which tells whether an integer is a prime number.",
            "assert [n for n in range(30) if f(n)] == [2, 3, 5, 7, 11, 13, 17, 19, 23, 29]",
        ),
        "unique": (
            "Write unique(items), which returns a list without its duplicates, in the original order.",
            "assert f([3, 1, 3, 2, 1]) == [3, 1, 2] and f([]) == [] and f(['b', 'a', 'b']) == ['b', 'a']",
        ),
        "Queue": (
            "Write a Queue class with enqueue(item), dequeue() and size().",
            "q = f(); q.enqueue(1); q.enqueue(2); assert q.size() == 2 and q.dequeue() == 1 and q.size() == 1",
        ),
        "chunks": (
            "Write chunks(items, size), which splits a list into a list of lists of at most size items.",
            "assert f([1, 2, 3, 4, 5], 2) == [[1, 2], [3, 4], [5]] and f([1], 3) == [[1]] and f([], 2) == []",
        ),
        "median": (
            "Write median(numbers), which returns the median of a list of numbers.",
            "assert f([3, 1, 2]) == 2 and f([4, 1, 3, 2]) == 2.5 and f([7]) == 7",
        ),
    },
    "practice": {
        "count_vowels": (
            "Write count_vowels(text), which returns how many vowels a text has.",
            "assert f('banana') == 3 and f('') == 0 and f('Idea') == 3",
        ),
        "Account": (
            "Write an Account class with deposit(amount), withdraw(amount) and get_balance(). It starts empty.",
            "a = f(); a.deposit(10); a.withdraw(3); assert a.get_balance() == 7",
        ),
        "fibonacci": (
            "Write fibonacci(n), which returns a list of the first n Fibonacci numbers, starting with 0.",
            "assert f(7) == [0, 1, 1, 2, 3, 5, 8] and f(1) == [0]",
        ),
    },
}

FIND = """
import importlib, pathlib, sys
sys.path.append("src")
paths = [p for p in sorted(pathlib.Path().rglob("*.py")) if "test" not in p.name and p.parts[0][0] != "."]
modules = [importlib.import_module(".".join(p.with_suffix("").parts)) for p in paths]
f = next(getattr(module, {name!r}) for module in modules if hasattr(module, {name!r}))
"""


def show(event):
    if isinstance(event, MessagePublished):
        print(f"--- {event.role or 'User'}\n{event.message.content}", flush=True)


async def trial(name, idea, checks, options):
    with tempfile.TemporaryDirectory() as folder:
        team = software(llm=options.model, workspace=Path(folder), hooks=[show] if options.verbose else [])
        try:
            result = await team.run(idea=idea)
        except RunFailed as failure:
            result = failure.result
            print(failure)
        verdict = await Sandbox().run_python(FIND.format(name=name) + checks, workspace=folder)
    print(
        f"| {name} | {'pass' if verdict.ok else 'FAIL'} | {result.stop_reason} "
        f"| {result.duration_seconds:.0f} | {result.usage.total_tokens} |",
        flush=True,
    )
    return verdict.ok


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--model", default="local")
    parser.add_argument("--set", default="core", choices=IDEAS)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    chosen = {name: case for name, case in IDEAS[options.set].items() if name in options.names or not options.names}
    print("| Idea | Hidden checks | The team said | Seconds | Tokens |\n|---|---|---|---|---|")
    passed = [await trial(name, *case, options) for name, case in chosen.items()]
    print(f"{sum(passed)} of {len(passed)} pass")


if __name__ == "__main__":
    asyncio.run(main())
