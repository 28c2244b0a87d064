"""CPU time, in µs, of a turn between two roles."""

import asyncio
import sys
import time
from dataclasses import dataclass


def rolebus_pair(idle=0, text="", with_field=False, **options):
    from rolebus import Action, Role, Team

    class Ping(Action):
        async def run(self, count: str) -> str:
            return f"{int(count.partition(' ')[0]) + 1} {text}"

    class Pong(Ping):
        pass

    class Keeper(Role):
        notes: list[str] = []

    kind = Keeper if with_field else Role
    pair = [kind(name="A", actions=[Ping], watch=[Pong]), kind(name="B", actions=[Pong], watch=[Ping])]
    return Team(pair + [Role(name=f"Idle{n}", watch=["Never"]) for n in range(idle)], **options)


async def rolebus_turns(turns, idle, with_field=False):
    await rolebus_pair().run(10, "0", "A")
    team = rolebus_pair(idle, with_field=with_field)
    began = time.process_time()
    result = await team.run(turns, "0", "A")
    spent = time.process_time() - began
    assert int(result.output) == turns == len(result.messages) - 1
    return spent


@dataclass
class Count:
    value: int


async def autogen_turns(turns, idle):
    from autogen_core import BaseAgent, SingleThreadedAgentRuntime, TopicId, TypeSubscription

    reached = []

    # BaseAgent skips RoutedAgent's handler look-up, which makes it the peer's quickest form.
    class Player(BaseAgent):
        def __init__(self, other):
            super().__init__("player")
            self.other = TopicId(other, "default")

        async def on_message_impl(self, message, ctx):
            if message.value + 1 < goal:
                await self.publish_message(Count(message.value + 1), self.other)
            else:
                reached.append(message.value + 1)

    for goal in (10, turns):  # noqa: B007
        runtime = SingleThreadedAgentRuntime()
        for name, other in ("ab", "ba"):
            await runtime.register_factory(name, lambda other=other: Player(other))
            await runtime.add_subscription(TypeSubscription(name, name))
        began = time.process_time()
        runtime.start()
        await runtime.publish_message(Count(0), TopicId("a", "default"))
        await runtime.stop_when_idle()
        spent = time.process_time() - began
    assert reached == [10, turns]
    return spent


if __name__ == "__main__":
    measure, turns, *more = {"rolebus": rolebus_turns, "peer": autogen_turns}[sys.argv[1]], *map(int, sys.argv[2:])
    print(asyncio.run(measure(turns, *more)) / turns * 1e6)
