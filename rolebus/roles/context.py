"""`role.rc`: what a role has in hand, and how the results of its actions become messages."""

from typing import Any, NoReturn

from pydantic import BaseModel

from rolebus.actions.action import Action
from rolebus.errors import UsageError
from rolebus.roles.memory import Memory
from rolebus.roles.plan import Plan, Task
from rolebus.runtime.context import Turn, current_scope
from rolebus.schema import ALL, Message, address, as_text, build, seal


def _of_role(name: str) -> Any:
    return property(lambda rc: getattr(rc.role, name), lambda rc, value: setattr(rc.role, name, value))


class RoleContext:
    """A role's `rc`.

    Attributes:
        news: The messages that the role is reacting to.
        todo: The action under way. `state` is its index, or -1.
        memory: All that the role remembers.
        plan: In `plan_and_act`, the latest plan. `task` is its task under way.
        env: The environment that the role has joined, or None.
        watch: The role's own field, as are `react_mode` and `max_react_loop`.
    """

    # Only `plan`, and what users add, is in `__dict__`. That is saved like the role's own attributes.
    __slots__ = (
        *("__dict__", "env", "failed_code", "memory", "news", "published", "results", "role", "runner"),
        *("state", "task", "todo", "turn"),
    )

    def __init__(self, role: Any) -> None:
        self.role = role
        self.runner: Any = None
        self.env: Any = None
        self.memory = Memory(self._seal_note)
        self.plan: Plan | None = None
        self.news: list[Message] = []
        self.end_turn()

    def end_turn(self) -> None:
        self.turn: Turn | None = None
        self.todo: Action | None = None
        self.state = -1
        self.task: Task | None = None
        # In this turn's plans: the task whose code failed, until some code passes.
        self.failed_code: Task | None = None
        # The results of this turn's actions, with their causes; and the messages that it has published, by id().
        self.results: list[tuple[Message, str]] = []
        self.published: dict[int, Message] = {}

    @property
    def history(self) -> list[Message]:
        """All of the memory, oldest first."""
        return self.memory.get()

    @property
    def important_memory(self) -> list[Message]:
        """The remembered messages whose cause the role watches."""
        return self.memory.get_by_actions(self.watch)

    watch, react_mode, max_react_loop = map(_of_role, ("watch", "react_mode", "max_react_loop"))

    @property
    def msg_buffer(self) -> NoReturn:
        raise AttributeError("A role has no msg_buffer. Read its news in rc.news, and give it one with put_message.")

    def current_action(self) -> str:
        """The outermost action that is running, else `todo`, else the last that gave a result."""
        scope = current_scope()
        if scope is not None and scope.action is not None and scope.turn is self.turn:
            return address(list(scope.actions())[-1])
        return self.todo.address_name() if self.todo is not None else self.results[-1][1] if self.results else ""

    def is_done(self) -> bool:
        """Whether the role has called `finish` or `fail`. Raises a stop that its code has swallowed."""
        if self.turn is not None and self.turn.stop is not None:
            raise self.turn.stop
        return self.turn is not None and self.turn.ending is not None

    def add_result(self, result: object) -> Message | None:
        """The message for an action's result. It enters memory once, however often it is added."""
        if result is None:
            return None
        if self.results and self.results[-1][0] is result:
            return self.results[-1][0]
        cause = self.current_action()
        said = result if isinstance(result, Message) else self._draft(result, cause)
        self.results.append((said, cause))
        if not said.id and id(said) not in self.published:
            self.memory.add(said)
        return said

    def _draft(self, result: object, cause: str) -> Message:
        is_text = type(result) is str
        is_data = is_text or isinstance(result, str | BaseModel | dict | list | tuple | int | float)
        if not is_data and type(result).__module__ != "numpy":
            raise UsageError(
                f"{cause} returned a {type(result).__name__}. "
                "An action returns text, a pydantic model, a dict, a Message or None."
            )
        name = self.role.name
        values = {
            "content": result if is_text else as_text(result),
            "role": self.role.profile or name,
            "cause_by": cause,
            "sent_from": name,
            "send_to": self._channels_of_news() or {ALL},
            "instruct_content": result if not is_text and isinstance(result, BaseModel | dict) else None,
            "id": "",
        }
        draft: Message = build(Message, values)
        return draft

    def _channels_of_news(self) -> set[str]:
        """An answer stays on the channel that it was asked on."""
        channels = self.env.message_router.channels if self.env else None
        found = (channels.keys() & message.send_to for message in reversed(self.news)) if channels else ()
        return next(filter(None, found), set())

    def publish(self, turn: Turn, draft: Message) -> None:
        """Sends a message from the role's turn, and remembers it."""
        cause = draft.cause_by or next((cause for said, cause in self.results[::-1] if said is draft), "")
        self.memory.put(draft, turn.send(draft, cause or self.current_action() or turn.name))
        self.published[id(draft)] = draft

    def _seal_note(self, draft: Message, id: str) -> Message:
        """The form of a message that enters memory without being published."""
        if self.turn is None:
            return seal(draft, id, "", "")
        return seal(draft, id, self.turn.name, draft.cause_by or self.current_action() or self.turn.name)
