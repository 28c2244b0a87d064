from rolebus.teams import debate
from rolebus.testing import ScriptedModel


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
