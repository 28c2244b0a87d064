"""A shared state, channels, and roles that join and leave."""

import asyncio
import copy
import json
import random
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import random_worlds as worlds
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from rolebus import LLM, Agent, AnyOf, Environment, Limits, Message, Role, RunFailed, Runs, Team, UsageError, tool
from rolebus.environment import world
from rolebus.environment.views import Copy
from rolebus.events import RoleJoined, RoleLeft, TurnStarted
from rolebus.merging import apply_edit
from rolebus.testing import ScriptedModel, ToolCall


class Shop(BaseModel):
    price: int = 10
    orders: list[str] = []
    cash: dict[str, int] = {}
    board: list[list[str]] = [[""] * 3 for _ in range(3)]


def doing(name, body, **fields):
    class Doer(Role):
        async def _act(self):
            result = body(self, self.rc.env)
            return await result if asyncio.iscoroutine(result) else result

    return Doer(name=name, **fields)


def shop(*roles, **options):
    return Team(roles, env=Environment(state=Shop()), **options)


async def test_a_turn_sees_the_rounds_start_and_its_own_changes_which_add_up_in_hire_order():
    async def order(role, env):
        await asyncio.sleep(0.02 if role.name == "Ann" else 0)
        env.state.orders.append(role.name)
        env.state.cash[role.name] = 5
        env.state.board[1][len(role.name) - 1] = role.name
        return env.state.model_dump_json(include={"orders"})

    team = shop(doing("Ann", order), doing("Bo", order))
    state, result = team.env.state, await team.run(idea="Go.")
    assert [message.content for message in result.messages[1:]] == ['{"orders":["Ann"]}', '{"orders":["Bo"]}']
    assert (state.orders, state.cash, state.board[1]) == (["Ann", "Bo"], {"Ann": 5, "Bo": 5}, ["", "Bo", "Ann"])


@pytest.mark.parametrize(
    ("first", "second", "place"),
    [
        ("s.price += 1", "s.price += 1", r"state\.price"),
        ("s.cash['x'] = 1", "s.cash['y'] = 2", None),
        ("s.cash['k'] += 1", "del s.cash['k']", r"state\.cash\['k'\]"),
        ("s.orders.append('a')", "s.orders.clear()", r"state\.orders"),
        ("s.board = []", "s.board[0][0] = 'x'", r"state\.board"),
    ],
)
async def test_two_other_changes_to_one_place_are_an_error_that_names_both(first, second, place):
    team = changing((start := Shop(orders=["old"], cash={"k": 1})).model_copy(deep=True), first, second)
    if place is None:
        assert (await team.run(idea="Go.")).success
    else:
        with pytest.raises(RunFailed, match=f"Ann and Bo both changed {place} in round 1"):
            await team.run(idea="Go.")
        assert team.env.state == start


def changing(state, ann, bo="", **options):
    roles = [doing(n, lambda _, env, c=c: exec(c, {"s": env.state})) for n, c in [("Ann", ann), ("Bo", bo)]]
    return Team(roles, env=Environment(state=state), **options)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        ("s['offer'] = {'item': 'hat', 'price': 1}", "s['offer'] = {'item': 'car', 'price': 5}", r"\['offer'\] in"),
        ("s['jobs'].pop(); s['jobs'].append({'id': 2, 'ok': 0})", "s['jobs'][-1]['ok'] = 1", r"\['jobs'\]"),
        ("s['new'] = {'a': 1}", "s['new'] = {'a': 2}", r"\['new'\]\['a'\]"),
        ("s['new'] = {}", "s['new'] = []", r"\['new'\] in"),
        ("s['offer']['price'] = 1", "s['offer']['item'] = 'car'", {"offer": {"item": "car", "price": 1}}),
        ("s['offer'] = s['offer'] | {'a': 1}", "s['offer'].pop('item')", {"offer": {"price": 5, "a": 1}}),
        ("s.setdefault('d', {})['a'] = [1]", "s.setdefault('d', {}).update(a=[2], b=3)", {"d": {"a": [1, 2], "b": 3}}),
        ("s['offer'] = dict(reversed(s['offer'].items()))", "", {"offer": {"price": 5, "item": "hat"}}),
    ],
)
async def test_a_merge_makes_no_value_that_nobody_wrote(first, second, outcome, lazy, monkeypatch):
    monkeypatch.setattr(world, "MAX_TURNS_WITH_COPIES", 0 if lazy else 100)
    start = {"offer": {"item": "hat", "price": 5}, "jobs": [{"id": 1, "ok": 0} for _ in range(40)]}
    team, again = (changing(copy.deepcopy(start), first, second, ledger="runs.db") for _ in range(2))
    if isinstance(outcome, str):
        with pytest.raises(RunFailed, match=f"Ann and Bo both changed state{outcome}"):
            await team.run(idea="Go.")
    else:
        await team.run(idea="Go.", run_id="r")
        await again.run(run_id="r")
        assert repr(team.env.state) == repr(again.env.state) == repr(start | outcome)


