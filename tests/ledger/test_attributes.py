"""What roles and environments hold comes back after a restart, or the restart is refused with its name."""

import asyncio
import random
import re
import threading
import uuid
from pathlib import Path

import pytest
from parts import ledger
from pydantic import BaseModel, Field, PrivateAttr

from rolebus import Action, Environment, Message, Role, RunFailed, Runs, Team, UsageError, ask_user
from rolebus.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("each_ledger")


class Again(Role):
    async def _act(self):
        return Message(str(await self.work()), send_to="<self>")


async def restarted(build, rounds=4):
    """The output of a run whose team is built anew for each round."""
    for upto in range(1, rounds + 1):
        roles = build()
        team = roles if isinstance(roles, Team) else Team(roles, ledger=ledger())
        result = await team.run(upto, "go", run_id="r")
    return result.output


async def test_plain_and_private_attributes_come_back():
    class Keeper(Again):
        _declared: list = PrivateAttr(default_factory=list)

        def __init__(self):
            super().__init__()
            self.plain, self._hidden = 0, {}

        async def work(self):
            self.plain += 1
            self._hidden[self.plain] = True
            self._declared.append("x")
            self.late = getattr(self, "late", 0) + 10
            self.rc.note = getattr(self.rc, "note", "") + "n"
            return self.plain, list(self._hidden), len(self._declared), self.late, self.rc.note

    assert await restarted(lambda: [Keeper()]) == "(4, [1, 2, 3, 4], 4, 40, 'nnnn')"


async def test_a_generated_default_stays_the_same():
    class Ticket(Again):
        number: str = Field(default_factory=lambda: uuid.uuid4().hex)

        async def work(self):
            return self.number

    await restarted(lambda: [Ticket()])
    assert len({message.content for message in Runs(ledger()).summary("r").messages[1:]}) == 1


async def test_a_role_in_a_field_and_a_plain_object_come_back():
    class Count(Action):
        async def run(self):
            self.calls = getattr(self, "calls", 0) + 1
            return str(self.calls)

    class Pad:
        def __init__(self):
            self.lines = []

    class Boss(Again):
        helper: Role = Field(default_factory=lambda: Role(name="Helper", actions=[Count]))
        pad: Pad = Field(default_factory=Pad)

        async def work(self):
            self.pad.lines.append((await self.helper.run("count")).content)
            return self.pad.lines, len(self.helper.get_memories())

    assert await restarted(lambda: [Boss()]) == "(['1', '2', '3', '4'], 8)"


async def test_state_on_an_environment_comes_back():
    class Market(Environment):
        def __init__(self):
            super().__init__()
            self.gold, self.log = 0, []

    class Miner(Again):
        async def work(self):
            self.rc.env.gold += 1
            self.rc.env.log.append(self.name)
            return self.rc.env.gold, len(self.rc.env.log)

    assert await restarted(lambda: Team([Miner(name="A"), Miner(name="B")], env=Market(), ledger=ledger())) == "(8, 8)"


class Tally(BaseModel):
    n: int = 0
    names: list[str] = []


@pytest.mark.parametrize("slow", ["A", "B"])
async def test_an_object_that_two_roles_share_counts_each_turn_once(slow):
    class Counter(Role):
        tally: Tally

        async def _act(self):
            self.tally.n += 1
            self.tally.names.append(self.name)
            await asyncio.sleep(0.02 if self.name == slow else 0.001)
            if self.name == "B" and not Path("mended").exists():
                raise ValueError("broken")

    def build(tally):
        return Team([Counter(name=name, tally=tally) for name in "AB"], ledger=ledger())

    with pytest.raises(RunFailed):
        await build(Tally()).run(idea="x", run_id="r")
    Path("mended").touch()
    await build(tally := Tally()).run(run_id="r")
    await build(again := Tally()).run(0, run_id="r", follow_up="y")
    assert tally == again == Tally(n=2, names=["A", "B"])


@pytest.mark.parametrize(("name", "value"), [("client", threading.Lock), ("_api_key", lambda: "hunter2")])
async def test_what_cannot_be_stored_never_stops_a_run_but_a_restart_is_refused_by_its_name(name, value):
    class Connected(Again):
        async def work(self):
            setattr(self, name, value())

    team = Team([Connected()], ledger=ledger())
    await team.run(1, "go", run_id="r")
    assert (await team.run(2, run_id="r")).rounds == 2
    with pytest.raises(UsageError, match=f"Connected's {name}"):
        await Team([Connected()], ledger=ledger()).run(3, run_id="r")
    assert "hunter2" not in Runs(ledger()).export("r")


async def test_what_is_unchanged_or_marked_as_no_state_needs_no_storing():
    class Equipped(Again):
        lock: object = Field(default_factory=threading.Lock)
        client: object = Field(None, exclude=True)

        async def work(self):
            self.client = threading.Lock()
            return await self._aask("q")

    with ScriptedModel(["a", "b"]) as model:
        assert await restarted(lambda: [Equipped(llm=model)], 2) == "b"


class Cart:
    __slots__ = ("items",)

    def __init__(self):
        self.items = []


class Shop:
    def __init__(self):
        self.cart, self.lock, self.visits = Cart(), threading.Lock(), 0


class Busy(Role):
    tasks: list = [{"n": 0}]
    current: dict | None = None

    def __init__(self):
        super().__init__()
        self.shop, self.dice, self.notify = Shop(), random.Random(1), Cart().items.append

    async def _act(self):
        self.current = self.current or self.tasks[0]
        self.current["n"] += 1
        self.tasks.append({"n": -len(self.tasks)})
        self.shop.visits += 1
        self.shop.cart.items.append(self.dice.random())
        self.rc.env.get_role("Bank").balance += 1
        self.rc.env.moves.append("m")
        if Path("ask").exists():
            await ask_user("Go on?")
        seen = self.tasks, self.shop.visits, self.shop.cart.items, self.rc.env.get_role("Bank").balance
        return Message(str([*seen, self.rc.env.moves]), send_to="<self>")


async def test_nested_objects_aliases_and_other_roles_end_as_in_an_unbroken_run():
    class Bank(Role):
        balance: int = 0

    class Game(Environment):
        moves: list[str] = []

    def build(**options):
        return Team([Busy(), Bank(watch=[])], env=Game(), **options)

    unbroken = (await build().run(3, "go")).output
    assert await restarted(lambda: build(ledger=ledger()), 3) == unbroken
    Path("ask").touch()
    await (team := build()).run(3, "go", run_id="waits")
    for _ in range(3):
        result = await team.run(run_id="waits", answers="yes")
    assert result.output == unbroken


async def test_no_key_reaches_the_ledger_through_a_default_or_beside_an_edit(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", key := "made-up-key-0123456789")

    class Settings(BaseModel):
        login: str = key

    class Keyed(Role):
        settings: Settings = Field(default_factory=Settings)
        _headers: dict = PrivateAttr(default_factory=lambda: {"Authorization": "Bearer hunter2"})

        async def _act(self):
            del self.config["draft"]
            self.copied = key

    keyed = Keyed()
    keyed.config = {"api_key": "hunter2", "draft": 1}
    await Team([keyed], ledger=ledger()).run(idea="x", run_id="r")
    assert not re.search(f"{key}|hunter2", Runs(ledger()).export("r"))
