"""`Agent`, its presets, and the tools that act on the agent itself."""

from typing import TYPE_CHECKING

from rolebus.agent.agent import Agent
from rolebus.importing import on_first_use

if TYPE_CHECKING:
    from rolebus.agent.presets import CodeAct, MemAct
    from rolebus.agent.tools import delegate, update_plan
else:
    __getattr__ = on_first_use(__name__, "tools", "presets")

__all__ = ["Agent", "CodeAct", "MemAct", "delegate", "update_plan"]
