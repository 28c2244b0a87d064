"""How many of a brainstorm's 20 ideas differ, beside one call for 20 and beside single calls at equal tokens?

python benchmarks/ideas.py [--model local] [--set develop|report] [--every N] [--skip N]

It needs onnxruntime, tokenizers 1 and huggingface_hub. An idea counts if its cosine to each earlier one that counts is
below 0.8, by all-MiniLM-L6-v2, as in Meincke et al. (2024). The topics were written by a model before any run, after
the open prompts of NoveltyBench (Zhang et al., 2025). Runs are in a ledger, so the command can be stopped.
"""

import argparse
import asyncio
import functools
import statistics

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from pydantic import BaseModel, Field
from tokenizers import Tokenizer

from rolebus import Action, Role, Team
from rolebus.llm.asking import ask_typed
from rolebus.llm.request import Hints
from rolebus.llm.window import single
from rolebus.teams import brainstorm
from rolebus.teams.ranking import Proposals

COUNT, THRESHOLD, EMBEDDER = 20, 0.8, "Xenova/all-MiniLM-L6-v2"
TOPICS = {
    "develop": [
        "How can a public library attract more young people?",
        "A birthday present for a grandfather who has everything",
        "A new feature for a weather app",
        "Things that one might find in an abandoned space station",
    ],
    "report": [
        "A plot for a short story about a boy and his cat",
        "Things that one might find in an enchanted cave",
        "A gift for Mother's Day",
        "A side quest for a fantasy role-playing game",
        "How can a small restaurant cut its food waste?",
        "A product for students that costs under 50 dollars",
        "How can a city get more people to cycle?",
        "Something to do on a rainy weekend",
        "How can a remote team get to know each other better?",
        "A new use for old glass bottles",
    ],
}
FORM = 'a short "title", and a "description" of one or two sentences that says concretely what it is'


class Idea(BaseModel):
    title: str
    description: str


class Ideas(BaseModel):
    ideas: list[Idea] = Field(json_schema_extra={"minItems": COUNT, "maxItems": COUNT})


class OneCall(Action):
    async def run(self, topic: str) -> Proposals:
        prompt = f'Topic: {topic}\n\nPropose {COUNT} different ideas. Reply with JSON: "ideas", each with {FORM}.'
        hints = Hints(temperature=0.8, max_tokens=3000, show_schema=False)
        return Proposals(**(await ask_typed(self.llm, single(prompt), [], Ideas, hints)).model_dump())


class SingleCall(Action):
    calls: int = 0

    async def run(self, topic: str) -> Proposals:
        self.calls += 1
        prompt = f"Topic: {topic}\n\nPropose one idea. Reply with JSON: {FORM}."
        hints = Hints(temperature=0.8, seed=10 * self.calls, show_schema=False)
        return Proposals(ideas=[(await ask_typed(self.llm, single(prompt), [], Idea, hints)).model_dump()])


@functools.cache
def embedder():
    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDER, "tokenizer.json"))
    tokenizer.padding = None
    return tokenizer.compile(), onnxruntime.InferenceSession(hf_hub_download(EMBEDDER, "onnx/model.onnx"))


def vector(text):
    tokenizer, session = embedder()
    ids = numpy.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return mean / numpy.linalg.norm(mean)


def distinct(texts):
    kept = []
    for new in map(vector, texts):
        kept += [new] if all(new @ old < THRESHOLD for old in kept) else []
    return len(kept)


def measured(result):
    """Ideas, distinct ideas, those among the first 20, tokens and seconds."""
    said = (message.instruct_content for message in result.messages)
    texts = [str(idea) for each in said if isinstance(each, Proposals) for idea in each.ideas]
    return len(texts), distinct(texts), distinct(texts[:COUNT]), result.usage.total_tokens, result.duration_seconds


async def one(number, topic, given):
    options = {"llm": given.model, "ledger": given.ledger}
    # After four rounds all ideas are in, and no twin has been merged.
    ours = await brainstorm(ideas=COUNT, **options).run(4, topic, run_id=f"team-{number}", until=is_built)
    if given.set == "develop":
        return [measured(ours)]
    whole = await Team([Role(actions=[OneCall])], **options).run(idea=topic, run_id=f"one-{number}")
    team, run_id = Team([Role(actions=[SingleCall])], **options), f"single-{number}"
    singles = await team.run(idea=topic, run_id=run_id)
    while singles.usage.total_tokens < ours.usage.total_tokens:
        singles = await team.run(run_id=run_id, follow_up=topic)
    return [measured(result) for result in (ours, whole, singles)]


def is_built(message):
    return message.id.startswith("4:")


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="local")
    parser.add_argument("--set", choices=list(TOPICS), default="develop")
    parser.add_argument("--every", type=int, default=1, help="Take every Nth topic of the set.")
    parser.add_argument("--skip", type=int, default=0, help="Leave out the first N topics.")
    parser.add_argument("--ledger", default="ideas.db")
    given, rows = parser.parse_args(), []
    for number, topic in list(enumerate(TOPICS[given.set]))[given.skip :: given.every]:
        rows.append(await one(f"{given.set}-{number}", topic, given))
        print(topic, *rows[-1], flush=True)
    print("\n| Mean of a topic | Ideas | Distinct | Of the first 20 | Tokens | Seconds |\n|---|---|---|---|---|---|")
    for name, results in zip(
        ("`brainstorm`", "One call for 20", "Single calls"), zip(*rows, strict=True), strict=False
    ):
        print(f"| {name} | {' | '.join(f'{statistics.mean(each):.1f}' for each in zip(*results, strict=True))} |")


if __name__ == "__main__":
    asyncio.run(main())
