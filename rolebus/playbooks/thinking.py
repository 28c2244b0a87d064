"""The tool loop for a playbook: a call may be answered rounds later, so the loop can be put down and taken up."""

from __future__ import annotations

from typing import Any

from rolebus.actions.loop.calling import Outcome
from rolebus.actions.loop.history import Exchange
from rolebus.actions.loop.loop import ToolLoop
from rolebus.actions.loop.session import Session
from rolebus.llm.calls import ToolCallDict
from rolebus.llm.window import conversation
from rolebus.playbooks import prompts
from rolebus.playbooks.frames import Suspended
from rolebus.playbooks.offer import TICKET, offer
from rolebus.playbooks.work import Work
from rolebus.schema import as_text
from rolebus.templates import render

_LOOP = ToolLoop(name="Playbook")


class _Session(Session):
    work: Work

    async def observe(self, calls: list[ToolCallDict], outcomes: list[Outcome]) -> None:
        frame = self.work.frame
        waits = {TICKET + wait.id: wait for wait in frame.waits}
        try:
            await self.work.settle(list(waits.values()))
        except Suspended:
            frame.loop = self._put_down() | {"calls": calls, "outcomes": outcomes}
            raise
        for place, outcome in enumerate(outcomes):
            if (wait := waits.get(outcome["text"])) is not None:
                text = "Done." if wait.value is None else as_text(wait.value)
                outcomes[place] = {"text": f"Error: {text}", "error": True} if wait.failed else {"text": text}
        await super().observe(calls, outcomes)
        if frame.done and any(outcome.get("error") for outcome in outcomes):
            frame.done = frame.ends_program = frame.returned = False
        elif frame.done:
            self.answer = ""

    def _put_down(self) -> dict[str, Any]:
        turns = [exchange.turns for exchange in self.transcript.exchanges]
        guidance = [list(entry) for entry in self.transcript.guidance]
        return {
            "turns": turns,
            "guidance": guidance,
            "batches": self.batches,
            "ids": sorted(self._ids),
            "artifacts": self._artifacts,
            "room": self._room,
        }

    async def take_up(self, saved: dict[str, Any]) -> None:
        for turns in saved["turns"]:
            self.transcript.exchanges.append(exchange := Exchange())
            for turn in turns:
                exchange.add(turn)
        self.transcript.guidance = [(after, text) for after, text in saved["guidance"]]
        self.batches, self._ids = saved["batches"], set(saved["ids"])
        self._room = saved.get("room", self._room)
        for name, text in saved.get("artifacts", {}).items():
            self._keep(name, text)
        await self.observe(saved["calls"], saved["outcomes"])


async def think(work: Work, step: str = "", form: str = "any") -> str:
    """The model's answer to one step, or with none, to the playbook's description. It may raise Suspended."""
    frame, role = work.frame, work.role
    saved, frame.loop = frame.loop, None
    task = saved["task"] if saved else _task(work, step, form)
    tools = await offer(work, step or frame.description or "", with_moves=form == "any")
    session = _Session(_LOOP, conversation(role._history(), role.name, task), tools, None)
    session.work = work
    try:
        if saved:
            await session.take_up(saved)
        return await _LOOP._drive(session)
    except Suspended:
        frame.loop = (frame.loop or {}) | {"task": task}
        raise


def _task(work: Work, step: str, form: str) -> str:
    return render(
        prompts.TASK,
        description=work.frame.description,
        notes=work.playbook.notes,
        variables={name: as_text(value) for name, value in work.variables().items()},
        log=[entry for each in work.chain() for entry in each.frame.log],
        step=step,
        how=prompts.HOW[form],
    )
