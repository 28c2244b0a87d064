import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_teams import outcome, random_roles, reply_to

from rolebus import Limits, Message, Role, Team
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


@given(st.lists(st.text(min_size=1, max_size=80), min_size=1, max_size=8), st.data())
def test_a_stored_difference_gives_the_text_back(parts, data):
    old, new = ("".join(data.draw(st.lists(st.sampled_from(parts), max_size=30))) for _ in range(2))
    assert patched(old, difference(old, new)) == new
