"""The chat flow. Its nodes also open and close the agent flows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from rolebus.actions.action import Action, Named
from rolebus.actions.labels import without_own_name
from rolebus.flows import prompts
from rolebus.flows.context import Context
from rolebus.flows.control import in_order
from rolebus.flows.flow import Flow
from rolebus.flows.state import State
from rolebus.llm.asking import ask
from rolebus.llm.model import INHERITED
from rolebus.llm.window import conversation
from rolebus.runtime.context import current_scope
from rolebus.schema import Message
from rolebus.templates import check_template, render


class ChatState(Context):
    """`history` is what was said before `task`. `findings` is what an agent block has worked out."""

    task: str = ""
    history: list[Message] = []
    system: str = ""
    messages: list[Message] = []
    findings: list[str] = []


class SelfContainedFlow(Flow):
    """A ready-made flow with its opening and closing. Its contexts are its own, so that several can be combined."""

    def __init__(self, *nodes: Any, name: str) -> None:
        Flow.__init__(self, *nodes, name=name)

    async def _run_nodes(self, state: State) -> None:
        def taken() -> dict[type, Any]:
            return {kind: state.values.pop(kind) for kind in state.contexts if kind.__module__.startswith("rolebus.")}

        around = taken()
        await super()._run_nodes(state)
        taken()
        state.values |= around


def speaker() -> str:
    scope = current_scope()
    return scope.turn.name if scope else ""


def load_session(history: list[Message], chat: ChatState) -> None:
    """Takes the role's memory, which `Team(session=...)` carries from one run to the next."""
    chat.task, chat.history = history[-1].content, history[:-1]


class RenderPrompt(Named):
    template: str = Field(exclude=True)
    variables: dict[str, Any] = Field(exclude=True)

    async def run(self, chat: ChatState) -> None:
        chat.system = render(self.template, **{"task": chat.task, "name": speaker(), **self.variables})


def render_prompt(template: str, variables: Mapping[str, Any] | None = None) -> Action:
    """A node that makes the system prompt. The template can use `task`, the role's `name`, and the variables."""
    check_template(template, ["task", "name", *(variables or ())])
    return RenderPrompt(name="render_prompt", template=template, variables=dict(variables or {}))


def build_messages(chat: ChatState) -> None:
    """A node that sets `chat.messages` to the history and then the task."""
    chat.messages = [*chat.history, Message(chat.task)]


def system_of(chat: ChatState) -> list[str]:
    scope = current_scope()
    return [*(scope.turn.role.system_messages() if scope else ()), chat.system]


async def call_model(chat: ChatState) -> str:
    """Answers the messages that fit the model's window, from the findings if there are any."""
    closing = render(prompts.CLOSE, findings=chat.findings, task=chat.task) if chat.findings else ""
    return without_own_name(await ask(INHERITED, conversation(chat.messages, speaker(), closing), system_of(chat), str))


def commit_memory(answer: str) -> Message:
    """Puts the answer into the role's memory, whatever later nodes make of it."""
    scope = current_scope()
    if scope is None:
        return Message(answer)
    role = scope.turn.role
    said = Message(answer, role=role.profile or role.name)
    in_order(lambda: role.rc.memory.add(said))
    return said


def opening(prompt: str, variables: Mapping[str, Any] | None) -> list[Any]:
    return [load_session, render_prompt(prompt, variables), build_messages]


def chat(prompt: str = "", variables: Mapping[str, Any] | None = None, *, name: str = "Chat") -> Flow:
    """One reply to the conversation so far, as a flow called `name`.

    `prompt` is a Jinja2 template of the system prompt. It can use `task`, the role's `name`, and the `variables`.
    """
    return SelfContainedFlow(*opening(prompt, variables), call_model, commit_memory, name=name)
