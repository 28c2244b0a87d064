"""Tools that act on the agent's own work: handing part of it to a child, and keeping its plan."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict

from rolebus.actions.loop.state import active
from rolebus.agent.handoffs import is_handoff
from rolebus.errors import UsageError
from rolebus.roles.plan import Plan, Task
from rolebus.runtime.context import here
from rolebus.tools.tool import unrecorded_tool

_OWN = ("read_artifact", "update_plan")


async def _delegate(task: str, tools: list[str] | None = None) -> str:
    parent = active.get()
    if parent is None:
        raise UsageError("delegate works only as a tool of a tool loop.")
    own = (*_OWN, parent.loop.final_answer)
    held = {name: tool for name, tool in parent.tools.items() if name not in own and not is_handoff(tool)}
    wanted = [name for name in held if name != "delegate"] if tools is None else tools
    child = parent.loop.model_copy(update={"tools": list(held.values()), "review": None, "output_type": None})
    return str(await child.run(task, allowed_tools=wanted, deps=parent.deps))


class Item(BaseModel):
    model_config = ConfigDict(defer_build=True)

    step: str
    done: bool = False


async def _update_plan(steps: list[Item]) -> str:
    turn = here().turn
    tasks = [Task(id=n, action=turn.role.rc.current_action(), instruction=item.step) for n, item in enumerate(steps, 1)]
    for task, item in zip(tasks, steps, strict=True):
        task.result = "done" if item.done else None
    turn.role.rc.plan = Plan(tasks=tasks)
    return "\n".join(f"[{'x' if item.done else ' '}] {item.step}" for item in steps) or "The plan is empty."


delegate = unrecorded_tool(
    _delegate,
    "delegate",
    "Hands a self-contained task to a helper who sees nothing else, and gives its answer. "
    "It gets those of your tools that you name, or else all of them.",
)
update_plan = unrecorded_tool(_update_plan, "update_plan", "Replaces your checklist. Give all of its steps each time.")
