"""`ToolLoop`: think, call tools, observe, until there is an answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from rolebus.actions.action import Action
from rolebus.actions.loop import prompts
from rolebus.actions.loop.history import Window
from rolebus.actions.loop.policies import Repetition, Review
from rolebus.actions.loop.session import Session, active, granted
from rolebus.errors import UsageError
from rolebus.llm.window import conversation
from rolebus.runtime import iterations
from rolebus.runtime.calls import warn
from rolebus.runtime.turn import Stop, current
from rolebus.schema import Message, StopReason, as_message
from rolebus.templates import render
from rolebus.tools.tool import Toolset, tool


class ToolLoop(Action):
    """Works on a task with tools."""

    system_prompt: str = ""
    tools: Any = Field((), exclude=True)
    # The name of a tool that ends the loop. Unless it is required, a reply without calls ends it too.
    final_answer: str | None = None
    require_final_answer: bool = False
    max_thoughts: int = Field(3, ge=1)
    tool_retries: int = Field(2, ge=0)
    # Whether the calls of one reply run one after the other, as edits and the commands that test them must.
    sequential: bool = False
    max_output_chars: int = Field(20_000, ge=200)
    # Estimated tokens, read and written. Past them the loop concludes from what it has, and the run goes on.
    token_budget: int | None = Field(None, ge=1)
    history: Window = Window()
    repetition: Repetition | None = Repetition()
    review: Review | bool | None = Field(None, exclude=True)
    # The tool that gets the code blocks of a model without native tools.
    code_tool: str | None = None
    conclude_prompt: str = prompts.CONCLUDE
    keep_going_prompt: str = prompts.KEEP_GOING

    @model_validator(mode="after")
    def _describe_tools(self) -> Self:
        given = self.tools if isinstance(self.tools, list | tuple) else [self.tools]
        self.tools = [each if isinstance(each, Toolset) else tool(each) for each in given]
        self.final_answer = self.final_answer or ("final_answer" if self.require_final_answer else None)
        return self

    # The step timeout bounds each of its calls, not the whole of it.
    open_ended: ClassVar[bool] = True

    def address_name(self) -> str:
        return self.name if type(self) is ToolLoop else type(self).__name__

    async def run(
        self, task: Sequence[Message] | str, *, allowed_tools: list[str] | None = None, deps: Any = None
    ) -> str:
        scope = current.get()
        if scope is None:
            raise UsageError("A tool loop needs a run. Give it to a role, or use Agent(tools=...).solve(task).")
        asked = conversation([as_message(task)] if isinstance(task, str) else task, scope.turn.role, self.instruction)
        return await self._drive(Session(self, asked, await granted(self.tools, allowed_tools), deps))

    async def _drive(self, session: Session) -> str:
        turn = session.turn
        outer, token = active.get(), active.set(session)
        try:
            answer, stop = await self._loop(session)
        finally:
            active.reset(token)
        # A child hands what it has to its parent, which is the one to stop.
        if stop is None or (outer is not None and (stop.gate is not turn.gate or outer.turn is turn)):
            return answer if stop is None else f"{answer}\n[Stopped early. {stop.detail}]"
        stop.output = answer
        raise turn.halt(stop)

    async def _loop(self, session: Session) -> tuple[str, Stop | None]:
        review = Review() if self.review is True else self.review or None
        thoughts = sent_back = 0
        # A session that was taken up in the middle may have come to its answer, or to going in circles.
        if session.answer is not None:
            return session.answer, None
        if session.batches and (stop := self._circling(session)):
            return await session.conclude(), stop
        while (stop := iterations.at_limit()) is None:
            async with iterations.iteration() as guidance:
                for text in guidance:
                    session.transcript.guide(text)
                reply = await session.think(must_call=thoughts >= self.max_thoughts)
                thoughts = 0 if reply.calls else thoughts + 1
                if reply.calls:
                    await session.act(reply.calls)
                elif self.require_final_answer:
                    session.transcript.tell(render(self.keep_going_prompt, final_answer=self.final_answer))
                else:
                    session.answer = reply.text
            if (answer := session.answer) is not None:
                objection = await review._objection(session.transcript, answer, sent_back) if review else None
                if objection is None:
                    return answer, None
                session.answer, sent_back = None, sent_back + 1
                session.transcript.tell(objection)
            elif reply.calls and (stop := self._circling(session)):
                break
            if self.token_budget is not None and session.tokens >= self.token_budget:
                warn(f"{self.name} used its budget of {self.token_budget:,} tokens, and concluded from what it had.")
                break
        return await session.conclude(), stop

    def _circling(self, session: Session) -> Stop | None:
        if self.repetition is None:
            return None
        count = self.repetition._count(session.batches)
        if count >= self.repetition.stop:
            detail = f"{session.turn.role} made the same calls with the same results {count} times."
            return Stop(StopReason.STALLED, detail, session.turn.gate)
        if count >= self.repetition.warn:
            session.transcript.tell(render(self.repetition.prompt, count=count))
        return None
