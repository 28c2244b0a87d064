"""`ActionNode`, `Action` and `Role`, with MetaGPT's defaults and its methods to override."""

from functools import partialmethod
from typing import Any, Self

from pydantic import BaseModel, Field, create_model, model_validator

import rolebus
from rolebus.metagpt._models import LLM, Config, Context, config
from rolebus.metagpt._values import ActionOutput, Message

RoleReactMode, UserRequirement = rolebus.RoleReactMode, rolebus.UserRequirement


def refuse(_: object, *args: object, instead: str, **kwargs: object) -> None:
    raise rolebus.UsageError(f"rolebus does not have this method of MetaGPT's. {instead}")


class ActionNode:
    review = revise = partialmethod(refuse, instead="Have a second role watch the action, and review its result.")

    def __init__(self, key: str, expected_type: Any, instruction: str, example: Any, *, schema: str = "") -> None:
        self.key, self.expected_type, self.instruction, self.example = key, expected_type, instruction, example
        self.content, self.schema, self.children = "", schema, dict[str, ActionNode]()
        self.instruct_content: Any = None
        self.add_children([])

    @classmethod
    def from_children(cls, key: str, nodes: Any) -> Self:
        return cls(key, str, "", "").add_children(nodes)

    @classmethod
    def from_pydantic(cls, model: type[BaseModel]) -> Self:
        nodes = [cls(name, each.annotation, each.description or "", "") for name, each in model.model_fields.items()]
        (node := cls.from_children(model.__name__, nodes)).form = model
        return node

    def add_children(self, nodes: Any) -> Self:
        self.children |= {node.key: node for node in nodes}
        fields: Any = {n.key: n.form if n.children else n.expected_type for n in self.children.values() or [self]}
        # Made at once, so that a resumed run finds the class of its payloads.
        self.form: type[BaseModel] = create_model(f"{self.key}_AN", **fields)
        return self

    def set_recursive(self, name: str, value: Any) -> None:
        for node in (self, *self.children.values()):
            setattr(node, name, value)

    set_llm, set_context = partialmethod(set_recursive, "llm"), partialmethod(set_recursive, "context")

    def __str__(self) -> str:
        example = f" For example: {self.example!r}" if self.example else ""
        return "\n".join([f"{self.key}: {self.instruction}{example}", *map(str, self.children.values())])

    async def simple_fill(self: Any, schema: str = "json", mode: str = "auto") -> Any:
        return await ActionNode.fill(self, self.context, self.llm, schema)

    async def fill(self, context: Any, llm: Any, schema: str = "json", mode: str = "auto", strgy: str = "") -> Self:
        if (self.schema or schema) == "raw":
            self.content = await llm.aask(f"{context}\n\n{self.instruction}")
        else:
            self.instruct_content = await llm.aask(f"{context}\n\nFill in these fields.\n{self}", output=self.form)
            self.content = self.instruct_content.model_dump_json(indent=2)
        return self


class Configured(BaseModel):
    config: Any = Field(default=None, exclude=True, repr=False, frozen=True)
    context: Any = Field(default_factory=Context, exclude=True, repr=False, frozen=True)

    @model_validator(mode="after")
    def _follow_config(self) -> Self:
        fields, given = vars(self), getattr(self.context, "config", config) if self.config is None else self.config
        fields["config"] = Config(**given) if isinstance(given, dict) and "llm" in given else given
        if fields["llm"] is rolebus.Action().llm:
            fields["llm"] = LLM(self.config.llm if isinstance(self.config, Config) else None)
        return self

    async def _observe(self: Any, ignore_memory: bool = False) -> int:
        """Scripts hand a lone role its own answer, until it has nothing more to say."""
        return sum(bool(self.rc.env) or message.sent_from != self.name for message in self.rc.news)


class Action(Configured, rolebus.Action):
    node: Any = Field(default=None, exclude=True)

    async def _aask(self, prompt: Any, system_msgs: Any = None, *, output: Any = None) -> Any:
        ask = self.llm.aask if isinstance(self.llm, LLM) else super()._aask
        return await ask(prompt, system_msgs, output=output)

    def address_name(self) -> str:
        return self.name if type(self) is Action else type(self).__name__


class Role(Configured, rolebus.Role):
    sees: Any = "all"
    set_addresses = partialmethod(refuse, instead="Address a role by its name or class, or a group by a channel.")

    @property
    def states(self) -> list[str]:
        return [f"{number}. {action}" for number, action in enumerate(self.actions)]

    def _get_prefix(self) -> str:
        return self.desc or super().render_persona(self.rc.env.desc if self.rc.env else "")

    def render_persona(self, setting: str) -> str:
        return getattr(self.llm, "system_prompt", "") or self._get_prefix()

    async def _think(self) -> bool:
        if self.react_mode != "by_order":
            return await super()._think()
        self._set_state(self.rc.state + 1 if self.rc.state + 1 < len(self.actions) else -1)
        return self.rc.todo is not None

    async def _act(self) -> Any:
        if self.rc.task or not isinstance(action := self.rc.todo, Action):
            return await super()._act()
        has_node = action.node and type(action).run is Action.run
        said = await (action.node.fill(self.rc.history, action.llm) if has_node else action.run(self.rc.history))
        if isinstance(said, str | ActionOutput | ActionNode | None):
            text, data = str(getattr(said, "content", said) or ""), getattr(said, "instruct_content", None)
            said = Message(content=text, instruct_content=data, role=self.profile, cause_by=action.address_name())
        return self.rc.add_result(said)

    async def _react(self) -> Any:
        said, taken = None, 0
        while taken < (len(self.actions) if self.react_mode == "by_order" else self.max_actions or self.max_react_loop):
            if self.rc.is_done() or not (self.rc.todo if (chosen := await self._think()) is None else chosen):
                break
            said, taken = await self._act(), taken + 1
        return said

    async def react(self) -> Any:
        if hasattr(self, "_act_on_task"):
            refuse(self, instead="For _act_on_task, override _act, which finds its task in rc.task.")
        return await (super()._react() if self.react_mode == "plan_and_act" else self._react())

    async def observe_and_react(self) -> None:
        for llm in (part.llm for part in (self, *self.actions) if isinstance(part.llm, LLM)):
            llm.connect()
        self.publish_message(await self.react() if await self._observe() else None)
