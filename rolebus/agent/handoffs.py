"""Passing a conversation from one agent to another."""

from __future__ import annotations

import re
from typing import Any

from rolebus.actions.loop.answers import Exit
from rolebus.actions.loop.history import Transcript
from rolebus.actions.loop.state import active
from rolebus.agent import prompts
from rolebus.errors import UsageError
from rolebus.schema import Message, seal
from rolebus.templates import render
from rolebus.tools.tool import Tool, tool_name, unrecorded_tool

MAX_HANDOFFS = 10
_PREFIX = "transfer_to_"


class Handoff(Exit):
    """The note for the agent named `to`. `transcript` is that of the loop which it ends."""

    to: str
    transcript: Transcript

    def message(self, sender: str) -> Message:
        results = [call for call in self.transcript.results() if not call[0].startswith(_PREFIX)]
        text = render(prompts.HANDED_OVER, to=self.to, note=str(self), results=results)
        return Message(text.strip(), sent_from=sender)


def handoff_tool(agent: Any) -> Tool:
    name = agent.name

    async def hand_over(note: str = "") -> str:
        if (state := active.get()) is None or isinstance(state.answer, Handoff):
            return "The conversation has already been passed on."
        state.answer = handoff = Handoff(note)
        handoff.to, handoff.transcript = name, state.transcript
        return f"{name} has the conversation now."

    about = agent.desc or agent.goal or agent.profile
    doc = f"Passes the conversation to {name}, who answers from now on. The note says what you have found out. {about}"
    return unrecorded_tool(hand_over, tool_name(re.sub(r"\W+", "_", f"{_PREFIX}{name.lower()}")[:64]), doc.strip())


def is_handoff(tool: Tool) -> bool:
    return getattr(tool.function, "__module__", "") == __name__


def reachable(first: Any) -> dict[str, Any]:
    """The agents to whom the conversation can come, by name."""
    found = {first.name: first}
    for agent in (queue := [first]):
        for other in agent.handoffs:
            if other.name not in found:
                queue.append(found.setdefault(other.name, other))
            elif found[other.name] is not other:
                raise UsageError(f'Two agents among the handoffs are named "{other.name}". Give each its own name.')
    return found


def by_speaker(agent: Any) -> list[Message]:
    """Its memory, in which an answer that it has sent for another agent comes from that one."""
    others = reachable(agent).keys() - {agent.name}
    return [
        seal(said.model_copy(update={"sent_from": said.role}), said.id, "", "")
        if said.sent_from == agent.name and said.role in others
        else said
        for said in agent.get_memories()
    ]
