"""Peers' turns are shown to a model as "Name: text", and it copies that form in its own."""

from __future__ import annotations

import re

from rolebus.runtime.context import current_scope


def without_own_name(reply: str) -> str:
    """The reply without the speaker's name as its label. A script keeps it, and so does a role that is alone."""
    scope = current_scope()
    if scope is None or scope.turn.name not in reply[: len(scope.turn.name) + 8]:
        return reply
    own = rf"\[?{re.escape(scope.turn.name)}\]?(?: \([^()\n]{{1,40}}\))?"
    label = re.match(rf"\s*+(?:(\*\*|){own}(?:\1(?::\s|\uff1a)|[:\uff1a]\1\s)\s*+)++", reply)
    env = scope.turn.role.rc.env
    if label is None or env is None or len(env.message_router.roles) < 2:
        return reply
    said = reply[label.end() :]
    is_script = re.search(rf"\n[*\[]*+(?:\w++|{own})[*\]]*+[:\uff1a](?!/)", said)
    return said if said and not is_script else reply
