"""What a call is charged, and how much of a long conversation a server's cache can serve."""

import json
import os
import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Raw, completion
from protocols import Said, answering

from rolebus import Action, Agent, Limits, Price, Role
from rolebus.llm.window import first_kept
from rolebus.testing import ScriptedModel, ToolCall


async def usage_of(server, model, usage, *, price=None, **fields):
    server.replies = [Raw(completion("ok", usage={"prompt_tokens": 1000, "completion_tokens": 100} | usage) | fields)]
    return (await Agent(llm=server.llm(model, price=price)).solve("q")).usage


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"total_tokens": 1174}, (1000, 174, 0)),
        ({"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 60}}, (1000, 100, 0)),
        ({"total_tokens": 6100, "cache_read_input_tokens": 5000}, (6000, 100, 5000)),
        ({"num_cached_tokens": 32}, (1000, 100, 32)),
    ],
)
async def test_thinking_and_cached_tokens_are_counted_wherever_they_stand(server, usage, counts):
    usage = await usage_of(server, "m", usage)
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == counts


async def test_a_stated_cost_beats_the_list_and_the_users_price_beats_both(server):
    assert (await usage_of(server, "gpt-4o", {"cost": 0.04})).cost == 0.04
    own_key = {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}
    assert (await usage_of(server, "unlisted", own_key)).cost == pytest.approx(0.21)
    assert (await usage_of(server, "gpt-4o", {"cost": 0.04}, price=Price(1, 0))).cost == 0.001


@pytest.mark.parametrize(("tier", "factor"), [("default", 1), ("priority", 2), ("flex", 0.5)])
async def test_a_tier_has_its_own_price(server, tier, factor):
    assert (await usage_of(server, "gpt-5", {}, service_tier=tier)).cost == pytest.approx(factor * 0.00225)


async def test_cache_writes_have_their_listed_price(server):
    server.default = answering("anthropic", Said("ok"))
    result = await Agent(llm=server.llm("claude-sonnet-4-5", provider="anthropic")).solve("q")
    assert result.usage.cost == pytest.approx((100 * 3 + 600 * 0.3 + 300 * 3.75 + 50 * 15) / 1e6)


async def test_a_money_limit_works_on_an_unlisted_model_whose_router_states_costs(server):
    server.default = Raw(completion("ok", usage={"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.002}))
    result = await Agent(llm=server.llm("acme/new", provider="openrouter"), limits=Limits(max_cost=1)).solve("q")
    assert (result.output, result.usage.cost) == ("ok", 0.002)
    server.default = "ok"
    assert (await Agent(llm=server.llm("acme/new", provider="openrouter")).solve("q")).usage.cost is None


def share_in_cache(model):
    texts = [json.dumps(request.messages) for request in model.requests]
    assert "left out" in texts[-1]
    shared = sum(len(os.path.commonprefix(pair)) for pair in pairwise(texts))  # noqa: RUF071
    return shared / sum(map(len, texts))


@pytest.mark.parametrize(("chars", "least"), [(1200, 0.95), (2400, 0.92), (4000, 0.85)])
async def test_a_long_loop_mostly_repeats_the_request_before(chars, least):
    sizes = random.Random(chars)

    async def read(page: int) -> str:
        return f"{page} " + "x" * sizes.randint(chars // 2, chars * 3 // 2)

    with ScriptedModel([*(ToolCall("read", page=page) for page in range(150)), "done"]) as model:
        await Agent(tools=[read], llm=model, limits=Limits(max_iterations=None)).solve("Read it all.")
    print(share := share_in_cache(model))
    assert share >= least and all("Read it all." in request.messages[0]["content"] for request in model.requests)


async def test_so_does_a_long_conversation():
    with ScriptedModel([f"{n} " + "word " * 400 for n in range(150)]) as model:
        talker = Role(actions=[Action(name="Talk", instruction="Go on.")], llm=model)
        for n in range(150):
            await talker.run(f"message {n}")
    print(share := share_in_cache(model))
    assert share >= 0.9


@given(st.lists(st.integers(0, 60), min_size=2), st.integers(0, 100))
def test_a_history_fits_and_keeps_its_start_for_as_long_as_that_fits(sizes, room):
    first, before = first_kept(sizes, room), first_kept(sizes[:-1], room)
    assert sum(sizes[first:]) <= room or first == len(sizes) - 1
    assert first == before if sum(sizes[before:]) <= room else before < first < len(sizes)