async def test_one_object_in_two_places_is_refused():
    with pytest.raises(UsageError, match=r"state\.board\[0\] and state\.board\[1\] are one object"):
        Environment(state=Shop.model_construct(board=[[""]] * 2))
    team = changing({"players": [{}]}, "")
    team.env.state["current"] = team.env.state["players"][0]
    with pytest.raises(UsageError, match="are one object"):
        await team.run(idea="Go.")


async def test_a_hooks_change_is_not_overwritten():
    def tax(event):
        team.env.state["n"] += 100 * isinstance(event, TurnStarted)

    with pytest.raises(RunFailed, match=r"Ann and code outside the turns both changed state\['n'\]"):
        await (team := changing({"n": 0}, "s['n'] += 1", hooks=[tax])).run(idea="Go.")


async def test_the_state_can_be_changed_after_a_fork_and_a_resume_says_that_it_keeps_its_own():
    def build():
        def pay(role, env):
            env.state["paid"].append(env.state["tax"])
            return Message("Again.", send_to="<self>")

        return Team([doing("Ann", pay)], env=Environment(state={"tax": 1, "paid": []}), ledger="runs.db")

    await build().run(2, "Go.", run_id="r")
    forked = (team := build()).fork("r", 1)
    team.env.state["tax"] += 8
    assert ((await team.run(3, run_id=forked)).warnings, team.env.state["paid"]) == ([], [1, 9, 9])
    assert (await build().replay(forked)).difference is None
    (team := build()).env.state["tax"] = 9
    assert "goes on with its own shared state" in (await team.run(3, run_id="r")).warnings[0]


async def test_a_plain_answer_stays_on_the_channel_that_it_was_asked_on():
    roles = [doing("Wolf", lambda *_: "Bo."), Role(name="Bo", watch=[], sees="all")]
    result = await Team(roles, env=Environment(channels={"night": ["Wolf"]})).run(idea="Whom?", send_to="night")
    assert (result.messages[-1].send_to, roles[1].get_memories()) == ({"night"}, [])


async def test_a_turn_that_fails_changes_nothing():
    def once(role, env, tries=[]):  # noqa: B006
        env.state.orders.append("a")
        env.add_role(Role(name="New"))
        tries.append(1 / len(tries) if tries else tries.append(0) or 1 / 0)

    team = shop(doing("Ann", once))
    with pytest.raises(RunFailed):
        await team.run(idea="Go.", run_id="r")
    assert (team.env.state.orders, list(team.env.roles)) == ([], ["Ann"])
    await team.run(run_id="r")
    assert (team.env.state.orders, list(team.env.roles)) == (["a"], ["Ann", "New"])


async def test_the_start_and_changes_from_outside_are_recorded():
    def build(price):
        say = doing("Ann", lambda _, env: Message(f"{env.state.price}", send_to="<self>"))
        return Team([say], env=Environment(state=Shop(price=price)), ledger="runs.db")

    await (team := build(1)).step(idea="Go.", run_id="r")
    team.env.state.price = 2
    await team.step(run_id="r")
    result = await (team := build(99)).step(run_id="r")
    assert [message.content for message in result.messages[1:]] == ["1", "2", "2"]
    assert (await build(98).replay("r")).difference is None
    with pytest.raises(UsageError, match="has a shared state, and the team now has none"):
        await Team([doing("Ann", print)], ledger="runs.db").run(run_id="r")


