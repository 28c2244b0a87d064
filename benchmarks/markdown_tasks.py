"""Do playbooks and the step-driven flow reach the right result on a real model?

python benchmarks/markdown_tasks.py [--model local]
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

from rolebus import Role, RunFailed, Team
from rolebus.flows import step_driven
from rolebus.playbooks import load

STEPS = """
## Main
### Steps
- Ask the user for their $country
- $city = the capital of $country
- Tell the user about $city in one sentence
"""
REACT = """
## Main
Find out which room Mara is in by calling FindRoom, and tell the user the room.

## FindRoom($person)
Gives the room of a person.
### Steps
- Return "Room 417"
"""
TWO_AGENTS = """
# Host
## Main
### Steps
- $word = Translator.ToFrench("cat")
- Tell the user the French word $word

# Translator
You translate single words.
## ToFrench($word)
public: true
Translate the word "{$word}" into French.
"""


def age_of(name: str) -> int:
    """Gives a person's age."""
    return {"ann": 34, "bo": 57}[name.lower()]


async def main(model, folder):
    def written(text):
        (folder / "task.pb").write_text(text)
        return load(folder / "task.pb", llm=model)

    flow = Team([Role(name="Clerk", actions=[step_driven([age_of])])], llm=model)
    for name, team, idea, expected in [
        ("A Steps playbook that asks the user", written(STEPS), "", ["Tokyo"]),
        ("A ReAct playbook that calls another", written(REACT), "", ["417"]),
        ("Two agents", written(TWO_AGENTS), "", ["chat"]),
        ("The step-driven flow", flow, "Look up the age of Ann, and the age of Bo.", ["34", "57"]),
    ]:
        try:
            result = await team.run(idea=idea)
            result = await team.run(answers="Japan") if result.questions else result
        except RunFailed as failure:
            result = failure.result
        right = result.success and all(word.lower() in result.output.lower() for word in expected)
        verdict = "right" if right else "WRONG"
        print(f"{verdict} ({result.duration_seconds:.0f} s): {name}: {result.error or result.output!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="local")
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(parser.parse_args().model, Path(temporary)))
