"""Asking a person: on the terminal or in the notebook, or else by stopping the run until the answer comes."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import QuestionAnswered, QuestionAsked
from rolebus.ledger.packing import digest
from rolebus.runtime import gate
from rolebus.runtime.cache import CallCache
from rolebus.runtime.context import Scope, current_scope, here
from rolebus.schema import Question, StopReason
from rolebus.terminal import has_terminal, read_answer
from rolebus.text import listing, shorten, whole_characters

_COURTESY = r"(,? (please|thanks|thank you))?[.!]*"


async def ask_user(prompt: str) -> str:
    """Asks a person the `prompt`. Without a terminal or a notebook, the run stops as `waiting` for the answer."""
    return whole_characters(await ask_about(prompt, None))


async def ask_about(prompt: str, data: Any) -> str:
    """`ask_user`, with JSON data for a program that answers."""
    scope = current_scope()
    if scope is None:
        answer = await read_answer(prompt) if has_terminal() else None
        if answer is None:
            raise UsageError("Nobody can answer: there is no terminal, and no run that could wait. Use a Team.")
        return answer
    run, at = scope.run, scope.call_site()
    with scope.turn.in_flight():
        key = run.cache.key_for(at, "question", "", prompt)
        if (recorded := run.cache.take(key)) is not None:
            return str(await gate.serve(scope, at, key, recorded))
        gate.refuse_in_replay(scope, key, "question", prompt)
        gate.check(scope, spends=False, new_step=False)
        question = Question(digest(key, 4), prompt, scope.turn.name, data)
        async with run.root.resources.setdefault(("terminal", asyncio.get_running_loop()), asyncio.Lock()):
            run.emit(QuestionAsked, question, key, commit=True)
            await run.root.log.journal.confirm()
            answer = await _on_terminal(scope, question) if run.root.options.attended and has_terminal() else None
        if answer is None:
            detail = f"{question.role} is waiting for an answer to: {shorten(prompt, 200)}"
            raise scope.turn.halt(StopReason.WAITING, detail, run.root.budget)
        run.emit(QuestionAnswered, question.id, answer, commit=True)
        await run.root.log.journal.confirm()
        scope.note_call(key, was_new=True)
        return answer


def skip_question(prompt: str) -> None:
    """Uses up a recorded answer to this question, so that it cannot answer a later one in the same words."""
    scope = here()
    scope.run.cache.take(scope.run.cache.key_for(scope.call_site(), "question", "", prompt))


def is_yes(answer: str) -> bool:
    return bool(re.fullmatch(rf"y(es)?{_COURTESY}", answer.strip().lower()))


def is_no(answer: str) -> bool:
    return bool(re.fullmatch(rf"no?{_COURTESY}", answer.strip().lower()))


def matched_answers(cache: CallCache, answers: Mapping[str, str] | str | None) -> dict[str, str]:
    """The answers by question id, checked against the open questions. Plain text answers the only one."""
    if answers is None:
        return {}
    waiting = listing(cache.questions) or "none"
    if isinstance(answers, str):
        if not cache.questions and answers in cache.answered.values():
            return {}
        if len(cache.questions) != 1:
            raise UsageError(f"An answer without a question id needs exactly one open question. Open: {waiting}.")
        return dict.fromkeys(cache.questions, answers)
    if not isinstance(answers, Mapping):
        raise UsageError(f"answers is text, or a dict of texts by question id; got {answers!r}.")
    # A script that is run again after a crash gives its answers again.
    answers = {
        id: answer for id, answer in answers.items() if id in cache.questions or cache.answered.get(id) != answer
    }
    for id, answer in answers.items():
        if id not in cache.questions:
            raise UsageError(f'No open question has the id "{id}". Open: {waiting}.')
        if not isinstance(answer, str):
            raise UsageError(f'The answer to "{id}" must be text, not {type(answer).__name__}.')
    return dict(answers)


async def _on_terminal(scope: Scope, question: Question) -> str | None:
    with contextlib.ExitStack() as pauses:
        for budget in scope.run.budget.chain:
            pauses.enter_context(budget.clock.paused())
        await scope.run.log.wait_for_observers()
        return await read_answer(f"[{question.role}] {question.prompt}")
