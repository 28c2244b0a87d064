"""Roles: they observe messages, think, and act."""

from rolebus.roles.plan import Plan, Task
from rolebus.roles.role import Role, RoleReactMode

__all__ = ["Plan", "Role", "RoleReactMode", "Task"]
