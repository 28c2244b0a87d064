"""What actions can use besides a model."""

from rolebus.tools.sandbox import Execution, Sandbox
from rolebus.tools.workspace import workspace_path

__all__ = ["Execution", "Sandbox", "workspace_path"]
