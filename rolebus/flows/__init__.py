"""Flows: actions composed with `>>`, and ready-made ones for chat and for agents."""

from rolebus.actions.flow.context import Context
from rolebus.actions.flow.control import DoWhile, If, Parallel, While
from rolebus.actions.flow.flow import Flow
from rolebus.flows._agents import react, step_driven
from rolebus.flows._chat import ChatState, build_messages, call_model, chat, commit_memory, load_session, render_prompt
from rolebus.flows._steps import PlanState

__all__ = [
    "ChatState",
    "Context",
    "DoWhile",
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
