"""Teams for tests that run in several processes. Each call is logged to a file."""

import asyncio
import os
import time
from pathlib import Path

from parts import action
from random_teams import random_roles, reply_to

from rolebus import Message, RemoteRole, Role, Team, ask_user, effect
from rolebus.testing import ScriptedModel
from rolebus.tools import workspace_path


def log(line, name="calls"):
    with Path(name).open("a") as calls:
        calls.write(f"{line}\n")


async def logged_call(name, seconds=0):
    """Logs "+name" when the call is made, and "=name" when role code has been handed its result."""

    async def call(name):
        log(f"+{name}")
        log(f"+{name}", f"calls.{os.getpid()}")
        await asyncio.sleep(seconds)
        return name

    await effect(call, name, safe_to_repeat=True)
    log(f"={name}")


def repeated_calls(path):
    """Asserts that no returned call was made again, and counts those that were cut off and so were."""
    returned, made = set(), []
    for line in Path(path).read_text().splitlines():
        assert not (line[0] == "+" and line[1:] in returned), f"the returned call {line} was made again"
        returned.add(line[1:]) if line[0] == "=" else made.append(line)
    assert returned
    return len(made) - len(set(made))


def random_team():
    replies = [lambda request: reply_to(request.messages, request.schema)] * 5000
    return Team(random_roles(4), llm=ScriptedModel(replies, usage=(1, 0)))


class Source(Role):
    async def _act(self):
        for number in range(int(self.rc.news[0].content)):
            self.publish_message(Message(str(number), cause_by="Number"))


class Sink(Role):
    got: int = 0

    async def _act(self):
        number = self.rc.news[0].content
        await logged_call(number)
        self.got += 1
        return Message(f"{number} is message {self.got}", send_to="<none>")


source, sink = Source(), Sink(watch="Number", each=True)


def pipeline():
    return Team([RemoteRole(name="Source"), RemoteRole(name="Sink")])


async def _stage(text):
    idea, _, done = text.partition("/")
    for part in "ab":
        await logged_call(f"{text}{part}", 0.1)
    return f"{idea}/{done}x"


def relay():
    """Three stages of two calls each."""
    stages = [action(f"Stage{n}", _stage) for n in range(3)]
    watches = ["UserRequirement", *stages]
    return Team([Role(name=f"R{n}", actions=[stage], watch=watches[n]) for n, stage in enumerate(stages)])


class Chores(Role):
    """Does what the words of the idea say."""

    done: list[str] = []

    async def _act(self):
        for word in self.rc.news[0].content.split():
            self.done.append(str(await getattr(self, f"do_{word}")()))
        return " ".join(self.done)

    async def do_write(self):
        path = workspace_path() / "notes.txt"
        await effect(lambda: path.write_text(f"{path.read_text() if path.exists() else ''}new"))
        return "wrote"

    async def do_read(self):
        return await effect(lambda: (workspace_path() / "notes.txt").read_text())

    async def do_ask(self):
        await logged_call("before asking")
        return await ask_user("Well?")

    async def do_hang(self):
        log(f"hanging {os.getpid()}")
        while not Path("go-on").exists():
            await asyncio.sleep(0.02)
        return "hung"

    async def do_block(self):
        log("blocking")
        time.sleep(4)
        return "blocked"


chores = Team([Chores()])
