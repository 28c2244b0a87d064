import pytest
from parts import Ask, role, said
from pydantic import BaseModel

from rolebus import Action, Role, RunFailed, Team, UsageError, ask_user
from rolebus.testing import ScriptedModel


@pytest.mark.parametrize("form", [lambda _: Ask, lambda _: Ask(), lambda model: Ask(llm=model)])
async def test_a_person_answers_instead_of_any_model(form):
    with ScriptedModel() as model:
        team = Team([Role(name="Me", is_human=True, actions=[form(model)]), role("B", "Say")], llm=model)
        result = await team.run(idea="Tea?", run_id="r")
        (question,) = result.questions
        assert (result.stop_reason, question.prompt, question.role) == ("waiting", "Tea?", "Me")
        assert said(result) == ["Tea?", "Say(Tea?)"]
        assert (await team.run(run_id="r")).questions == [question]
        with pytest.raises(UsageError, match=question.id):
            await team.run(run_id="r", answers={"wrong": "Yes"})
        result = await team.run(run_id="r", answers={question.id: "Yes"})
    assert (said(result), result.questions) == (["Tea?", "Yes", "Say(Tea?)"], [])


async def test_a_person_fills_in_a_typed_answer_field_by_field():
    class Order(BaseModel):
        drinks: list[str]
        table: int
        paid: bool = True

    class Take(Action):
        async def run(self):
            return await self._aask("Your order?", output=Order)

    team = Team([Role(is_human=True, actions=[Take])])
    result = await team.run(idea="x")
    for answer in ["tea", "four", "", "tea; milk", "4", "no"]:
        assert result.stop_reason == "waiting"
        result = await team.run(answers=answer)
    assert result.messages[-1].instruct_content == Order(drinks=["tea", "milk"], table=4, paid=False)


async def test_a_wait_cannot_be_swallowed():
    async def impatient(_):
        try:
            return await ask_user("Sure?")
        except BaseException:
            return "assumed yes"

    result = await Team([role("A", "Confirm", body=impatient)]).run(idea="x")
    assert (result.stop_reason, said(result)) == ("waiting", ["x"])


async def test_a_role_on_its_own_says_that_it_cannot_wait():
    with pytest.raises(RunFailed, match="Use a Team"):
        await Role(is_human=True, actions=[Ask]).run("Tea?")


@pytest.mark.parametrize("answers", [True, ["yes"]])
async def test_answers_of_another_type_are_refused_and_the_question_stays(answers):
    team = Team([role("Boss", "Approve", body=ask_user)])
    await team.run(idea="Go ahead?")
    with pytest.raises(UsageError, match="answers is text"):
        await team.run(answers=answers)
    assert (await team.run(answers="yes")).output == "yes"
