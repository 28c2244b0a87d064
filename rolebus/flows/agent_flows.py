"""The two agent flows: each whole, without its closing, or as the bare block."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pydantic import Field

from rolebus.actions.action import Named
from rolebus.actions.loop.loop import ToolLoop
from rolebus.errors import UsageError
from rolebus.flows import chat_flow, plan_steps
from rolebus.flows.chat_flow import ChatState
from rolebus.flows.control import While
from rolebus.flows.flow import Flow
from rolebus.schema import Message


def _loop(tools: Iterable[Any] | ToolLoop) -> ToolLoop:
    return tools if isinstance(tools, ToolLoop) else ToolLoop(tools=tools)


def take_task(task: str, chat: ChatState) -> None:
    """A bare block works on its input, unless an earlier node has built the messages and no block has used them."""
    if not chat.messages or chat.findings:
        chat.task, chat.messages = task, [Message(task)]


class UseTools(Named):
    loop: ToolLoop = Field(exclude=True)

    open_ended: ClassVar[bool] = True

    async def run(self, chat: ChatState) -> str:
        system = "\n".join(filter(None, [chat.system, self.loop.system_prompt]))
        answer = str(await self.loop.model_copy(update={"system_prompt": system}).run(chat.messages))
        chat.findings.append(answer)
        return answer


def _framed(
    block: list[Any], name: str, prompt: str, variables: Mapping[str, Any] | None, opening: bool, closing: bool
) -> Flow:
    if not opening and (prompt or variables):
        raise UsageError("The prompt is rendered by the opening. With opening=False, put render_prompt(...) before it.")
    ending: list[Any] = [chat_flow.call_model, chat_flow.commit_memory] if closing else []
    start = chat_flow.opening(prompt, variables) if opening else [take_task]
    return (chat_flow.Whole if opening and closing else Flow)(*start, *block, *ending, name=name)


def react(
    tools: Iterable[Any] | ToolLoop = (),
    prompt: str = "",
    variables: Mapping[str, Any] | None = None,
    *,
    opening: bool = True,
    closing: bool = True,
    name: str = "ReAct",
) -> Flow:
    """The chat flow, with a tool loop before its call. In place of `tools`, a `ToolLoop` brings its own settings."""
    return _framed([UseTools(name="use_tools", loop=_loop(tools))], name, prompt, variables, opening, closing)


def step_driven(
    tools: Iterable[Any] | ToolLoop = (),
    prompt: str = "",
    variables: Mapping[str, Any] | None = None,
    *,
    opening: bool = True,
    closing: bool = True,
    editable: bool = True,
    name: str = "StepDriven",
) -> Flow:
    """`react`, with a plan: each of its tasks gets a tool loop. With `editable`, the model may change it or stop."""
    loop = _loop(tools)
    step = Flow(
        plan_steps.introduce,
        plan_steps.DoTask(name="do_task", loop=loop, editable=editable),
        plan_steps.summarise,
        name="step",
    )
    block = [
        plan_steps.SplitTask(name="split_task", loop=loop),
        While(plan_steps.tasks_left, step),
        plan_steps.gather_findings,
    ]
    return _framed(block, name, prompt, variables, opening, closing)
