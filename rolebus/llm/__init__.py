"""Models: any OpenAI-compatible server, or the embedded one."""

from rolebus.llm.model import LLM
from rolebus.llm.prices import Price

__all__ = ["LLM", "Price"]
