"""The three ways to react. Each returns the last result, which the role then publishes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rolebus.actions.naming import labelled
from rolebus.errors import ModelError, RolebusError, UsageError
from rolebus.roles.acting import keep
from rolebus.roles.context import RoleContext
from rolebus.roles.plan import Plan, Task
from rolebus.runtime.calls import NoUsableReply, warn
from rolebus.runtime.gate import describe
from rolebus.schema import ALL, NONE, Message
from rolebus.text import shorten, suggestion
from rolebus.tools import Execution

if TYPE_CHECKING:
    from rolebus.roles.role import Role


def _over(rc: RoleContext) -> bool:
    turn = rc._seat.turn
    if turn is not None and turn.stop is not None:
        raise turn.stop
    return turn is not None and turn.ending is not None


async def react(role: Role) -> Message | None:
    rc, last = role.rc, None
    for _ in range(role.max_actions or (role.max_react_loop + 1) // 2):
        chosen = await role._think()
        if not chosen and (chosen is not None or rc.todo is None):
            break
        if (said := await role._act()) is not None:
            last = keep(said, rc)
        if _over(rc):
            break
    return last


async def by_order(role: Role) -> Message | None:
    rc, last = role.rc, None
    place = 0
    # By index, since an action may give its role further actions.
    while place < len(role.actions) and not _over(rc):
        role._set_state(place)
        last = keep(await role._act(), rc) or last
        place += 1
    return last


async def plan_and_act(role: Role) -> Message | None:
    rc = role.rc
    rc.plan = rc._failing = last = None
    reported = False
    for _ in range(role.max_replans + 1):
        rc.todo = rc.task = None
        plan = await role._plan()
        rc.plan = plan if isinstance(plan, Plan) else Plan(tasks=plan)
        for task in [task for task in rc.plan.tasks if task.result is None]:
            said, error = await _do(role, task)
            if task.error is not None:
                warn(f"{role.name}'s task {task.id} ({task.action}) failed: {shorten(task.error, 300)}")
                if reported and rc._failing is task:
                    # Those who were told cannot have mended the code before the next round.
                    return last
                break
            if said is not None and _is_addressed(said) and (rc._failing or _has_failed(said)):
                # At once, since a later task's result would take its place.
                reported = True
                if id(said) not in rc._seat.sent:
                    role.publish_message(said)
            last = said or last
            if _over(rc):
                return last
        else:
            return last
    failure = f'The task "{task.instruction}" failed, and {role.max_replans} new plans did not help: {task.error}'
    raise RolebusError(failure) from error


def _has_failed(message: Message) -> bool:
    return isinstance(execution := message.instruct_content, Execution) and not execution.ok


def _is_addressed(message: Message) -> bool:
    return bool(message.send_to - {ALL, NONE})


async def _do(role: Role, task: Task) -> tuple[Message | None, Exception | None]:
    actions = labelled(role.actions)
    action = actions.get(task.action) or next((a for a in role.actions if a.address_name() == task.action), None)
    if action is None:
        raise UsageError(f'The plan uses "{task.action}", which {role.name} lacks.{suggestion(task.action, actions)}')
    role.set_todo(action)
    role.rc.task, task.error = task, None
    try:
        said = keep(await role._act(), role.rc)
    except Exception as error:
        # No other plan mends the caller's mistake, or a model that cannot be reached.
        if isinstance(error, UsageError | ModelError) and not isinstance(error, NoUsableReply):
            raise
        task.error = describe(error)
        return None, error
    if said is not None and _has_failed(said) and not _is_addressed(said):
        role.rc._failing, task.error = task, said.content
    else:
        task.result = said.content if said else ""
        if said is not None and isinstance(execution := said.instruct_content, Execution) and execution.ok:
            role.rc._failing = None
    return said, None
