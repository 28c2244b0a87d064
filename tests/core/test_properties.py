import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parts import action
from random_teams import outcome, random_roles, reply_to

from rolebus import AnyOf, Limits, Message, Role, Team
from rolebus.ledger.delta import difference, patched
from rolebus.testing import ScriptedModel


def model_with_delays(seed):
    delays = random.Random(seed)

    async def reply(request):
        for _ in range(delays.choice([0, 0, 1, 3, 10, 40])):
            await asyncio.sleep(0)
        return reply_to(request.messages, request.schema)

    return ScriptedModel([reply] * 5000, usage=(1, 0))


async def uninterrupted(seed, delays):
    roles, model = random_roles(seed), model_with_delays(delays)
    return outcome(await Team(roles, llm=model).run(3, "go"), roles), len(model.requests)


@pytest.mark.parametrize("seed", range(25))
async def test_random_teams_under_random_delays_give_one_transcript(seed):
    first = await uninterrupted(seed, 0)
    assert len(first[0]["messages"]) > 2
    for delays in (1, 2):
        assert await uninterrupted(seed, delays) == first


@pytest.mark.parametrize("seed", range(15))
async def test_a_run_stopped_again_and_again_ends_the_same_for_the_same_price(seed):
    roles, model, pick = random_roles(seed), model_with_delays(seed), random.Random(seed)
    team = Team(roles, llm=model)
    result = None
    while result is None or result.stop_reason == "budget":
        team.limits = Limits(max_tokens=len(model.requests) + pick.randint(1, 12))
        result = await team.run(3, "go", run_id="r")
        if pick.random() < 0.5:
            # Another run in between makes the next round of the loop rebuild this one from its ledger.
            await team.run(0, "another")
    assert (outcome(await team.run(3, run_id="r"), roles), len(model.requests)) == await uninterrupted(seed, 0)


CAUSES = st.sets(st.sampled_from("abc"))
NAMES = ["R0", "R1", "R2"]


class Even(Role):
    async def _observe(self):
        self.woke = True
        return 0


class Odd(Even):
    pass


@given(
    st.lists(st.tuples(CAUSES, st.one_of(CAUSES, st.just("all"))), min_size=3, max_size=3),
    st.sampled_from("abc"),
    st.sets(st.sampled_from([*NAMES, "<all>", "<none>", "Odd", "Even"]), min_size=1),
)
def test_routing_is_what_the_rule_says(rules, cause, send_to):
    roles = [(Odd if n % 2 else Even)(name=NAMES[n], watch=watch, sees=sees) for n, (watch, sees) in enumerate(rules)]
    Team(roles).run_sync(idea=Message("x", cause_by=cause, send_to=send_to))
    for role, (watch, sees) in zip(roles, rules, strict=True):
        broadcast = bool(send_to & {"<all>", "Even", type(role).__name__})
        wakes = role.name in send_to or (broadcast and cause in watch)
        enters = wakes or (broadcast and (sees == "all" or cause in sees))
        assert (hasattr(role, "woke"), len(role.get_memories())) == (wakes, enters)


@given(st.lists(st.one_of(st.sampled_from(NAMES), st.sets(st.sampled_from([*NAMES, "Odd", "Even"]), min_size=1))))
def test_any_of_is_what_the_rule_says(orders):
    class Boss(Role):
        async def _act(self):
            for order in orders:
                self.publish_message(Message(send_to=order if isinstance(order, str) else AnyOf(*order)))

    workers = [(Odd if n % 2 else Even)(name=NAMES[n], watch=[]) for n in (2, 0, 1)]
    given = []
    for order in orders:
        wanted = {order} if isinstance(order, str) else order
        fit = [role.name for role in workers if wanted & {role.name, "Even", type(role).__name__}]
        given.append(min(fit, key=given.count))
    result = Team([Boss(), *workers]).run_sync(idea="x")
    assert [message.send_to for message in result.messages[1:]] == [{name} for name in given]


@given(st.lists(st.tuples(st.sampled_from("abc"), CAUSES, st.booleans(), st.booleans()), min_size=1, max_size=5))
def test_an_idle_wait_is_what_the_rule_says(rules):
    turns = []

    class Noter(Role):
        async def _act(self):
            turns.append(int(self.name))

    does = {cause: action(cause) for cause in "abc"}
    roles = [
        Noter(name=str(n), actions=[does[cause]], watch=watch, wait_for="idle" if waits else None)
        for n, (cause, watch, waits, _) in enumerate(rules)
    ]
    news = {0} | {n for n, rule in enumerate(rules) if rule[3]}
    result = Team(roles).run_sync(idea="x", send_to=[str(n) for n in news])
    expected = []
    while ready := [n for n in sorted(news) if not (rules[n][2] and {rules[m][0] for m in news - {n}} & rules[n][1])]:
        expected += ready
        news -= {*ready}
    assert (turns, result.pending) == (expected, [str(n) for n in sorted(news)])
    assert result.stop_reason == ("stalled" if news else "completed")


@given(st.lists(st.text(min_size=1, max_size=80), min_size=1, max_size=8), st.data())
def test_a_stored_difference_gives_the_text_back(parts, data):
    old, new = ("".join(data.draw(st.lists(st.sampled_from(parts), max_size=30))) for _ in range(2))
    assert patched(old, difference(old, new)) == new
