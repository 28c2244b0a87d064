"""Each `Team(...)` here is built anew, and knows of the one before only through the file."""

import asyncio
import random
import time
from pathlib import Path

import pytest
from parts import Ask, ledger, role, said
from pydantic import BaseModel, Field, SecretStr
from random_teams import outcome, random_roles, reply_to

from rolebus import (
    Action,
    Limits,
    Message,
    Price,
    Role,
    RunFailed,
    Runs,
    Team,
    UsageError,
    UserRequirement,
    ask_user,
    effect,
    idempotency_key,
)
from rolebus.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("each_ledger")


class Order(BaseModel):
    items: list[str]


def team_of(*roles, **options):
    return Team(roles, ledger=ledger(), **options)


@pytest.mark.parametrize("payload", [Order(items=["tea"]), {"items": ("tea",), "order": Order(items=[])}])
async def test_a_payload_is_equal_after_a_restart_with_its_type(payload):
    def build():
        return team_of(role("A", "Send", body=lambda _: payload), role("B", "Hear", "Send"))

    await build().step(idea="x", run_id="r")
    result = await build().run(run_id="r")
    assert result.messages[1].instruct_content == payload
    assert (result.stop_reason, result.rounds) == ("completed", 2)


class Four(Action):
    async def run(self):
        return " ".join([await self._aask(f"q{n}") for n in range(4)] + [await ask_user("More?")])


async def test_spend_and_limit_are_both_kept():
    def build(model, **options):
        return team_of(Role(actions=[Four]), role("Next", "Then", Four, body=twice), llm=model, **options)

    with ScriptedModel(list("abcd"), usage=(40_000, 0), price=Price(1, 1)) as model:
        assert (await build(model, investment=3).run(idea="x", run_id="r")).usage.cost == 0.16
    with ScriptedModel(["e"], usage=(3_000_000, 0), price=Price(1, 1)) as model:
        result = await build(model).run(run_id="r", answers="No")
    assert (result.stop_reason, result.usage.cost) == ("budget", 3.16)
    assert "$3.16 of its $3" in result.error


async def twice(text):
    return await Ask().run("1") + await Ask().run("2")


async def test_a_fixed_bug_resumes_with_memory_plans_news_and_fields():
    class Keeper(Role):
        seen: dict[str, int] = {}

        async def _observe(self):
            self.seen[self.rc.news[0].content] = 1
            return 1

    def build(model, bug):
        keeper = Keeper(actions=[Action(name="Say", instruction="Say it.")], react_mode="plan_and_act")
        waiter = role("Waiter", "Join", ["Say", "Risk"], wait_for="all")
        return team_of(
            keeper, role("Buggy", "Risk", "Say", body=lambda text: text if not bug else 1 / 0), waiter, llm=model
        )

    plan = {"tasks": [{"id": 1, "action": "Say", "instruction": "now"}]}
    with ScriptedModel([plan, "said"]) as model, pytest.raises(RunFailed):
        await build(model, bug=True).run(idea="x", run_id="r")
    team = build(ScriptedModel(), bug=False)
    result = await team.run(idea="x", run_id="r")
    keeper = team.env.get_role("Keeper")
    assert result.output == "Join(Keeper: said\n\nBuggy: said)"
    assert (keeper.seen, keeper.rc.plan.tasks[0].result, keeper.get_memories()) == (
        {"x": 1},
        "said",
        result.messages[:2],
    )
    assert await build(ScriptedModel(), bug=True).run(run_id="r") == await build(ScriptedModel(), bug=True).run(
        run_id="r"
    )


@pytest.mark.parametrize("seed", range(10))
async def test_random_teams_restarted_at_random_limits_end_the_same_for_the_same_price(seed):
    def model():
        return ScriptedModel([lambda request: reply_to(request.messages, request.schema)] * 5000, usage=(1, 0))

    roles, whole, pieces, pick = random_roles(seed), model(), model(), random.Random(seed)
    expected = outcome(await Team(roles, llm=whole).run(3, "go"), roles)
    result = None
    while result is None or result.stop_reason == "budget":
        roles, limits = random_roles(seed), Limits(max_tokens=len(pieces.requests) + pick.randint(1, 20))
        result = await team_of(*roles, llm=pieces, limits=limits).run(3, "go", run_id="r")
    assert (outcome(result, roles), len(pieces.requests)) == (expected, len(whole.requests))
    assert [m.id for m in Runs(ledger()).summary("r").messages] == [m.id for m in result.messages]
    assert (await team_of(*random_roles(seed)).replay("r")).difference is None


