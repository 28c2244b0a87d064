"""What the team's roles know of the pending work. It all follows from their memory, so a fork or a resume has it."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from pydantic import BaseModel

from rolebus.actions import Action
from rolebus.files.change import Change
from rolebus.roles import Role
from rolebus.schema import USER_REQUIREMENT, Message
from rolebus.teams.options import action_of, this_request
from rolebus.teams.software_team.handoffs import Delivery

A = TypeVar("A", bound=Action)
M = TypeVar("M", bound=BaseModel)


def payloads(messages: list[Message], kind: type[M]) -> list[M]:
    return [message.instruct_content for message in messages if isinstance(message.__dict__["instruct_content"], kind)]


class Member(Role):
    """A role of the software team.

    Attributes:
        whole_files: Whether to do without tools: the model is shown files, and writes them whole. By default, that
            is so for the embedded model, for one with prompted tools, and for a person.
    """

    sees: Any = "all"
    whole_files: bool | None = None

    def _action(self, kind: type[A]) -> A:
        """Its action of this class, which becomes the one under way."""
        self.set_todo(action := action_of(self, kind))
        return action

    def _pending_messages(self) -> list[Message]:
        """The messages since the last change was applied."""
        messages = this_request(self)
        applied = [place for place, m in enumerate(messages) if any(d.applied for d in payloads([m], Delivery))]
        return messages[max(applied, default=-1) + 1 :]

    def _since_asked(self) -> list[Message]:
        """The messages since the user last spoke."""
        messages = self._pending_messages()
        return messages[max((n for n, m in enumerate(messages) if m.cause_by == USER_REQUIREMENT), default=0) :]

    def _asked(self) -> str:
        """What the user has asked for and not yet been given."""
        asked = [
            message for message in self._pending_messages() if message.cause_by == USER_REQUIREMENT
        ] or self.rc.news
        return "\n\nThen the user added: ".join(message.content for message in asked)

    def _background(self) -> str:
        """The earlier requests, to which the present one may refer."""
        done = this_request(self)[: -len(self._pending_messages())]
        earlier = "\n".join(message.content for message in done if message.cause_by == USER_REQUIREMENT)
        return earlier and f"Asked earlier, and dealt with:\n{earlier}\n\nAsked now:\n"

    def _request(self) -> str:
        return self._background() + self._asked()

    def _latest(self, kind: type[M]) -> M | None:
        return next(reversed(payloads(self._since_asked(), kind)), None)

    def _spec_text(self) -> str:
        """The first answer to the request, so that a replacement for the product manager need return no `Spec`."""
        return next((m.content for m in self._since_asked()[1:] if m.sent_from != self.name), "")

    def _change(self) -> Change:
        """All the engineers' pending work."""
        return functools.reduce(Change.then, payloads(self._pending_messages(), Change), Change())
