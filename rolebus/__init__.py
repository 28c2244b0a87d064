"""Teams of LLM roles whose runs you can trust."""

from rolebus.actions import Action, UserRequirement
from rolebus.environment import Environment
from rolebus.errors import ModelError, RolebusError, RunFailed, UsageError
from rolebus.llm import LLM, Price
from rolebus.roles import Role, RoleReactMode
from rolebus.runtime.limits import Limits
from rolebus.runtime.people import ask_user
from rolebus.runtime.result import Result
from rolebus.schema import Message, StopReason
from rolebus.team import Team

__all__ = [
    "LLM",
    "Action",
    "Environment",
    "Limits",
    "Message",
    "ModelError",
    "Price",
    "Result",
    "Role",
    "RoleReactMode",
    "RolebusError",
    "RunFailed",
    "StopReason",
    "Team",
    "UsageError",
    "UserRequirement",
    "ask_user",
]