class Receipt(BaseModel):
    number: int


@pytest.mark.parametrize("declared", ["attribute", "field"])
async def test_mail_is_sent_once_across_a_restart_while_waiting(declared):
    outbox = []

    class Mail(Action):
        async def run(self, text: str) -> Receipt:
            outbox.append(text)
            return Receipt(number=len(outbox))

    class ByAttribute(Mail):
        recorded = True

    class ByField(Mail):
        recorded: bool = True

    class Confirm(Action):
        async def run(self, receipt: Receipt):
            return f"{receipt.number} {await ask_user('Did it arrive?')}"

    def build():
        return team_of(Role(actions=[ByField if declared == "field" else ByAttribute, Confirm], react_mode="by_order"))

    (question,) = (await build().run(idea="hello", run_id="r")).questions
    assert (await build().run(run_id="r")).questions == Runs(ledger()).summary("r").questions == [question]
    for _ in range(2):
        assert (await build().run(idea="hello", run_id="r", answers={question.id: "yes"})).output == "1 yes"
    assert outbox == ["hello"]


async def test_two_questions_each_get_their_own_answer():
    async def both(_):
        return str(await asyncio.gather(ask_user("Same?"), ask_user("Same?")))

    first, second = (await team_of(role("A", "Both", body=both)).run(idea="x", run_id="r")).questions
    assert (await team_of(role("A", "Both", body=both)).run(run_id="r", answers={second.id: "2"})).questions == [first]
    assert (await team_of(role("A", "Both", body=both)).run(run_id="r", answers="1")).output == "['1', '2']"


async def test_the_clock_and_random_numbers_are_drawn_once():
    drawn = []

    async def draw(_):
        drawn.append([await effect(time.time_ns), await effect(random.random), await effect(random.random)])
        return await ask_user("Go on?")

    await team_of(role("A", "Draw", body=draw)).run(idea="x", run_id="r")
    await team_of(role("A", "Draw", body=draw)).run(run_id="r", answers="yes")
    assert drawn[0] == drawn[1] and drawn[0][1] != drawn[0][2]


@pytest.mark.parametrize(("safe", "answer", "tries"), [(True, None, 2), (False, "yes", 2), (False, "no", 1)])
async def test_an_effect_that_was_cut_off_is_repeated_only_by_leave(safe, answer, tries):
    keys = []

    async def pay(password):
        keys.append(idempotency_key())
        if len(keys) == 1:
            team.cancel()
            await asyncio.Event().wait()
        return "paid"

    def build():
        return team_of(role("A", "Pay", body=lambda _: effect(pay, "hunter2", safe_to_repeat=safe)))

    team = build()
    assert (await team.run(idea="x", run_id="r")).stop_reason == "cancelled"
    result = await build().run(run_id="r")
    if not safe:
        assert "pay was started before" in result.questions[0].prompt
        result = await build().run(run_id="r", answers=answer)
    assert (result.output, keys) == ("paid" if tries == 2 else None, keys[:1] * tries)
    assert (await build().replay("r")).difference is None
    assert "hunter2" not in Runs(ledger()).export(*Runs(ledger()).ids())


async def test_a_finished_turn_is_on_disk_while_a_slow_one_goes_on():
    async def peek(_):
        await asyncio.sleep(0.01)
        summary = Runs(ledger()).summary("r")
        return f"{summary.status} {len(summary.messages)}"

    assert (
        await team_of(role("Quick", "Say"), role("Slow", "Peek", body=peek)).run(idea="x", run_id="r")
    ).output == "running 2"


async def test_a_script_that_is_run_again_posts_nothing_twice():
    def build():
        team = team_of(role("A", "Say"), role("B", "Echo", "Say"))
        team.env.publish_message(Message("x"))
        return team

    await build().run(1, run_id="r")
    assert said(await build().run(run_id="r")) == ["x", "Say(x)", "Echo(Say(x))"]
    assert len((await build().run(run_id="r", follow_up="y")).messages) == 6


