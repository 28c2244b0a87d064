"""Typed answers, handoffs, and guidance for roles without a tool loop."""

from datetime import date
from typing import Literal

import pytest
from parts import Ask
from pydantic import BaseModel

from rolebus import Action, Agent, Limits, Role, Team, UsageError, ask_user
from rolebus.testing import ScriptedModel, ToolCall


class City(BaseModel):
    name: str
    people: int


PARIS = City(name="Paris", people=2)


def lookup(order: int) -> str:
    """Finds an order."""
    return f"order {order} was paid twice"


@pytest.mark.parametrize(
    ("kind", "reply", "output"),
    [
        (City, ToolCall("final_answer", name="Paris", people=2), PARIS),
        (City, '{"name": "Paris", "people": 2}', PARIS),
        (City, 'Here:\n```json\n{"name": "Paris", "people": "2"}\n```', PARIS),
        (list[int], "[1, 2]", [1, 2]),
        (list[City], ToolCall("final_answer", answer=[PARIS.model_dump()]), [PARIS]),
        (bool, "false", False),
        (Literal["yes", "no"], "yes", "yes"),
        (date, ToolCall("final_answer", answer="2020-01-02"), date(2020, 1, 2)),
    ],
)
async def test_a_typed_answer_takes_no_further_call(kind, reply, output):
    with ScriptedModel([ToolCall("lookup", order=1), reply]) as model:
        await Agent(tools=[lookup], output_type=kind, llm=model, ledger="runs.db").solve("Which?", run_id="r")
    assert (await Agent(tools=[lookup], output_type=kind, ledger="runs.db").solve(run_id="r")).output == output


async def test_an_answer_of_another_type_goes_back_with_the_reason():
    with ScriptedModel(["It is Paris.", ToolCall("final_answer", name="Paris"), PARIS.model_dump_json()]) as model:
        assert (await Agent(output_type=City, llm=model).solve("Which?")).output == PARIS
    assert "no complete JSON" in model.requests[1].prompt and "people" in model.requests[2].messages[-1]["content"]
    with pytest.raises(UsageError, match="output_type"):
        Agent(output_type=3)


def desk(model, **options):
    billing = Agent(name="Billing", desc="Handles payments.", tools=[lookup])
    front = Agent(name="Front", handoffs=[billing], llm=model, **options)
    billing.handoffs = [front]
    return front


async def test_the_agent_that_gets_a_conversation_keeps_it_for_the_session_until_it_passes_it_on():
    script = {
        "Front": [ToolCall("transfer_to_billing", note="It is about order 7."), "We open at nine.", "Goodbye."],
        "Billing": [ToolCall("lookup", order=7), "Refunded.", "Tomorrow.", ToolCall("transfer_to_front")],
    }
    with ScriptedModel(script) as model:
        asked = ["I paid twice.", "When?", "When do you open?", "Thanks."]
        results = [await desk(model, ledger="runs.db", session="s").solve(text) for text in asked]
    assert [f"{result.messages[-1].role}: {result.output}" for result in results] == [
        *("Billing: Refunded.", "Billing: Tomorrow.", "Front: We open at nine.", "Front: Goodbye.")
    ]
    first, _, later, _ = (request for request in model.requests if request.role == "Billing")
    assert all(text in first.prompt for text in ("I paid twice.", "It is about order 7."))
    assert (
        "order 7 was paid twice" in str(later.messages)
        and {"role": "assistant", "content": "Refunded."} in later.messages
    )
    assert (await desk(None, ledger="runs.db").as_team().replay(results[1].run_id)).difference is None


async def test_without_a_session_each_task_starts_at_the_first_agent_and_a_typed_answer_comes_through():
    typed = Agent(name="Atlas", output_type=City)
    with ScriptedModel({"Front": [ToolCall("transfer_to_atlas"), "Hello."], "Atlas": [PARIS]}) as model:
        front = Agent(name="Front", handoffs=[typed], llm=model)
        assert [(await front.solve(task)).output for task in ("Which?", "Hi.")] == [PARIS, "Hello."]


async def test_what_tools_gave_goes_with_the_conversation_and_the_answer_has_the_first_agents_type():
    to_billing, to_front = ToolCall("transfer_to_billing"), ToolCall("transfer_to_front")
    script = {"Front": [to_billing, to_billing], "Billing": [[ToolCall("lookup", order=7), to_front], PARIS]}
    with ScriptedModel(script) as model:
        assert (await desk(model, output_type=City).solve("I paid twice.")).output == PARIS
    assert ["order 7 was paid twice" in str(request.messages) for request in model.requests] == [0, 0, 1, 1]


async def test_in_a_team_the_hired_agent_is_the_sender_whoever_answers():
    with ScriptedModel([ToolCall("transfer_to_billing"), "Refunded.", "Noted."]) as model:
        clerk = Role(name="Clerk", actions=[Ask], watch="Front", wait_for=["Front"])
        result = await Team([desk(model), clerk], llm=model).run(idea="I paid twice.")
    assert [(said.sent_from, said.role) for said in result.messages[1:]] == [("Front", "Billing"), ("Clerk", "Clerk")]


async def test_agents_that_only_pass_it_back_and_forth_stall():
    script = {"Front": [ToolCall("transfer_to_billing")] * 9, "Billing": [ToolCall("transfer_to_front")] * 9}
    result = await desk(ScriptedModel(script)).solve("Help.")
    assert result.stop_reason == "stalled" and "passed on 10 times" in result.error


class Thrice(Action):
    async def run(self, text: str):
        return "".join([await self._aask("One."), await self._aask("Two."), await ask_user("Go on?")])


async def test_guidance_reaches_the_next_call_of_a_role_without_a_loop_and_no_call_is_paid_twice():
    def first(request):
        team.steer("Be brief.")
        return "a"

    def build(model):
        return Team([Role(name="Ann", actions=[Thrice, Ask], react_mode="by_order")], llm=model, ledger="runs.db")

    with ScriptedModel([first, "b", "c"]) as model:
        await (team := build(model)).run(idea="Go.", run_id="r")
        (team := build(model)).steer("In French.", "Ann")
        result = await team.run(run_id="r", answers="Yes.")
    told = [
        [text in request.messages[0]["content"] for text in ("Be brief.", "In French.")] for request in model.requests
    ]
    assert (told, result.warnings) == ([[False, False], [True, False], [True, True]], [])
    assert (await build(None).replay("r")).difference is None


async def test_guidance_for_nobody_in_particular_goes_to_a_tool_loop_if_the_team_has_one():
    with ScriptedModel(["a", "b"]) as model:
        team = Team([Role(name="Ann", actions=[Ask]), Agent(name="Bo", watch=Ask)], llm=model, limits=Limits())
        team.steer("Be brief.")
        await team.run(idea="Go.")
    assert ["Be brief." in str(request.messages) for request in model.requests] == [False, True]
