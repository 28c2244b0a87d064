"""Guidance for a role that has no tool loop to take it: it goes into its next call, and the rest of that turn's."""

from rolebus.events import MarkerRecorded
from rolebus.ledger.packing import digest
from rolebus.llm import prompts
from rolebus.runtime.context import Scope
from rolebus.schema import Message
from rolebus.templates import render


def _others_have_loops(scope: Scope) -> bool:
    env, role = scope.turn.role.rc.env, scope.turn.role
    others = (other for other in (env.roles.values() if env else ()) if other is not role)
    return any(getattr(action, "open_ended", False) for other in others for action in other.actions)


def take_guidance(scope: Scope) -> None:
    """A turn that is entered again takes the same guidance at the same call, so that no request changes."""
    turn, cache = scope.turn, scope.run.cache
    if not (cache.guidance or cache.markers or cache.replaying):
        return
    at = scope.call_site()
    key = at.turn + digest([at.place, at.previous, "guidance"], 6)
    if (taken := cache.guidance_at(key)) is None and cache.guidance and not cache.has_untaken(at):
        names = (turn.name,) if _others_have_loops(scope) else (turn.name, "")
        if texts := [text for name, text in cache.guidance if name in names]:
            scope.run.emit(MarkerRecorded, key, taken := [turn.name, texts])
    if taken is not None and key not in turn.guidance:
        turn.guidance = {**turn.guidance, key: render(prompts.GUIDANCE, texts=taken[1])}
        turn.role.rc.memory.add(Message(turn.guidance[key], sent_from="User", cause_by="Guidance"))
