"""What the roles after the product manager have in common."""

from __future__ import annotations

from typing import TypeVar

from pydantic import BaseModel

from rolebus.errors import UsageError
from rolebus.roles import Role
from rolebus.teams._casting import this_request

M = TypeVar("M", bound=BaseModel)


class Member(Role):
    manager: str = "ProductManager"

    def _spec(self) -> str:
        """What the product manager last said, as text, so that a stand-in for that role need return no `Spec`."""
        return next((m.content for m in reversed(this_request(self)) if m.sent_from == self.manager), "")

    def _handed(self, kind: type[M]) -> M:
        news = self.rc.news[-1]
        if not isinstance(payload := news.instruct_content, kind):
            raise UsageError(
                f"{self.name} needs a rolebus.teams.{kind.__name__} from {news.sent_from or 'its sender'}."
            )
        return payload
