"""The two agent flows: each whole, without its closing, or as the bare block."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pydantic import Field

from rolebus.actions.flow.control import While
from rolebus.actions.flow.flow import Flow, Named
from rolebus.actions.loop.loop import ToolLoop
from rolebus.errors import UsageError
from rolebus.flows import _chat, _steps
from rolebus.flows._chat import ChatState
from rolebus.schema import Message


def _loop(tools: Iterable[Any] | ToolLoop) -> ToolLoop:
    return tools if isinstance(tools, ToolLoop) else ToolLoop(tools=tools)


def take_task(task: str, chat: ChatState) -> None:
    """A bare block works on its input, unless an earlier node has built the messages and no block has used them."""
    if not chat.messages or chat.findings:
        chat.task, chat.messages = task, [Message(task)]


class UseTools(Named):
    loop: ToolLoop = Field(exclude=True)

    _open_ended: ClassVar[bool] = True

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
    ending: list[Any] = [_chat.call_model, _chat.commit_memory] if closing else []
    start = _chat.opening(prompt, variables) if opening else [take_task]
    return (_chat.Whole if opening and closing else Flow)(*start, *block, *ending, name=name)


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
        _steps.introduce, _steps.DoTask(name="do_task", loop=loop, editable=editable), _steps.summarise, name="step"
    )
    block = [_steps.SplitTask(name="split_task", loop=loop), While(_steps.tasks_left, step), _steps.gather_findings]
    return _framed(block, name, prompt, variables, opening, closing)
