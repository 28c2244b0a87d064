"""Teams that the tests serve."""

import asyncio
import time
from pathlib import Path

from parts import action

from rolebus import Action, Agent, Message, Role, Team, UserRequirement, ask_user, tool
from rolebus.tools import workspace_path


class Pitch(Action):
    async def run(self, topic: str) -> str:
        text = await self._aask(f"Pitch an idea about {topic}")
        (workspace_path() / "pitch.html").write_text(text)
        return text


async def _check(text):
    return f"{await ask_user(f'Ship {text}?')}: {text}"


def pitching():
    roles = [Role(name="Wen", actions=[Pitch]), Role(name="Cal", actions=[action("Check", _check)], watch=Pitch)]
    return Team([*roles, Role(name="Sleeper", watch=[])])


class Shouter(Role):
    heard: list[str] = []

    async def _act(self):
        self.heard.append(self.rc.news[0].content)
        return (await self._aask(" ".join(self.heard))).upper()


shouter = Shouter()


async def _hold(text):
    with Path("held").open("a") as held:
        held.write(f"{text}\n")
    while not Path("go-on").exists():
        await asyncio.sleep(0.02)
    return 1 / 0 if text == "fail" else text


def holding():
    return Team([Role(name="Holder", actions=[action("Hold", _hold)])])


async def _block(text):
    """Holds up the thread that the server's runs share."""
    Path("held").write_text(f"{text}\n")
    while not Path("go-on").exists():
        time.sleep(0.02)


def blocking():
    return Team([Role(name="Blocker", actions=[action("Block", _block)])])


@tool(needs_approval=True)
async def pay(amount: int) -> str:
    """Pays."""
    return await _hold(f"paid {amount}")


payer = Agent(name="Payer", tools=[pay])


def pair(**options):
    ping = Role(name="A", actions=[action("Ping", lambda _: "ping")], watch=[UserRequirement, "Pong"])
    return Team([ping, Role(name="B", actions=[action("Pong", lambda _: "pong")], watch="Ping")], **options)


class Aside(Role):
    async def _act(self):
        self.publish_message(Message("A note to nobody", send_to="<none>"))
        return Message(self.rc.news[-1].content, send_to="Second")


def relay():
    return Team(
        [Aside(name="First"), Role(name="Second", actions=[action("Shout", lambda text: f"{text}!")], watch=[])]
    )


class Reply(Action):
    async def run(self, text: str) -> str:
        return await self._aask(text)


def replying():
    return Team([Role(name="Ada", actions=[Reply])])


def chatting():
    other = Role(name="Bo", actions=[action("Pong", lambda _: "pong")], watch=Reply)
    return Team([Role(name="Ada", actions=[Reply], watch=[UserRequirement, "Pong"]), other])
