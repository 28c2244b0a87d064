"""CPU time of a turn between two roles, beside autogen-core in the same run.

python benchmarks/turns.py

It installs the peer into .venv-autogen. Every sample is a fresh process, and the samples are interleaved.
"""

import asyncio
import statistics
import subprocess
import sys
import time
import venv
from dataclasses import dataclass
from pathlib import Path

PEER = ["autogen-core==0.7.5", "autogen-agentchat==0.7.5", "autogen-ext[openai]==0.7.5"]
SAMPLES = 5


def rolebus_pair(idle=0, text="", **options):
    from rolebus import Action, Role, Team

    class Ping(Action):
        async def run(self, count: str) -> str:
            return f"{int(count.partition(' ')[0]) + 1} {text}"

    class Pong(Ping):
        pass

    pair = [Role(name="A", actions=[Ping], watch=[Pong]), Role(name="B", actions=[Pong], watch=[Ping])]
    return Team(pair + [Role(name=f"Idle{n}", watch=["Never"]) for n in range(idle)], **options)


async def rolebus_turns(turns, idle):
    await rolebus_pair().run(10, "0", "A")
    team = rolebus_pair(idle)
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


def peer_python():
    folder = Path(__file__).parent.parent / ".venv-autogen"
    venv.create(folder, with_pip=not folder.exists(), symlinks=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *PEER], check=True)
    return folder / "bin/python"


def main():
    cases = {
        "autogen-core, 10,000 turns": (peer_python(), "autogen", 10_000, 0),
        "rolebus, 1,000 turns": (sys.executable, "rolebus", 1_000, 0),
        "rolebus, 10,000 turns": (sys.executable, "rolebus", 10_000, 0),
        "rolebus, 10,000 turns beside 10,000 idle roles": (sys.executable, "rolebus", 10_000, 10_000),
    }
    samples = {name: [] for name in cases}
    for _ in range(SAMPLES):
        for name, (python, *job) in cases.items():
            samples[name].append(float(subprocess.check_output([python, __file__, *map(str, job)])))
    peer = statistics.median(next(iter(samples.values())))
    print("| Job | CPU a turn, µs | Range | Share of autogen-core's |\n|---|---|---|---|")
    for name, times in samples.items():
        middle = statistics.median(times)
        print(f"| {name} | {middle:.0f} | {min(times):.0f} to {max(times):.0f} | {middle / peer:.2f} |")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        measure = {"rolebus": rolebus_turns, "autogen": autogen_turns}[sys.argv[1]]
        print(asyncio.run(measure(int(sys.argv[2]), int(sys.argv[3]))) / int(sys.argv[2]) * 1e6)
