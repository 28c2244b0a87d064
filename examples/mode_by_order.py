"""`by_order`: every action once, in order. This role has its own `_act`."""

import asyncio
from typing import Any

from rolebus import Message, Role
from rolebus.actions import RunCode, WriteCode


class Programmer(Role):
    name: str = "Pat"
    profile: str = "programmer"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._init_actions([WriteCode, RunCode])
        self._set_react_mode(react_mode="by_order")

    async def _act(self) -> Message:
        assert self.rc.todo is not None
        latest = self.get_memories(k=1)[0]
        return Message(await self.rc.todo.run(latest.content), role=self.profile)


if __name__ == "__main__":
    if reply := asyncio.run(Programmer().run("Print the first five square numbers.")):
        print(reply.content)