async def test_a_replay_finds_another_change_of_the_state():
    await shop(doing("Ann", lambda _, env: env.state.orders.append("a")), ledger="runs.db").run(idea="x", run_id="r")
    team = shop(doing("Ann", lambda _, env: env.state.orders.append("b")), ledger="runs.db")
    assert '+[state] [{"$": "tuple", "value": ["orders"]}, "add", ["b"]]' in str((await team.replay("r")).difference)
    assert team.env.state == Shop()


async def test_a_session_keeps_the_state():
    for _ in range(2):
        team = shop(doing("Ann", lambda _, env: env.state.orders.append("a")), ledger="runs.db", session="s")
        await team.run(idea="Go.")
    assert team.env.state.orders == ["a", "a"]


@dataclass
class Plain:
    words: list[str] = field(default_factory=list)


@pytest.mark.parametrize("make_state", [Plain, lambda: {"words": []}])
async def test_the_state_may_be_a_dataclass_or_a_dict_and_be_replaced_whole(make_state):
    def replace(role, env):
        env.state = Plain(["a"]) if isinstance(env.state, Plain) else {"words": ["a"]}

    await (team := Team([doing("Ann", replace)], env=Environment(state=make_state()))).run(idea="Go.")
    assert team.env.state in (Plain(["a"]), {"words": ["a"]})


@pytest.mark.parametrize(("state", "error"), [(Shop, "an instance"), ([1], "an instance"), ({"r": random}, "not data")])
def test_what_cannot_be_a_state_is_refused(state, error):
    with pytest.raises(UsageError, match=error):
        Environment(state=state)


async def test_only_members_hear_a_channel_and_those_that_watch_wake():
    def look(role, env):
        return f"{[message.content for message in env.history]}"

    wolf = doing("Wolf", lambda *_: Message("Bo", send_to="night", cause_by="Plot"))
    others = [doing("Cub", lambda *_: Message("Yes", cause_by="Say"), watch="Plot"), Role(name="Elder", watch=[])]
    bo = doing("Bo", look, watch=["Plot", "Say"], sees="all")
    env = Environment(channels={"night": ["Wolf", "Cub", "Elder"]})
    result = await Team([wolf, *others, bo], env=env).run(idea="Go.")
    assert result.output == "['Go.', 'Yes']"
    assert ["Bo" in [said.content for said in role.get_memories()] for role in (others[1], bo)] == [True, False]


@pytest.mark.parametrize(
    ("channels", "send_to", "error"),
    [
        ({"night": ["Ann"]}, "nigth", 'Did you mean "night"'),
        ({"night": ["Ann"]}, ["night", "<all>"], "outsiders would hear"),
        ({"night": ["Annn"]}, "night", 'Did you mean "Ann"'),
        ({"Ann": []}, "Ann", "A channel is named"),
        (["night"], "night", "channels gives"),
    ],
)
async def test_mistakes_with_channels_are_named(channels, send_to, error):
    with pytest.raises(UsageError, match=error):
        await Team([Role(name="Ann")], env=Environment(channels=channels)).run(idea="x", send_to=send_to)


class Worker(Role):
    async def _act(self):
        return f"{self.name} did {self.rc.news[0].content}"


async def test_a_role_that_joins_gets_news_from_the_next_round_and_belongs_to_that_run():
    def hire(role, env):
        env.add_roles([Worker(name="W1", watch=[]), Worker(name="W2", watch=[])])
        for task in "ab":
            role.publish_message(Message(task, send_to=AnyOf(Worker)))
        return f"{list(env.roles)}"

    events = []
    team = Team([doing("Boss", hire), doing("Other", lambda _, env: f"{list(env.roles)}")], hooks=[events.append])
    for _ in range(2):
        said = [message.content for message in (await team.run(idea="Go.")).messages[3:]]
        assert said == ["['Boss', 'Other', 'W1', 'W2']", "['Boss', 'Other']", "W1 did a", "W2 did b"]
    assert [(event.role, event.round) for event in events if isinstance(event, RoleJoined)][:2] == [
        ("W1", 1),
        ("W2", 1),
    ]


