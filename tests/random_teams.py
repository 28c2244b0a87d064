"""Seeded random teams that use every routing rule and react mode, and a model whose replies depend on the prompt."""

import asyncio
import hashlib
import json
import random

from rolebus import Action, AnyOf, Message, Role, UserRequirement


def short(text):
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def reply_to(messages, schema):
    """The same request always gets the same reply, and any difference in what a role remembers changes it."""
    mark = short(json.dumps(messages))
    choose = random.Random(mark).choice
    if schema is None:
        return mark
    if "action" in schema["properties"]:
        return json.dumps({"action": choose(schema["properties"]["action"]["enum"])})
    field = schema["$defs"]["Task"]["properties"]["action"]
    names = field.get("enum") or [field["const"]]
    tasks = [{"id": n, "action": choose(names), "instruction": mark, "depends_on": [1][: n - 1]} for n in (1, 2)]
    return json.dumps({"tasks": tasks})


SHARED = {"any": AnyOf("Member"), "any and all": {AnyOf("R1", "R2"), "<all>"}}


class Work(Action):
    done: int = 0
    targets: list[str] = []

    async def chain(self, text):
        return await self._aask(f"then {await self._aask(text)}")

    async def run(self, history):
        self.done += 1
        seen = f"{self.name} {self.done} {short(str([(m.id, m.sent_from, m.content) for m in history]))}"
        text = "".join(await asyncio.gather(self.chain(f"left {seen}"), self._aask(f"right {seen}")))
        target = random.Random(text).choice(self.targets)
        return Message(text, send_to=SHARED.get(target, target), instruct_content={"done": self.done})


class Member(Role):
    heard: list[str] = []

    async def _observe(self):
        self.heard += [message.id for message in self.rc.news]
        if len(self.heard) % 5 == 4:
            self.rc.memory.clear()
        if len(self.heard) % 3 == 0:
            self.publish_message(Message(f"heard {self.heard}", cause_by=self.actions[0]))
        if len(self.heard) == 1 and self.name == "R0":
            for part in "ab":
                self.publish_message(Message(part, cause_by=self.actions[0], send_to=AnyOf(Member)))
        return len(self.rc.news)


KINDS = [type(f"Work{n}", (Work,), {"__module__": __name__}) for n in range(4)]


def random_roles(seed):
    pick = random.Random(seed)
    names = [f"R{n}" for n in range(pick.randint(3, 5))]
    targets = ["<all>"] * 6 + ["<self>", "<none>", "Member", *SHARED, *SHARED, *names]
    return [
        Member(
            name=name,
            actions=[kind(targets=targets) for kind in pick.sample(KINDS, pick.randint(1, 2))],
            watch=[*pick.sample(KINDS, pick.randint(1, 2)), *([UserRequirement] if place < 3 else [])],
            sees=pick.choice([[], "all", pick.sample(KINDS, 1)]),
            wait_for=pick.choice(
                [None] if place < 2 else [None, "idle"] if place < 3 else [None, "all", "idle", names[:2]]
            ),
            each=pick.random() < 0.25,
            react_mode=["by_order", "plan_and_act", "react"][(place + seed) % 3],
            max_actions=2,
        )
        for place, name in enumerate(names)
    ]


def outcome(result, roles):
    return {
        "stop": str(result.stop_reason),
        "messages": [message.model_dump(mode="json") for message in result.messages],
        "memories": [[message.model_dump(mode="json") for message in role.get_memories()] for role in roles],
        "fields": [
            [role.heard, [a.done for a in role.actions], role.rc.plan and role.rc.plan.model_dump()] for role in roles
        ],
    }
