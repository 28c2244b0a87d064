"""What actions can use besides a model."""

from rolebus.tools.sandbox import Execution, Sandbox

__all__ = ["Execution", "Sandbox"]
