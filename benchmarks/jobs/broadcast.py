"""CPU time, in µs, of one delivery of a broadcast to 1,000 roles, each of which handles it."""

import asyncio
import sys
import time
from dataclasses import dataclass

ROLES, BROADCASTS = 1000, 20
heard = []


async def with_rolebus():
    from rolebus import Action, Role, Team

    class Hear(Action):
        async def run(self, text: str) -> None:
            heard.append(text)

    team = Team([Role(name=f"R{n}", actions=[Hear]) for n in range(ROLES)])
    await team.run(None, "first")

    async def broadcast(text):
        await team.run(None, follow_up=text)

    return broadcast


@dataclass
class News:
    text: str


async def with_autogen():
    from autogen_core import BaseAgent, SingleThreadedAgentRuntime, TopicId, TypeSubscription

    class Hearer(BaseAgent):
        async def on_message_impl(self, message, ctx):
            heard.append(message.text)

    runtime = SingleThreadedAgentRuntime()
    for n in range(ROLES):
        await runtime.register_factory(f"r{n}", lambda: Hearer("hearer"))
        await runtime.add_subscription(TypeSubscription("news", f"r{n}"))

    async def broadcast(text):
        runtime.start()
        await runtime.publish_message(News(text), TopicId("news", "default"))
        await runtime.stop_when_idle()

    await broadcast("first")
    return broadcast


async def measure(prepare):
    broadcast = await prepare()
    heard.clear()
    began = time.process_time()
    for n in range(BROADCASTS):
        await broadcast(str(n))
    spent = time.process_time() - began
    assert heard == [str(n) for n in range(BROADCASTS) for _ in range(ROLES)]
    return spent / len(heard) * 1e6


if __name__ == "__main__":
    print(asyncio.run(measure({"rolebus": with_rolebus, "peer": with_autogen}[sys.argv[1]])))
