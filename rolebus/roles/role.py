"""`Role`: observes, thinks and acts."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from rolebus.actions.action import Action, Part
from rolebus.errors import UsageError
from rolebus.events import Ending
from rolebus.roles import modes, prompts
from rolebus.roles.acting import arguments, keep
from rolebus.roles.alone import run_alone
from rolebus.roles.context import RoleContext
from rolebus.roles.deciding import choose_action, draft_plan
from rolebus.roles.plan import Plan
from rolebus.runtime.turn import Turn, current
from rolebus.schema import ALL, USER_REQUIREMENT, Message, address, addresses, as_message
from rolebus.snapshot import snapshot
from rolebus.templates import render
from rolebus.tools.tool import Tool, nested_tool

__all__ = ["Role", "RoleReactMode"]


class RoleReactMode(StrEnum):
    REACT = "react"
    BY_ORDER = "by_order"
    PLAN_AND_ACT = "plan_and_act"


_MODES = {"react": modes.react, "by_order": modes.by_order, "plan_and_act": modes.plan_and_act}


def _actions(given: Any) -> list[Action]:
    listed = given if isinstance(given, list | tuple) else [given]
    made = [each() if isinstance(each, type) and issubclass(each, Action) else each for each in listed]
    for action in made:
        if not isinstance(action, Action):
            raise UsageError(f"A role's actions are Action classes or instances; got {action!r}.")
    return made


def _mode(given: Any) -> RoleReactMode:
    if str(given).lower() not in _MODES:
        raise UsageError(f'There is no react mode "{given}". The modes are {", ".join(_MODES)}.')
    return RoleReactMode(str(given).lower())


@functools.lru_cache(maxsize=1024)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """One object for equal sets, since a large team repeats a few of them."""
    return names


def _names(given: Any) -> frozenset[str]:
    return _shared(frozenset(addresses(given)))


def _causes(given: Any) -> frozenset[str]:
    for each in given if isinstance(given, list | tuple | set | frozenset) else [given]:
        by_name = isinstance(each, Role) and [action.address_name() for action in each.actions] == [each.name]
        if not by_name and (isinstance(each, Role) or (isinstance(each, type) and issubclass(each, Role))):
            raise UsageError(f"A role watches and sees actions, not roles. Name an action of {address(each)}.")
    return _names(given)


def _count(name: str, minimum: int, given: Any) -> Any:
    if given is not None and (not isinstance(given, int) or given < minimum):
        raise UsageError(f"{name} must be a whole number of at least {minimum}; got {given!r}.")
    return given


# How each field that takes several forms is brought into the one that is stored.
_NORMAL_FORMS: dict[str, Any] = {
    "actions": _actions,
    "watch": _causes,
    "sees": lambda given: "all" if given in ("all", ALL) else _causes(given),
    "wait_for": lambda given: given if given in (None, "all", "idle") else _names(given) or None,
    "sends": _names,
    "react_mode": _mode,
    "max_react_loop": functools.partial(_count, "max_react_loop", 1),
    "max_actions": functools.partial(_count, "max_actions", 1),
    "max_replans": functools.partial(_count, "max_replans", 0),
}


class Role(Part):
    """A member of a team. Configure it with fields, or subclass it and override `_observe`, `_think`, `_plan`,
    `_act` or `_react`."""

    name: str = ""
    profile: str = ""
    goal: str = ""
    constraints: str = ""
    desc: str = ""
    is_human: bool = False
    actions: Any = ()
    watch: Any = frozenset({USER_REQUIREMENT})
    sees: Any = frozenset()
    wait_for: Any = None
    # Only `rolebus check` reads it, so it is no part of a run's record.
    sends: Any = Field(frozenset(), exclude=True)
    each: bool = False
    react_mode: Any = RoleReactMode.REACT
    max_react_loop: int = 1
    max_actions: int | None = None
    max_replans: int = 2

    persona_prompt: ClassVar[str] = prompts.PERSONA
    think_prompt: ClassVar[str] = prompts.THINK
    plan_prompt: ClassVar[str] = prompts.PLAN

    @model_validator(mode="after")
    def _normalise(self) -> Self:
        fields = self.__dict__
        for name, normal in _NORMAL_FORMS.items():
            fields[name] = normal(fields[name])
        fields["name"] = self.name or (type(self) is Role and self.profile) or type(self).__name__
        if "rc" in fields:
            self.rc._seat.name = self.name
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        rc = self.__dict__.get("rc")
        if name == "name" and rc is not None and value != self.name:
            if rc.env is not None or rc._seat.turn is not None:
                raise UsageError(f"{self.name} is part of a team, which knows it by that name.")
            rc._seat.name = value
        super().__setattr__(name, _NORMAL_FORMS[name](value) if name in _NORMAL_FORMS else value)
        if name in ("watch", "sees", "wait_for") and rc is not None:
            rc._seat.rewire()
        if rc is not None and rc._seat.turn is None and name in (*_NORMAL_FORMS, "each"):
            rc._seat.described = None

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin.__dict__.pop("rc", None)
        return twin

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return Part.__deepcopy__(self.__copy__(), memo)

    @functools.cached_property
    def rc(self) -> RoleContext:
        return RoleContext(self)

    def address_name(self) -> str:
        return self.name

    @property
    def _setting(self) -> str:
        return f"{self.name}({self.profile})"

    def render_persona(self, setting: str) -> str:
        about = {name: self.__dict__[name] for name in ("name", "profile", "goal", "constraints", "desc")}
        return render(self.persona_prompt, setting=setting, **about)

    def awaited_roles(self) -> list[str]:
        return []

    def as_tool(self) -> Tool:
        async def ask(task: str) -> Message | None:
            # A copy for each call, so that calls can overlap and none depends on an earlier one.
            return await self.model_copy(update=self.rc._seat.state()).run(task)

        about = self.desc or self.goal or self.profile
        return nested_tool(ask, self.name, f"Gives {self.name} a task, and returns the answer. {about}")

    def set_actions(self, actions: Iterable[Action | type[Action]]) -> None:
        self.actions = actions

    _init_actions = set_actions

    def _watch(self, actions: Any, wait_for: Any = None, each: bool | None = None) -> None:
        """Wake for broadcasts that these actions cause. `wait_for` is "all", "idle", or the roles to hear from."""
        self.watch = actions
        self.wait_for = self.wait_for if wait_for is None else wait_for
        self.each = self.each if each is None else each

    def _set_react_mode(self, react_mode: str, max_react_loop: int = 1, *, max_actions: int | None = None) -> None:
        self.react_mode, self.max_react_loop, self.max_actions = react_mode, max_react_loop, max_actions

    def _set_state(self, state: int) -> None:
        """Makes the action at this index `rc.todo`; -1 means none."""
        self.rc.state, self.rc.todo = state, self.actions[state] if state >= 0 else None

    def set_todo(self, action: Action | None) -> None:
        self.rc.state, self.rc.todo = self.actions.index(action) if action in self.actions else -1, action

    def get_memories(self, k: int = 0) -> list[Message]:
        """The newest `k` messages in memory, or with 0 all of them."""
        return self.rc.memory.get(k)

    @property
    def is_idle(self) -> bool:
        """Whether the role is neither in a turn nor has news."""
        seat, env = self.rc._seat, self.rc.env
        return seat.turn is None and not seat.waiting and (env is None or self.name not in env._host.pending())

    def publish_message(self, message: Message | str | None) -> None:
        """Sends a message, which others see in the next round."""
        if message is None:
            return
        scope, seat = current.get(), self.rc._seat
        if scope is not None and scope.turn is seat.turn:
            seat.publish(self._turn("publish_message"), as_message(message))
        elif self.rc.env is not None:
            draft = as_message(message)
            self.rc.env.publish_message(draft.model_copy(update={"sent_from": draft.sent_from or self.name}))
        else:
            raise UsageError(f"{self.name} has nowhere to publish: it is in no turn and no environment.")

    def put_message(self, message: Message | str | None) -> None:
        """Gives this role a message, whatever it watches."""
        if message is None:
            return
        direct = as_message(message).model_copy(update={"send_to": self.name})
        scope, seat, env = current.get(), self.rc._seat, self.rc.env
        if scope is not None and scope.turn is seat.turn:
            self.publish_message(direct)
        elif env is not None and env._host.running:
            env.publish_message(direct)
        else:
            seat.waiting.append(direct)
            if env is not None:
                env._host.expect(seat)

    def _turn(self, caller: str) -> Turn:
        turn = self.rc._seat.turn
        if turn is None or turn.closed:
            raise UsageError(f"{self.name}.{caller}() works only during one of its turns.")
        return turn

    def finish(self, output: Any = None) -> None:
        """Ends the run as `completed` after this round. The role takes no further action after the current one."""
        turn = self._turn("finish")
        turn.ending = turn.ending or Ending(snapshot(output))

    def fail(self, reason: str, output: Any = None) -> None:
        """Like `finish`, but the run ends as `failed`, with `reason` as its error."""
        self._turn("fail").ending = Ending(snapshot(output), str(reason))

    async def run(self, with_message: Message | str | list[Message | str] | None = None) -> Message | None:
        """Reacts to a message on its own, and returns the last thing that it said."""
        given = with_message if isinstance(with_message, list) else [] if with_message is None else [with_message]
        return await run_alone(self.rc._seat, [as_message(m).model_copy(update={"send_to": self.name}) for m in given])

    async def _observe(self) -> int:
        """How much news there is to react to. `rc.news` is set and in memory by now; an override may narrow it."""
        return len(self.rc.news)

    async def _think(self) -> bool:
        """Sets `rc.todo`, or returns False to stop."""
        rc, actions = self.rc, self.actions
        if len(actions) > 1:
            about = self.llm, self.system_messages(), rc.history, self.name, actions
            self.set_todo(await choose_action(*about, self.think_prompt, [cause for _, cause in rc._seat.results]))
            return rc.todo is not None
        rc.state, rc.todo = (0, actions[0]) if actions else (-1, None)
        return bool(actions) or type(self)._act is not Role._act

    async def _plan(self) -> Plan:
        """Drafts a plan. After a task has failed, `rc.plan` is the plan so far, and its finished tasks are kept."""
        if not self.actions:
            raise UsageError(f"{self.name} cannot plan without actions.")
        tasks = self.rc.plan.tasks if self.rc.plan else []
        failed = next((task for task in tasks if task.error is not None), None)
        about = self.llm, self.system_messages(), self.rc.history, self.name, self.actions
        return await draft_plan(*about, self.plan_prompt, [task for task in tasks if task.result is not None], failed)

    async def _act(self) -> Message | None:
        """Runs `rc.todo` on what its signature asks for."""
        rc = self.rc
        if rc.todo is None:
            raise UsageError(f"{self.name} has no action to take. Set rc.todo in _think, or return False from it.")
        args, kwargs = arguments(rc.todo, rc)
        return keep(await rc.todo.run(*args, **kwargs), rc)

    async def _react(self) -> Message | None:
        """One reaction to the news. What it returns is published."""
        return await _MODES[self.react_mode](self)
