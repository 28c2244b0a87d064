"""`Role`: observes, thinks and acts."""

import functools
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, SkipValidation, model_validator

from rolebus.actions.action import Action, Component
from rolebus.actions.naming import labelled, with_parts
from rolebus.errors import ModelError, RolebusError, UsageError, describe
from rolebus.events import Ending
from rolebus.fields import Converted, given
from rolebus.roles import prompts
from rolebus.roles.alone import run_alone
from rolebus.roles.arguments import arguments
from rolebus.roles.context import RoleContext
from rolebus.roles.copying import copies
from rolebus.roles.deciding import choose_action, draft_plan
from rolebus.roles.plan import Plan, Task
from rolebus.roles.runner import RoleRunner
from rolebus.roles.settings import NORMAL_FORMS, Actions, Names, RoleReactMode
from rolebus.runtime.context import Turn, current_scope, warn
from rolebus.runtime.gate import NoUsableReply
from rolebus.schema import ALL, NONE, USER_REQUIREMENT, Message, as_message
from rolebus.snapshot import snapshot
from rolebus.templates import render
from rolebus.text import shorten, suggestion
from rolebus.tools.sandbox import Execution
from rolebus.tools.tool import Tool, nested_tool

__all__ = ["Role", "RoleReactMode"]


class Role(Component):
    """A member of a team. Configure it with fields, or override `_observe`, `_think`, `_plan`, `_act` or `_react`.

    Args:
        name: Unique in a team. The default is the name of the class, or a plain role's profile.
        profile: What it is, such as "Engineer". The model is told this, and its `desc`, `goal` and `constraints`.
        is_human: Whether a person answers in place of any model.
        actions: Action classes or instances.
        watch: The actions whose broadcasts wake it.
        sees: Further actions whose broadcasts it remembers without waking, or "all".
        wait_for: What must hold before it reacts: "all" watched actions have come, those roles are "idle", or
            each of a list of roles has spoken.
        each: Whether it reacts once to each message, and not once to all of its news.
        sends: The roles that its code sends to by name, for `rolebus check`.
        react_mode: "react", "by_order" or "plan_and_act".
        max_react_loop: In "react", the most thinks and acts together. `max_actions` counts only the acts.
        max_replans: In "plan_and_act", the most new plans after a failed task.
        llm: An `LLM` or a model's name. The default is the team's.
    """

    name: str = ""
    profile: str = ""
    goal: str = ""
    constraints: str = ""
    desc: str = ""
    is_human: bool = False
    actions: Converted[list[Action], Actions] = given(())
    watch: Converted[frozenset[str], Names] = given(frozenset({USER_REQUIREMENT}))
    sees: Converted[frozenset[str] | Literal["all"], Names] = given(frozenset())
    wait_for: Converted[frozenset[str] | Literal["all", "idle"] | None, Names | None] = given(None)
    sends: Converted[frozenset[str], Names] = Field(default=given(frozenset()), exclude=True)
    each: bool = False
    react_mode: SkipValidation[str] = RoleReactMode.REACT
    max_react_loop: int = 1
    max_actions: int | None = None
    max_replans: int = 2

    persona_prompt: ClassVar[str] = prompts.PERSONA
    think_prompt: ClassVar[str] = prompts.THINK
    plan_prompt: ClassVar[str] = prompts.PLAN
    runner_class: ClassVar[type[RoleRunner]] = RoleRunner

    # Observe, think, act.

    async def observe_and_react(self) -> None:
        """One turn. The news is in `rc.news`, and in memory."""
        count, rc = await self._observe(), self.rc
        if count or (count is None and rc.news):
            said = await self._react()
            if said is not None and id(said) not in rc.published:
                self.publish_message(said)

    async def _observe(self) -> int:
        """How much news there is to react to. An override may narrow `rc.news`."""
        return len(self.rc.news)

    async def _think(self) -> bool:
        """Sets `rc.todo` to the next action, or returns False to stop. Among several actions, the model chooses."""
        rc, actions = self.rc, self.actions
        if len(actions) > 1:
            about = self.llm, self.system_messages(), rc.history, self.name, actions
            self.set_todo(await choose_action(*about, self.think_prompt, [cause for _, cause in rc.results]))
            return rc.todo is not None
        rc.state, rc.todo = (0, actions[0]) if actions else (-1, None)
        return bool(actions) or type(self)._act is not Role._act

    async def _act(self) -> Message | None:
        """Runs `rc.todo` on what its signature asks for, and returns its result as a message."""
        rc = self.rc
        if rc.todo is None:
            raise UsageError(f"{self.name} has no action to take. Set rc.todo in _think, or return False from it.")
        args, kwargs = arguments(rc.todo, rc)
        return rc.add_result(await rc.todo.run(*args, **kwargs))

    async def _plan(self) -> Plan:
        """Drafts a plan. After a task has failed, `rc.plan` is the plan so far, and its finished tasks are kept."""
        if not self.actions:
            raise UsageError(f"{self.name} cannot plan without actions.")
        tasks = self.rc.plan.tasks if self.rc.plan else []
        failed = next((task for task in tasks if task.error is not None), None)
        about = self.llm, self.system_messages(), self.rc.history, self.name, self.actions
        return await draft_plan(*about, self.plan_prompt, [task for task in tasks if task.result is not None], failed)

    # The three modes. Each returns the last result that is not None.

    async def _react(self) -> Message | None:
        """One reaction to the news, in the role's `react_mode`. What it returns is published."""
        if (mode := self.react_mode) != "react":
            return await (self._act_by_order() if mode == "by_order" else self._plan_and_act())
        rc, last = self.rc, None
        for _ in range(self.max_actions or (self.max_react_loop + 1) // 2):
            # An override may return nothing, and only set `rc.todo`.
            chosen: bool | None = await self._think()
            if not chosen and (chosen is not None or rc.todo is None):
                break
            last = rc.add_result(await self._act()) or last
            if rc.is_done():
                break
        return last

    async def _act_by_order(self) -> Message | None:
        rc, last, place = self.rc, None, 0
        # By index, since an action may give its role further actions.
        while place < len(self.actions) and not rc.is_done():
            self._set_state(place)
            said = rc.add_result(await self._act())
            last, place = said or last, place + 1
            # Only the last result is published at the end, so a watch on an earlier action would never fire.
            if said is not None and place < len(self.actions) and self._is_awaited(said):
                self.publish_message(said)
        return last

    def _is_awaited(self, said: Message) -> bool:
        rc, cause = self.rc, said.cause_by or self.rc.current_action()
        if rc.env is None or id(said) in rc.published:
            return False
        repeats = any(action.address_name() == cause for action in self.actions[rc.state + 1 :])
        return not repeats and bool(rc.env.message_router.is_watched(cause, self.name))

    async def _plan_and_act(self) -> Message | None:
        rc, last, reported = self.rc, None, False
        rc.plan = None
        for _ in range(self.max_replans + 1):
            rc.todo = rc.task = None
            plan = await self._plan()
            rc.plan = plan if isinstance(plan, Plan) else Plan(tasks=plan)
            for task in [task for task in rc.plan.tasks if task.result is None]:
                said, error = await self._do_task(task)
                if task.error is not None:
                    warn(f"{self.name}'s task {task.id} ({task.action}) failed: {shorten(task.error, 300)}")
                    if reported and rc.failed_code is task:
                        # Those who were told cannot have mended the code before the next round.
                        return last
                    break
                if said is not None and _is_addressed(said) and (rc.failed_code or _code_passed(said) is False):
                    # A report of failed code goes out at once, since a later task's result would take its place.
                    reported = True
                    self.publish_message(None if id(said) in rc.published else said)
                last = said or last
                if rc.is_done():
                    return last
            else:
                return last
        failure = f'The task "{task.instruction}" failed, and {self.max_replans} new plans did not help: {task.error}'
        raise RolebusError(failure) from error

    async def _do_task(self, task: Task) -> tuple[Message | None, Exception | None]:
        """Sets the task's `result` or its `error`."""
        rc, actions = self.rc, labelled(self.actions)
        action = actions.get(task.action) or next((a for a in self.actions if a.address_name() == task.action), None)
        if action is None:
            hint = suggestion(task.action, actions)
            raise UsageError(f'The plan uses "{task.action}", which {self.name} lacks.{hint}')
        self.set_todo(action)
        rc.task, task.error = task, None
        try:
            said = rc.add_result(await self._act())
        except Exception as error:
            # No other plan mends the caller's mistake, or a model that cannot be reached.
            if isinstance(error, UsageError | ModelError) and not isinstance(error, NoUsableReply):
                raise
            task.error = describe(error)
            return None, error
        passed = said and _code_passed(said)
        if said is not None and passed is False and not _is_addressed(said):
            rc.failed_code, task.error = task, said.content
        else:
            task.result, rc.failed_code = said.content if said else "", None if passed else rc.failed_code
        return said, None

    # What a role's own code, and its user, can call.

    async def run(self, with_message: Message | str | list[Message | str] | None = None) -> Message | None:
        """Has the role react to `with_message` on its own, whatever it watches. Returns the last thing that it said."""
        news = with_message if isinstance(with_message, list) else [] if with_message is None else [with_message]
        return await run_alone(self.rc.runner, [as_message(m).model_copy(update={"send_to": self.name}) for m in news])

    def publish_message(self, message: Message | str | None) -> None:
        """Sends the `message`, which others see in the next round."""
        if message is None:
            return
        scope, draft = current_scope(), message if type(message) is Message else as_message(message)
        if scope is not None and scope.turn is self.rc.turn:
            turn, env = self._open_turn("publish_message"), self.rc.env
            if env is not None and env.message_router.is_intercepted and not self.rc.runner.alone:
                env.publish_message(draft)
            else:
                self.rc.publish(turn, draft)
        elif self.rc.env is not None:
            self.rc.env.publish_message(draft.model_copy(update={"sent_from": draft.sent_from or self.name}))
        else:
            raise UsageError(f"{self.name} has nowhere to publish: it is in no turn and no environment.")

    def put_message(self, message: Message | str | None) -> None:
        """Gives this role the `message`, whatever it watches."""
        if message is None:
            return
        scope, direct = current_scope(), as_message(message).model_copy(update={"send_to": self.name})
        if scope is not None and scope.turn is self.rc.turn:
            self.publish_message(direct)
        elif self.rc.env is not None:
            self.rc.env.publish_message(direct)
        elif scope is not None and (env := scope.turn.role.rc.env) and env.roles.get(self.name) is self:
            # The role at work has just added it.
            env.publish_message(direct)
        else:
            self.rc.runner.inbox.append(direct)

    def finish(self, output: Any = None) -> None:
        """Ends the run as `completed` after this round, with this `output`. The role takes no further action."""
        turn = self._open_turn("finish")
        turn.ending = turn.ending or Ending(snapshot(output))

    def fail(self, reason: str, output: Any = None) -> None:
        """Like `finish`, but the run ends as `failed`, with `reason` as its error."""
        self._open_turn("fail").ending = Ending(snapshot(output), str(reason))

    def _open_turn(self, caller: str) -> Turn:
        if (turn := self.rc.turn) is None or turn.closed:
            raise UsageError(f"{self.name}.{caller}() works only during one of its turns.")
        return turn

    def get_memories(self, k: int = 0) -> list[Message]:
        """The newest `k` messages in memory, or with 0 all of them."""
        return self.rc.memory.get(k)

    @property
    def is_idle(self) -> bool:
        """Whether the role is neither in a turn nor has news."""
        rc = self.rc
        return rc.turn is None and not rc.runner.inbox and (rc.env is None or self.name not in rc.env.roles_with_news())

    def set_actions(self, actions: Actions) -> None:
        """Replaces the role's `actions`."""
        self.actions = actions

    _init_actions = set_actions

    def set_todo(self, action: Action | None) -> None:
        """Makes `action` the one that `_act` runs next."""
        self.rc.state, self.rc.todo = self.actions.index(action) if action in self.actions else -1, action

    def _set_state(self, state: int) -> None:
        """Makes the action at the index `state` the one that `_act` runs next; -1 means none."""
        self.rc.state, self.rc.todo = state, self.actions[state] if state >= 0 else None

    def _watch(self, actions: Names, wait_for: Names | None = None, each: bool | None = None) -> None:
        """Sets `watch` to these `actions`, and `wait_for` and `each` if they are given."""
        self.watch = actions
        self.wait_for = self.wait_for if wait_for is None else wait_for
        self.each = self.each if each is None else each

    def _set_react_mode(self, react_mode: str, max_react_loop: int = 1, *, max_actions: int | None = None) -> None:
        """Sets the fields of these names."""
        self.react_mode, self.max_react_loop, self.max_actions = react_mode, max_react_loop, max_actions

    @property
    def _setting(self) -> str:
        """The name with the profile, as MetaGPT's scripts log it."""
        return f"{self.name}({self.profile})"

    # What the rest of rolebus needs of a role.

    @functools.cached_property
    def rc(self) -> RoleContext:
        """The role's context: its news, memory, plan and environment."""
        rc = RoleContext(self)
        rc.runner = self.runner_class(rc)
        return rc

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        for name, instead in {"react": "_react", "_get_prefix": "persona_prompt"}.items():
            if name in vars(cls) and cls.observe_and_react is Role.observe_and_react:
                raise UsageError(
                    f"rolebus would never call {cls.__name__}.{name}. Override {instead}, or rename the method. "
                    "For a MetaGPT script, import Role from rolebus.metagpt.roles."
                )

    @model_validator(mode="after")
    def _normalise(self) -> Self:
        fields = self.__dict__
        for name, normal in NORMAL_FORMS.items():
            fields[name] = normal(fields[name])
        fields["name"] = self.name or (type(self) is Role and self.profile) or type(self).__name__
        if "rc" in fields:
            self.rc.runner.name = self.name
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        rc = self.__dict__.get("rc")
        if name == "name" and rc is not None and value != self.name:
            if rc.env is not None or rc.turn is not None:
                raise UsageError(f"{self.name} is part of a team, which knows it by that name.")
            rc.runner.name = value
        super().__setattr__(name, NORMAL_FORMS[name](value) if name in NORMAL_FORMS else value)
        if rc is not None and name in (*NORMAL_FORMS, "each"):
            rc.runner.reindex()
            rc.runner.described = rc.runner.described if rc.turn else None

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin.__dict__.pop("rc", None)
        return twin

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return Component.__deepcopy__(self.__copy__(), memo)

    @classmethod
    @functools.lru_cache(maxsize=4096)
    def own_field_names(cls) -> tuple[str, ...]:
        """The saved fields that a subclass has added."""
        fields = cls.__pydantic_fields__.items()
        return tuple(name for name, field in fields if not field.exclude and name not in Role.__pydantic_fields__)

    @classmethod
    def class_names(cls) -> list[str]:
        """The classes by which a message can address the role. The last is `Role`."""
        return [kind.__name__ for kind in cls.__mro__ if issubclass(kind, Role)]

    def speaks_for(self) -> list[str]:
        """The names under which its conversation's tools are called."""
        return [self.name]

    def address_name(self) -> str:
        return self.name

    def inner_objects(self, top: object) -> dict[str, Any]:
        # A team's own role has its memory restored from the messages.
        return {"rc": self.rc, **with_parts(self.actions), **({} if top is self else {"rc.memory": self.rc.memory})}

    def is_saved_with(self, top: object) -> bool:
        env = top.rc.env if isinstance(top, Role) else top
        return env is None or self.rc.env is not env

    def render_persona(self, setting: str) -> str:
        about = {name: self.__dict__[name] for name in ("name", "profile", "goal", "constraints", "desc")}
        return render(self.persona_prompt, setting=setting, **about)

    def as_tool(self) -> Tool:
        async def ask(task: str) -> Message | None:
            # A copy for each call, so that calls can overlap and none depends on an earlier one.
            twin: Role = copies([self])[0]
            return await twin.run(task)

        about = self.desc or self.goal or self.profile
        return nested_tool(ask, self.name, f"Gives {self.name} a task, and returns the answer. {about}")


def _code_passed(message: Message) -> bool | None:
    """None unless the message is the result of running code."""
    return execution.ok if isinstance(execution := message.instruct_content, Execution) else None


def _is_addressed(message: Message) -> bool:
    return bool(message.send_to - {ALL, NONE})
