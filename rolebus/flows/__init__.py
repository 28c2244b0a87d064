"""Flows: actions composed with `>>`, and ready-made ones for chat and for agents."""

from typing import TYPE_CHECKING

from rolebus.flows.context import Context
from rolebus.flows.flow import Flow
from rolebus.importing import on_first_use

if TYPE_CHECKING:
    from rolebus.flows.agent_flows import PlanState, react, step_driven
    from rolebus.flows.chat_flow import (
        ChatState,
        build_messages,
        call_model,
        chat,
        commit_memory,
        load_session,
        render_prompt,
    )
    from rolebus.flows.control import DoWhile, Each, If, Parallel, While
else:
    __getattr__ = on_first_use(__name__, "control", "chat_flow", "agent_flows")

__all__ = [
    "ChatState",
    "Context",
    "DoWhile",
    "Each",
    "Flow",
    "If",
    "Parallel",
    "PlanState",
    "While",
    "build_messages",
    "call_model",
    "chat",
    "commit_memory",
    "load_session",
    "react",
    "render_prompt",
    "step_driven",
]
