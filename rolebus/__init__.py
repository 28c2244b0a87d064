"""Teams of LLM roles whose runs you can trust."""

from typing import TYPE_CHECKING

from rolebus.importing import on_first_use

if TYPE_CHECKING:
    from rolebus.actions import Action, UserRequirement
    from rolebus.agent import Agent
    from rolebus.environment import Environment
    from rolebus.errors import LedgerError, ModelError, RolebusError, RunFailed, TransportError, UsageError
    from rolebus.files.attachments import Attachment
    from rolebus.llm import LLM, Price
    from rolebus.remote import join
    from rolebus.remote.role import RemoteRole
    from rolebus.roles import Role, RoleReactMode
    from rolebus.runs import Runs
    from rolebus.runtime.effects import effect, idempotency_key
    from rolebus.runtime.options import Limits
    from rolebus.runtime.people import ask_user
    from rolebus.runtime.result import Result
    from rolebus.schema import AnyOf, Message, StopReason
    from rolebus.team import Team
    from rolebus.tools.tool import tool
else:
    # So that the command line, the pytest plugin and the sandbox's helpers start at once.
    __getattr__ = on_first_use(
        __name__,
        *(
            "errors",
            "schema",
            "files.attachments",
            "runtime.options",
            "runtime.result",
            "runtime.people",
            "runtime.effects",
            "llm",
            "tools",
        ),
        *("actions", "roles", "environment", "runs", "remote.role", "remote", "team", "agent"),
    )

__all__ = [
    "LLM",
    "Action",
    "Agent",
    "AnyOf",
    "Attachment",
    "Environment",
    "LedgerError",
    "Limits",
    "Message",
    "ModelError",
    "Price",
    "RemoteRole",
    "Result",
    "Role",
    "RoleReactMode",
    "RolebusError",
    "RunFailed",
    "Runs",
    "StopReason",
    "Team",
    "TransportError",
    "UsageError",
    "UserRequirement",
    "ask_user",
    "effect",
    "idempotency_key",
    "join",
    "tool",
]
