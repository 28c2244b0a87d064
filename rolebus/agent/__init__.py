"""`Agent`, its presets, and the tools that act on the agent itself."""

from typing import TYPE_CHECKING

from rolebus._importing import on_first_use
from rolebus.agent._agent import Agent

if TYPE_CHECKING:
    from rolebus.agent._own_tools import delegate, update_plan
    from rolebus.agent._presets import CodeAct, MemAct
else:
    __getattr__ = on_first_use(__name__, _own_tools=("delegate", "update_plan"), _presets=("CodeAct", "MemAct"))

__all__ = ["Agent", "CodeAct", "MemAct", "delegate", "update_plan"]
