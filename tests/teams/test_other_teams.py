from parts import action

from rolebus import Role
from rolebus.teams import brainstorm, debate
from rolebus.testing import ScriptedModel


async def test_brainstorm_ranks_every_viewpoint_even_one_that_the_model_forgets():
    names = ["Cook", "Vet", "Poet"]
    script = {name: [{"title": f"{name} {n}", "description": "Do it."} for n in (1, 2)] for name in names[:2]}
    script["Critic"] = [dict.fromkeys(names, "Too dear.")] * 2
    script["Moderator"] = [{"assessments": dict.fromkeys(names, "Fair."), "ranking": ["Vet", "Vet", "Cook"]}]
    poet = Role(name="Poet", actions=[action("Rhyme", lambda _: "A verse.")])
    with ScriptedModel(script) as model:
        team = brainstorm(llm=model, rounds=2, personas=dict.fromkeys(names, "You care."), roles={"poet": poet})
        result = await team.run(idea="pets")
    assert [(i.author, i.idea) for i in result.output.ideas] == [
        ("Vet", "Vet 2. Do it."),
        ("Cook", "Cook 2. Do it."),
        ("Poet", "A verse."),
    ]
    assert "Cook: Too dear." in [request for request in model.requests if request.role == "Cook"][1].prompt


async def test_a_long_debate_ends_itself():
    script = {side: [f"{side} {n}" for n in range(9)] for side in ("Pro", "Con")}
    with ScriptedModel({**script, "Judge": [{"reason": "Sharper.", "winner": "Con"}]}) as model:
        result = await debate(llm=model, rounds=9).run(idea="Tea beats coffee")
    assert (result.success, str(result.output), result.rounds) == (True, "Con wins. Sharper.", 27)
    assert "Pro said: Pro 0" in model.requests[-1].prompt and "Con said: Con 8" in model.requests[-1].prompt
    assert "Con said: Con 0" in model.requests[2].prompt


async def test_people_can_debate_and_judge():
    with ScriptedModel(["Tea is calm."]) as model:
        team = debate(llm=model, rounds=1, humans=["con", "judge"])
        result = await team.run(idea="Tea beats coffee")
        assert "Tea is calm." in result.questions[0].prompt
        for answer in ("Coffee works.", "It does.", "Con"):
            result = await team.run(answers=answer)
    assert str(result.output) == "Con wins. It does."