async def test_nobody_waits_for_a_role_that_has_left_and_nobody_can_send_to_it():
    def count(role, env):
        role.publish_message(Message("x", send_to="Bo")) if role.rc.news[0].content == "More." else None
        return "Counted."

    roles = [
        doing("Ann", lambda *_: Message("Aye", cause_by="Vote")),
        doing("Bo", lambda _, env: env.remove_role("Bo")),
    ]
    team = Team([*roles, doing("Chair", count, watch="Vote", wait_for=["Ann", "Bo"])], ledger="runs.db")
    assert (await team.run(idea="Go.", run_id="r")).output == "Counted."
    assert [event.role for event in Runs("runs.db").events("r") if isinstance(event, RoleLeft)] == ["Bo"]
    with pytest.raises(UsageError, match="It has left"):
        await team.run(run_id="r", follow_up="More.", send_to="Bo")


async def test_two_roles_may_not_add_one_name():
    roles = [doing(name, lambda _, env: env.add_role(Role(name="New"))) for name in ("Ann", "Bo")]
    with pytest.raises(RunFailed, match='Ann and Bo both added a role named "New"'):
        await Team(roles).run(idea="Go.")


@tool
def double(n: int) -> int:
    """Doubles a number."""
    return 2 * n


class Founder(Role):
    async def _act(self):
        self.rc.env.add_role(Agent(name="Helper", tools=[double], llm=self.llm, watch=[]))
        return Message("Double 4.", send_to="Helper")


async def test_an_agent_that_joined_is_back_after_a_restart_with_its_tools_and_model():
    await Team([Founder(llm=LLM("m", api_key="made-up-key"))], ledger="runs.db").step(idea="Go.", run_id="r")
    with ScriptedModel([ToolCall("double", n=4), lambda request: request.messages[-1]["content"]]) as model:
        assert (await Team([Founder(llm=model)], ledger="runs.db").run(run_id="r")).output == "8"
    assert "made-up-key" not in Runs("runs.db").export("r")


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: Agent(name="New", tools=[tool(lambda: 1, name="one")]), "Keep that at the top of a module"),
        (lambda: Worker(name="New", api_key="made-up-key"), "one of its arguments is a key"),
    ],
)
async def test_a_role_that_could_not_be_built_again_joins_only_without_a_ledger(build, error):
    assert (await Team([doing("Ann", lambda _, env: env.add_role(build()))]).run(idea="Go.")).success
    with pytest.raises(RunFailed, match=error):
        await Team([doing("Ann", lambda _, env: env.add_role(build()))], ledger="runs.db").run(idea="Go.")


async def whole(seed):
    team = worlds.team(seed, llm=(model := worlds.model()))
    return worlds.outcome(team, await team.run(worlds.ROUNDS, "go")), model


@pytest.mark.parametrize("seed", range(12))
async def test_random_worlds_give_one_transcript_whatever_the_timing_the_stops_and_the_copies(seed, monkeypatch):
    expected, _ = await whole(seed)
    monkeypatch.setattr(world, "MAX_TURNS_WITH_COPIES", 100 * (seed % 4 < 2))
    model, pick, result, team = worlds.model(random.Random(seed)), random.Random(seed), None, None
    while result is None or result.stop_reason == "budget":
        team = team if team and pick.random() < 0.4 else worlds.team(seed, llm=model, ledger="runs.db")
        team.limits = Limits(max_tokens=len(model.requests) + pick.randint(1, 9))
        result = await team.run(worlds.ROUNDS, "go", run_id="r")
    assert worlds.outcome(team, result) == expected
    assert (await team.replay("r")).difference is None and worlds.outcome(team, result) == expected
    team.limits = Limits(max_tokens=None)
    forked = await team.run(worlds.ROUNDS, run_id=team.fork("r", min(3, result.rounds)))
    assert worlds.outcome(team, forked)[:3] == expected[:3]


