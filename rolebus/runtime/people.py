"""Asking a person: on the terminal if there is one, else by stopping the run until the answer comes."""

from __future__ import annotations

import asyncio
import contextlib
import re
import sys
import threading
from collections.abc import Mapping
from time import time
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import QuestionAnswered, QuestionAsked
from rolebus.runtime.record import Record, digest
from rolebus.runtime.turn import Scope, Stop, current
from rolebus.schema import Question, StopReason
from rolebus.text import listing, printable, shorten

_COURTESY = r"(,? (please|thanks|thank you))?[.!]*"


async def ask_user(prompt: str) -> str:
    """A person's answer. Without a terminal the run stops as `waiting`, and comes back here with the answer."""
    return await ask_about(prompt, None)


async def ask_about(prompt: str, data: Any) -> str:
    """`ask_user`, with JSON data for a program that answers."""
    scope = current.get()
    if scope is None:
        answer = await _read_line(prompt) if _has_terminal() else None
        if answer is None:
            raise UsageError("Nobody can answer: there is no terminal, and no run that could wait. Use a Team.")
        return answer
    gate = scope.turn.gate
    with scope.turn.in_flight():
        key, answered, answer = await gate.record.look_up(scope, "question", "", prompt)
        if answered:
            return str(answer)
        gate.check(scope, spends=False, counts=False)
        question = Question(digest(key, 4), prompt, scope.turn.role, data)
        async with gate.root.resources.setdefault("terminal", asyncio.Lock()):
            gate.share(QuestionAsked(time(), gate.root.round, question, key), commit=True)
            await gate.saved()
            answer = await _on_terminal(scope, question) if gate.root.attended and _has_terminal() else None
        if answer is None:
            detail = f"{question.role} is waiting for an answer to: {shorten(prompt, 200)}"
            raise scope.turn.halt(Stop(StopReason.WAITING, detail, gate.root))
        gate.share(QuestionAnswered(time(), gate.root.round, question.id, answer), commit=True)
        await gate.saved()
        gate.record.follow(scope, key)
        return answer


def is_yes(answer: str) -> bool:
    return bool(re.fullmatch(rf"y(es)?{_COURTESY}", answer.strip().lower()))


def is_no(answer: str) -> bool:
    return bool(re.fullmatch(rf"no?{_COURTESY}", answer.strip().lower()))


def matched_answers(record: Record, answers: Mapping[str, str] | str) -> dict[str, str]:
    """The answers by question id, checked against the open questions. Plain text answers the only one."""
    waiting = listing(record.asked) or "none"
    if isinstance(answers, str):
        if not record.asked and answers in record.answered.values():
            return {}
        if len(record.asked) != 1:
            raise UsageError(f"An answer without a question id needs exactly one open question. Open: {waiting}.")
        return dict.fromkeys(record.asked, answers)
    if not isinstance(answers, Mapping):
        raise UsageError(f"answers is text, or a dict of texts by question id; got {answers!r}.")
    # A script that is run again after a crash gives its answers again.
    answers = {id: answer for id, answer in answers.items() if id in record.asked or record.answered.get(id) != answer}
    for id, answer in answers.items():
        if id not in record.asked:
            raise UsageError(f'No open question has the id "{id}". Open: {waiting}.')
        if not isinstance(answer, str):
            raise UsageError(f'The answer to "{id}" must be text, not {type(answer).__name__}.')
    return dict(answers)


def _has_terminal() -> bool:
    return sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()


async def _on_terminal(scope: Scope, question: Question) -> str | None:
    with contextlib.ExitStack() as pauses:
        for gate in scope.turn.gate.chain:
            pauses.enter_context(gate.clock.paused())
        await scope.turn.gate.pace()
        return await _read_line(f"[{question.role}] {question.prompt}")


async def _read_line(prompt: str) -> str | None:
    """One line from the terminal, without blocking other roles. None at the end of input."""
    print(f"\n{printable(prompt)}\n> ", end="", file=sys.stderr, flush=True)
    loop = asyncio.get_running_loop()
    line: asyncio.Future[str] = loop.create_future()

    def deliver(text: str) -> None:
        if not line.done():
            line.set_result(text)

    if sys.platform == "win32":
        threading.Thread(target=lambda: loop.call_soon_threadsafe(deliver, sys.stdin.readline()), daemon=True).start()
        text = await line
    else:
        loop.add_reader(sys.stdin, lambda: deliver(sys.stdin.readline()))
        try:
            text = await line
        finally:
            loop.remove_reader(sys.stdin)
    return text.rstrip("\r\n") if text else None