async def test_what_a_role_brought_into_a_run_comes_back():
    class Counter(Role):
        count: int = 0

        async def _act(self):
            self.count += 1
            return Message(f"{self.count} {len(self.get_memories())}")

    team = team_of(Counter())
    await team.run(idea="first")
    await team.run(0, "second", run_id="r")
    assert (await team_of(Counter()).run(run_id="r")).output == "2 3"


class Client:
    pass


async def test_excluded_fields_and_keys_are_not_saved():
    class Equipped(Role):
        client: Client = Field(default_factory=Client, exclude=True)
        token: SecretStr = SecretStr("hunter2")
        password: str = "hunter2"

        async def _act(self):
            self.later = 1

    equipped = Equipped()
    equipped.early = equipped._private = "hunter2"
    assert (await team_of(equipped).run(idea="x")).success
    assert "hunter2" not in Runs(ledger()).export(*Runs(ledger()).ids())


async def test_a_value_that_turns_out_not_to_be_data_fails_the_run_and_loses_nothing():
    class Maker(Action):
        async def run(self):
            return {"reply": await self._aask("q"), "client": clients.pop()}

    clients = [None, Client()]
    with ScriptedModel(["paid once"]) as model:
        team = team_of(Role(name="A", actions=[Maker]), llm=model)
        with pytest.raises(RunFailed, match="A message from A cannot be saved in the ledger: it holds a Client"):
            await team.run(idea="x")
        assert len((await team.run()).messages) == len(team.env.get_role("A").get_memories()) == 2


@pytest.mark.parametrize(
    ("roles", "complaint"),
    [
        (lambda: [role("A", "Say"), role("C", "Echo", "Say")], "B is gone; C is new"),
        (lambda: [role("B", "Echo", "Say"), role("A", "Say")], "hire order was A, B, and is now B, A"),
        (
            lambda: [role("A", "Say"), role("B", "Echo", UserRequirement)],
            "B's watch was Say, and is now UserRequirement",
        ),
        (lambda: [role("A", "Say"), role("B", "Shout", "Say")], "B's actions was Echo, and is now Shout"),
    ],
)
async def test_a_team_that_no_longer_matches_is_told_what_changed(roles, complaint):
    await team_of(role("A", "Say"), role("B", "Echo", "Say")).run(1, "x", run_id="r")
    with pytest.raises(UsageError, match=complaint):
        await team_of(*roles()).run(run_id="r")


@pytest.mark.parametrize("each_ledger", ["sqlite"], indirect=True)
async def test_the_ledger_doubles_with_the_run_when_every_prompt_holds_the_whole_history():
    class Talk(Action):
        async def run(self, history):
            await self._aask("A short question in between.")
            return await self._aask(f"So far: {history}\nGo on.")

    class Talker(Role):
        log: list[str] = []

        async def _act(self):
            self.log.append(self.rc.news[0].content[:100])
            message = await super()._act()
            message.send_to = "<self>"
            return message

    sizes = []
    for turns in (500, 1000):
        words = random.Random(0)
        model = ScriptedModel(
            [reply for _ in range(turns) for reply in ("ok", words.randbytes(500).hex())], usage=(1, 1)
        )
        await Team([Talker(actions=[Talk])], llm=model, ledger=f"{turns}.db").run(turns, "x")
        sizes.append(Path(f"{turns}.db").stat().st_size)
    assert 1.8 < sizes[1] / sizes[0] < 2.2
    assert sizes[1] < 10_000_000


@pytest.mark.parametrize("first_try", ["raises", "gives no data", "has other arguments"])
async def test_an_unsafe_effect_is_never_repeated_unasked(first_try):
    charges, amounts = [], [5, 5 if first_try != "has other arguments" else 6]

    def charge(amount):
        charges.append(amount)
        return 1 / 0 if first_try == "raises" else Client() if first_try == "gives no data" else "ok"

    async def buy(_):
        await effect(charge, amounts.pop(0), safe_to_repeat=False)
        raise ValueError("a later bug")

    with pytest.raises(RunFailed):
        await team_of(role("A", "Buy", body=buy)).run(idea="x", run_id="r")
    assert ((await team_of(role("A", "Buy", body=buy)).run(run_id="r")).stop_reason, charges) == ("waiting", [5])


