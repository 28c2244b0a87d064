"""Models: on a provider's server or your own, or the embedded one."""

from rolebus.llm.model import LLM
from rolebus.llm.prices import Price

__all__ = ["LLM", "Price"]
