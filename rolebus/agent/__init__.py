"""`Agent`, its presets, and the tools that act on the agent itself."""

from rolebus.agent._agent import Agent
from rolebus.agent._own_tools import delegate, update_plan
from rolebus.agent._presets import CodeAct, MemAct

__all__ = ["Agent", "CodeAct", "MemAct", "delegate", "update_plan"]