async def test_an_effect_is_told_apart_by_what_is_bound_into_it():
    async def read(name):
        Path(name).write_text(name)
        return await effect(Path(name).read_text, safe_to_repeat=True) + await ask_user("More?")

    await team_of(role("A", "Read", body=lambda _: read("a"))).run(idea="x", run_id="r")
    assert (await team_of(role("A", "Read", body=lambda _: read("b"))).run(run_id="r", answers="!")).output == "b!"


async def test_an_object_that_roles_share_stays_shared():
    class Add(Role):
        board: Order
        index: dict[str, int] = {}

        async def _act(self):
            self.board.items.append(self.name)
            self.index[self.name] = 1
            return Message("".join(self.board.items))

    def build():
        board = Order(items=[])
        return team_of(
            *(
                Add(name=name, board=board, watch=after)
                for name, after in zip("XYZ", [UserRequirement, *"XY"], strict=True)
            )
        )

    for _ in range(3):
        result = await build().step("x", run_id="r")
    assert (result.output, result.state["X"]["index"]) == ("XYZ", {"X": 1})


async def test_a_follow_up_that_failed_and_is_given_again_is_posted_once():
    await team_of(role("A", "Say")).run(idea="x", run_id="r")
    with pytest.raises(RunFailed):
        await team_of(role("A", "Say", body=lambda _: 1 / 0)).run(run_id="r", follow_up="y")
    assert said(await team_of(role("A", "Say")).run(run_id="r", follow_up="y"))[2:] == ["y", "Say(y)"]


async def test_a_run_keeps_its_workspace(tmp_path):
    await team_of(role("A", "Say"), workspace="mine").run(0, "x", run_id="r")
    assert (await team_of(role("A", "Say"), workspace="other").run(run_id="r")).workspace == tmp_path / "mine"


async def test_built_in_fields_come_back_whoever_assigned_them_and_whenever():
    def build():
        def coach(text):
            if text == "3":
                player.goal, player.actions[0].desc = "win", "louder"
            return str(int(text) + 1)

        player = role("Player", "Play", "Coach", body=lambda text: str(int(text) + 1))
        return team_of(player, role("Coach", "Coach", "Play", body=coach)), player

    first, player = build()
    await first.run(6, "0", "Player", run_id="r")
    player.constraints = "no fouls"
    await first.run(8, run_id="r")
    second, player = build()
    await second.run(9, run_id="r")
    assert (player.goal, player.actions[0].desc, player.constraints) == ("win", "louder", "no fouls")


async def test_a_built_in_field_that_is_declared_as_a_list_comes_back():
    class Keeper(Role):
        constraints: list[str] = []

        async def _act(self):
            self.constraints.append(f"c{len(self.constraints)}")
            return Message(",".join(self.constraints), send_to="<self>")

    await team_of(Keeper()).run(2, "go", run_id="r")
    assert (await team_of(Keeper()).run(4, run_id="r")).output == "c0,c1,c2,c3"


async def test_an_effect_that_raises_stop_iteration_fails_its_turn():
    looker = role("Looker", "Look", body=lambda _: effect(next, iter([])))
    with pytest.raises(RunFailed, match="StopIteration"):
        await team_of(looker, limits=Limits(timeout_seconds=30)).run(idea="go")


@pytest.mark.parametrize(
    ("limits", "reason"),
    [(None, "budget"), (Limits(timeout_seconds=60), "budget"), (Limits(max_tokens=None), "completed")],
)
async def test_a_limit_holds_until_that_limit_is_changed(limits, reason):
    def build(limits):
        model = ScriptedModel(["r"], usage=(5, 0))
        return team_of(Role(name="A", actions=[Ask]), Role(name="B", actions=[Ask], watch=[]), llm=model, limits=limits)

    await build(Limits(max_tokens=5)).run(idea="go", run_id="r")
    assert (await build(limits).run(run_id="r", follow_up="more")).stop_reason == reason
