"""When a loop is going in circles, and whether its answer is good enough."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from rolebus.actions.loop import prompts
from rolebus.actions.loop.history import Transcript
from rolebus.llm.asking import ask_typed
from rolebus.llm.model import LLM, as_llm
from rolebus.llm.request import Chat, Hints
from rolebus.llm.window import fitted
from rolebus.templates import render


@dataclass(frozen=True, slots=True, kw_only=True)
class Repetition:
    """Notices when the same calls give the same results again and again.

    Args:
        warn: The count at which the model is told `prompt`.
        stop: The count at which the run stops as `stalled`.
    """

    warn: int = 3
    stop: int = 5
    prompt: str = prompts.REPEATING

    def count(self, batches: list[str]) -> int:
        """How often the last batch has come in an unbroken cycle of one, two or three batches."""
        counts = [1]
        for period in (1, 2, 3):
            place = len(batches) - 1
            while place >= period and batches[place] == batches[place - period]:
                place -= 1
            # The part that repeats is the matching batches and one period before them.
            matching = len(batches) - 1 - place
            counts.append(-(-(matching + period) // period) if matching >= period else 1)
        return max(counts)


class _Verdict(BaseModel):
    model_config = ConfigDict(title="Verdict", defer_build=True)

    feedback: str = ""
    complete: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """Has a model check the answer, and send an incomplete one back. Each check costs a call.

    Args:
        rounds: How often an answer can be sent back. If it is still incomplete then, the run fails.
        llm: The model that checks. The default is the loop's.
        prompt: What it is asked.
    """

    rounds: int = 3
    llm: LLM | str | None = None
    prompt: str = prompts.REVIEW

    async def objection(self, transcript: Transcript, answer: str) -> str | None:
        """What the model has to mend, or None if the answer stands."""
        results = [turn["content"] for each in transcript.exchanges for turn in each.turns if turn["role"] == "tool"]

        def prompt(room: int) -> Chat:
            task = transcript.task(room // 4)[-1]["content"]
            parts = {"results": fitted("\n".join(results), room // 3), "answer": answer}
            return [{"role": "user", "content": render(self.prompt, task=task, **parts)}]

        verdict = await ask_typed(as_llm(self.llm), prompt, [], _Verdict, Hints(temperature=0, show_schema=False))
        return None if verdict.complete else f"A review found your answer incomplete: {verdict.feedback}"
