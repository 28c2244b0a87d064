"""`ToolLoop`: think, call tools, observe, until there is an answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self

from pydantic import Field, SkipValidation, model_validator

from rolebus.actions.action import Action
from rolebus.actions.labels import without_own_name
from rolebus.actions.loop import prompts
from rolebus.actions.loop.answers import Exit, model_for, read_answer
from rolebus.actions.loop.history import Window
from rolebus.actions.loop.policies import Repetition, Review
from rolebus.actions.loop.state import LoopState, active, granted
from rolebus.errors import UsageError
from rolebus.fields import Converted, given
from rolebus.llm.window import conversation
from rolebus.runtime.budget import Stop
from rolebus.runtime.context import current_scope, warn
from rolebus.schema import Message, StopReason, as_message
from rolebus.templates import render
from rolebus.text import whole_characters
from rolebus.tools.tool import Tool, Toolset, tool, tool_name


class _ActsAsTool(Protocol):
    def as_tool(self) -> Tool: ...


# A function, an action, a role, a team or a toolset.
Tools = Sequence[Callable[..., Any] | _ActsAsTool | Toolset] | Callable[..., Any] | _ActsAsTool | Toolset


class ToolLoop(Action):
    """An action that has the model call tools until it has an answer.

    Args:
        system_prompt: What the model is told, after the role's persona.
        tools: Functions, actions, roles, teams and toolsets.
        output_type: A pydantic model, or another type, that the answer is to have.
        final_answer: The name of a tool that ends the loop.
        require_final_answer: Whether only that tool ends it, and not a reply without calls.
        max_thoughts: After this many replies in a row without calls, the model must call a tool.
        tool_retries: Further tries of a failed tool that is safe to repeat.
        sequential: Whether the calls of one reply run one after the other.
        max_output_chars: The most of a result that the model is shown. The whole is kept as an artifact.
        token_budget: Estimated tokens, read and written. Past them, the loop concludes from what it has.
        history: What the model sees of earlier steps: a `Window` or a `Summary`.
        repetition: What to do about the same calls with the same results; None for nothing.
        review: A `Review` of the answer, or True for the default one.
        code_tool: The tool that gets the code blocks of a model without native tools.
    """

    system_prompt: str = ""
    tools: Converted[list[Tool | Toolset], Tools] = Field(default=given(()), exclude=True)
    output_type: SkipValidation[object] = Field(default=None, exclude=True)
    final_answer: str | None = None
    require_final_answer: bool = False
    max_thoughts: int = Field(default=3, ge=1)
    tool_retries: int = Field(default=2, ge=0)
    sequential: bool = False
    max_output_chars: int = Field(default=20_000, ge=200)
    token_budget: int | None = Field(default=None, ge=1)
    history: Window = Window()
    repetition: Repetition | None = Repetition()
    review: Review | bool | None = Field(default=None, exclude=True)
    code_tool: str | None = None
    conclude_prompt: str = prompts.CONCLUDE
    keep_going_prompt: str = prompts.KEEP_GOING

    @model_validator(mode="after")
    def _describe_tools(self) -> Self:
        listed = self.tools if isinstance(self.tools, list | tuple) else [self.tools]
        self.tools = [each if isinstance(each, Toolset) else tool(each) for each in listed]
        is_typed = self.output_type is not None and model_for(self.output_type)
        self.final_answer = self.final_answer or ("final_answer" if self.require_final_answer or is_typed else None)
        self.final_answer, self.code_tool = (name and tool_name(name) for name in (self.final_answer, self.code_tool))
        return self

    # The step timeout bounds each of its calls, not the whole of it.
    open_ended: ClassVar[bool] = True

    def address_name(self) -> str:
        return self.name if type(self) is ToolLoop else type(self).__name__

    async def run(
        self, task: Sequence[Message] | str, *, allowed_tools: list[str] | None = None, deps: Any = None
    ) -> Any:
        """Works on the `task` with the `allowed_tools`, or all. A tool that asks for `deps` gets them."""
        scope = current_scope()
        if scope is None:
            raise UsageError("A tool loop needs a run. Give it to a role, or use Agent(tools=...).solve(task).")
        messages = [as_message(task)] if isinstance(task, str) else task
        asked, label = (
            conversation(messages, scope.turn.name, self.instruction),
            messages[-1].content if messages else "",
        )
        allowed = None if allowed_tools is None else list(map(tool_name, allowed_tools))
        answer = await self.run_from(LoopState(self, asked, label, await granted(self.tools, allowed), deps))
        return answer if self.output_type is None or isinstance(answer, Exit) else read_answer(answer, self.output_type)

    async def run_from(self, state: LoopState) -> str:
        turn = state.turn
        outer, token = active.get(), active.set(state)
        try:
            answer, stop = await self._loop(state)
        finally:
            active.reset(token)
        answer = answer if isinstance(answer, Exit) else without_own_name(answer)
        # A child hands what it has to its parent, which is the one to stop.
        if stop is None or (outer is not None and outer.turn is turn):
            return answer if stop is None else f"{answer}\n[Stopped early. {stop.detail}]"
        stop.output = answer
        raise turn.halt(stop)

    async def _loop(self, state: LoopState) -> tuple[str, Stop | None]:
        review = Review() if self.review is True else self.review or None
        thoughts = sent_back = 0
        # A loop that was taken up in the middle may have come to its answer, or to going in circles.
        if state.answer is not None:
            return state.answer, None
        if state.batches and (stop := self._repeating(state)):
            return await state.conclude(), stop
        while (stop := state.iterations.at_limit()) is None:
            async with state.iterations.next() as guidance:
                for text in guidance:
                    state.transcript.guide(whole_characters(text))
                reply = await state.think(must_call=thoughts >= self.max_thoughts)
                thoughts = 0 if reply.calls else thoughts + 1
                if reply.calls:
                    await state.act(reply.calls)
                elif self.output_type is not None:
                    state.take_typed(reply.text)
                elif self.require_final_answer:
                    state.transcript.tell(render(self.keep_going_prompt, final_answer=self.final_answer))
                else:
                    state.answer = reply.text
            if isinstance(answer := state.answer, Exit):
                return answer, None
            if answer is not None:
                objection = await self._review(state, answer, is_last=review is None or sent_back >= review.rounds)
                if objection is None:
                    return answer, None
                state.answer, sent_back = None, sent_back + 1
                state.transcript.tell(objection)
            elif reply.calls and (stop := self._repeating(state)):
                break
            if self.token_budget is not None and state.tokens >= self.token_budget:
                warn(f"{self.name} used its budget of {self.token_budget:,} tokens, and concluded from what it had.")
                await self._review(state, answer := await state.conclude(), is_last=True)
                return answer, None
        return await state.conclude(), stop

    async def _review(self, state: LoopState, answer: str, is_last: bool) -> str | None:
        """The objection to send back, if any. One to the last answer fails the run instead."""
        review = Review() if self.review is True else self.review
        objection = await review.objection(state.transcript, answer) if isinstance(review, Review) else None
        if objection is not None and is_last:
            state.turn.role.fail(f"{state.turn.name}'s last answer did not pass. {objection}", answer)
        return None if is_last else objection

    def _repeating(self, state: LoopState) -> Stop | None:
        if self.repetition is None:
            return None
        count = self.repetition.count(state.batches)
        if count >= self.repetition.stop:
            detail = f"{state.turn.name} made the same calls with the same results {count} times."
            return Stop(StopReason.STALLED, detail, state.turn.run.budget)
        if count >= self.repetition.warn:
            state.transcript.tell(render(self.repetition.prompt, count=count))
        return None
