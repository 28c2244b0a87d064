"""The environment that roles share, and its routing."""

from rolebus.environment.environment import Environment

__all__ = ["Environment"]