async def test_in_random_worlds_roles_join_and_leave_and_no_secret_reaches_an_outsider():
    spies_told = joined = left = 0
    for seed in range(12):
        events = []
        team = worlds.team(seed, llm=(model := worlds.model()), hooks=[events.append])
        await team.run(worlds.ROUNDS, "go")
        newcomers = {event.role: event.description["kinds"] for event in events if isinstance(event, RoleJoined)}
        told = {request.role for request in model.requests if "secret" in request.prompt}
        assert told <= {"B", "D", *(name for name, kinds in newcomers.items() if "Spy" in kinds)}
        spies_told, joined = spies_told + len(told), joined + len(newcomers)
        left += sum(isinstance(event, RoleLeft) for event in events)
    assert min(spies_told, joined, left) > 10


@pytest.mark.parametrize("seed", range(3))
async def test_a_killed_world_ends_the_same(seed):
    command, pick = [sys.executable, worlds.__file__, str(seed), "runs.db"], random.Random(seed)
    for _ in range(3):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(pick.uniform(0.03, 0.15))
            process.kill()
    last = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]
    assert json.loads(last) == json.loads(json.dumps((await whole(seed))[0]))


async def test_the_ledger_grows_with_the_changes_and_not_with_the_state():
    def pay(role, env):
        env.state.cash[role.name] += 1
        env.state.board[0][int(role.name)] += "x"
        env.state.orders.append(role.name)
        return Message("Again.", send_to="<self>")

    async def growth(size):
        state = Shop(cash={str(n): 0 for n in range(size)}, orders=["old"] * size, board=[[""] * size] * 2)
        state.board = copy.deepcopy([[*row] for row in state.board])
        team = Team([doing(str(n), pay) for n in range(3)], env=Environment(state=state), ledger=Path(f"{size}.db"))
        await team.run(1, "Go.", run_id="r")
        first = len(Runs(f"{size}.db").export("r"))
        await team.run(20, run_id="r")
        return len(Runs(f"{size}.db").export("r")) - first

    assert await growth(3000) < 1.1 * await growth(10)


CHANGES = [
    *("d[k] = v", "d.pop(k, None)", "d.setdefault(k, [v])", "d.update({k: v})", "out(d.get(k), k in d, len(d))"),
    *(
        "l.append(v)",
        "l.extend([v, k])",
        "l.insert(k, v)",
        "l[k] = v",
        "l.pop()",
        "del l[k : k + 2]",
        "l.sort(key=str)",
    ),
    *("l += [v]", "out(l[-1], l[k:], len(l), v in l, l + [1])", "out(sorted(d), sorted(s), d | {0: 0} == d)"),
    *("s.add(k)", "s.discard(k)", "s.update([k, v])", "out(k in s, len(s), sorted(s & {1, 99}))"),
    *("rows[k]['n'].append(v)", "rows[-1]['m'] = v", "for row in rows[:3]: row['m'] = k", "rows.reverse()"),
    *("d[k] = d.pop(k, v)", "out([1] + l, list({0: 0} | d))", "rows[k] = {'n': [v]}"),
]


@given(st.lists(st.tuples(st.sampled_from(CHANGES), st.integers(0, 31), st.integers(30, 50)), max_size=8))
def test_a_view_acts_as_a_copy_would_and_its_edits_make_the_same(steps):
    base = {"d": dict.fromkeys(range(5, 45), 0), "l": [*range(50)], "s": {*range(5, 45)}}
    base["rows"] = [{"n": [n]} for n in range(40)]
    before, plain, seen = copy.deepcopy(base), copy.deepcopy(base), ([], [])
    lazy = (made := Copy(base, is_lazy=True)).value
    for code, k, v in steps:
        for state, outputs in zip((plain, lazy), seen, strict=True):
            exec(code, {**state, "k": k, "v": v, "out": lambda *values, to=outputs: to.append(copy.deepcopy(values))})
    assert (seen[1], copy.deepcopy(lazy), base) == (seen[0], plain, before)
    for edit in made.edits():
        apply_edit(edit, before)
    assert (before, list(before["d"])) == (plain, list(plain["d"]))


class Echo(Role):
    async def _act(self):
        return " and ".join(message.content for message in self.rc.news)


async def test_a_role_gets_what_is_put_to_it_in_the_turn_that_adds_it():
    class Host(Role):
        async def _act(self):
            (guest := Echo(watch=[])).put_message("before")
            self.rc.env.add_role(guest)
            guest.put_message("after")

    assert (await Team([Host()]).run(idea="Go.")).output == "before and after"
