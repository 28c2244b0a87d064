"""The logger. It is loguru's own, and rolebus adds no sink to it."""

from loguru import logger

__all__ = ["logger"]
