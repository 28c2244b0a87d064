import asyncio

import pytest
from parts import Ask, role, said

from rolebus import Action, Limits, Price, Role, RunFailed, Team, UsageError, UserRequirement
from rolebus.testing import ScriptedModel


def four_cents(count, **settings):
    return ScriptedModel([f"r{n}" for n in range(count)], usage=(40_000, 0), price=Price(1, 1), **settings)


class Four(Action):
    async def run(self):
        return " ".join([await self._aask(f"q{n}") for n in range(4)])


class Swallow(Action):
    catches: type = Exception

    async def run(self):
        replies = []
        for n in range(4):
            try:
                replies.append(await self._aask(f"q{n}"))
            except self.catches:
                replies.append("made up")
        return " ".join(replies)


class Gather(Action):
    async def run(self):
        replies = await asyncio.gather(*(self._aask(f"q{n}") for n in range(4)), return_exceptions=True)
        return " ".join(map(str, replies))


class Group(Action):
    async def run(self):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._aask(f"q{n}")) for n in range(4)]
        return " ".join(task.result() for task in tasks)


@pytest.mark.parametrize("work", [Four(), Swallow(), Swallow(catches=BaseException), Gather(), Group()], ids=str)
async def test_no_call_starts_past_the_budget_and_the_run_resumes(work):
    with four_cents(4, max_concurrency=1) as model:
        team = Team([Role(actions=[work])], llm=model, investment=0.05)
        result = await team.run(idea="x", run_id="r")
        assert (result.stop_reason, result.usage.cost, said(result), len(model.requests)) == ("budget", 0.08, ["x"], 2)
        team.invest(3)
        result = await team.run(run_id="r")
    assert (result.output, result.usage.cost, team.limits.max_cost) == ("r0 r1 r2 r3", 0.16, 3)


async def test_calls_that_queue_for_the_model_are_checked_when_their_place_comes():
    model = ScriptedModel([lambda _: asyncio.sleep(0.001, "r")] * 9, usage=(10, 0), max_concurrency=2)
    team = Team([Role(name=f"R{n}", actions=[Ask]) for n in range(9)], llm=model, limits=Limits(max_tokens=10))
    result = await team.run(idea="x")
    assert (result.stop_reason, result.usage.total_tokens, len(result.pending)) == ("budget", 10, 8)


async def test_usage_belongs_to_a_run_not_to_the_model():
    with ScriptedModel(["r"] * 4, usage=(7, 3)) as model:
        team = Team([Role(name=name, actions=[Ask], llm=model) for name in "AB"])
        for _ in range(2):
            usage = (await team.run(idea="x")).usage
            assert (usage.total_tokens, usage.by_role["A"].input_tokens, usage.by_role["B"].output_tokens) == (20, 7, 3)


async def test_steps_count_actions_and_calls():
    model = four_cents(4)
    result = await Team([Role(actions=[Four])], llm=model, limits=Limits(max_steps=3)).run(idea="x")
    assert (result.stop_reason, len(model.requests)) == ("max_steps", 2)
    assert [(step.kind, step.success) for step in result.steps] == [("model", True), ("model", True), ("action", False)]


async def test_the_actions_of_a_turn_that_is_entered_again_count_once():
    with four_cents(5) as model:
        team = Team([Role(actions=[Ask] * 5, react_mode="by_order")], llm=model, limits=Limits(max_steps=8))
        assert (await team.run(idea="x", run_id="r")).stop_reason == "max_steps"
        await team.run(0, "another run, so that the first is rebuilt from its ledger")
        team.limits = Limits(max_steps=9)
        assert (await team.run(run_id="r")).stop_reason == "max_steps"
        team.limits = Limits(max_steps=10)
        assert (await team.run(run_id="r")).success


async def test_a_teams_limits_hold_when_its_environment_is_run():
    team = Team([Role(actions=[Four])], llm=four_cents(4), investment=0.05)
    team.env.publish_message("x")
    assert (await team.env.run()).stop_reason == "budget"


@pytest.mark.parametrize("limit", ["timeout_seconds", "step_timeout_seconds"])
async def test_time_limits_stop_a_role_that_hangs_even_if_it_swallows_that(limit):
    async def hang(_):
        try:
            await asyncio.Event().wait()
        except BaseException:
            return "swallowed"

    team = Team([role("Stuck", "Hang", body=hang), role("Fine", "Say")], limits=Limits(**{limit: 0.2}))
    result = await team.run(idea="x")
    assert (result.stop_reason, said(result)) == ("timeout", ["x", "Say(x)"])
    assert "Stuck" in result.error
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_loop_that_never_suspends_still_times_out():
    pair = [role("A", "Ping", [UserRequirement, "Pong"], body=str), role("B", "Pong", "Ping", body=str)]
    assert (await Team(pair, limits=Limits(timeout_seconds=0.05)).run(None, "x")).stop_reason == "timeout"


async def test_a_roles_own_timeout_error_is_an_error():
    def expire(_):
        raise TimeoutError("the database")

    with pytest.raises(RunFailed, match="the database"):
        await Team([role("A", "Query", body=expire)], limits=Limits(timeout_seconds=60, step_timeout_seconds=60)).run(
            idea="x"
        )


async def test_a_team_inside_a_turn_shares_the_gate():
    helper = Role(name="Helper", actions=[Four])

    async def delegate(text):
        return (await Team([helper]).run(idea=text)).output

    with four_cents(4) as model:
        team = Team([role("Boss", "Delegate", body=delegate)], llm=model, investment=0.05)
        assert (await team.run(idea="x")).stop_reason == "budget"
        assert helper.get_memories() == []
        team.invest(1)
        result = await team.run()
    assert (result.output, result.usage.by_role["Helper"].cost) == ("r0 r1 r2 r3", 0.16)


async def test_an_inner_teams_own_limit_stops_only_it():
    async def delegate(text):
        return str((await Team([Role(actions=[Four])], investment=0.01).run(idea=text)).stop_reason)

    result = await Team([role("Boss", "Delegate", body=delegate)], llm=four_cents(1)).run(idea="x")
    assert (result.stop_reason, result.output, result.usage.cost) == ("completed", "budget", 0.04)


@pytest.mark.parametrize("value", [-1, float("nan"), "5", True])
def test_a_bad_limit_is_named(value):
    with pytest.raises(UsageError, match="max_cost"):
        Limits(max_cost=value)
