"""A chair leads a discussion among any roles."""

import pytest
from parts import Ask, role

from rolebus import Action, Agent, Environment, Message, Role, RunFailed, Team, UsageError
from rolebus.events import MessagePublished
from rolebus.teams import Chair, roundtable
from rolebus.testing import ScriptedModel


def model(agreed=(), chosen=()):
    agreed, chosen = iter(agreed), iter(chosen)

    def reply(request):
        title = request.schema and request.schema["title"]
        if title == "Agreement":
            return {"unsettled": "", "agreed": next(agreed, False)}
        if title == "NextSpeaker":
            return {"next": next(chosen), "question": "Why?"}
        if title == "Minutes":
            positions = dict.fromkeys(request.schema["$defs"]["Positions"]["properties"], "For.")
            lists = {"decisions": ["Open."], "next_steps": [], "open_points": ["Pay."]}
            return {"title": "Sundays", "summary": "We open.", "positions": positions, **lists}
        return f"{request.role} speaks."

    return ScriptedModel([reply] * 100)


def speakers(result):
    return "".join(message.sent_from for message in result.messages[1:] if message.sent_from != "Chair")


def table(**options):
    return roundtable([Role(name=name) for name in "ABC"], **options)


async def test_they_speak_in_turn_until_they_agree_and_the_output_is_the_minutes():
    result = await table(llm=(llm := model([False, True]))).run(idea="Open on Sundays?")
    assert (speakers(result), result.output.ended_by) == ("ABCABC", "agreement")
    assert str(result.output).startswith("# Sundays\n\nWe open.\n\n## Decisions\n\n- Open.\n\n## Open points")
    last = [str(request.messages) for request in llm.requests if request.role == "C"][-1]
    assert (last.count("A speaks."), last.count("Open on Sundays?")) == (2, 1)


@pytest.mark.parametrize(
    ("rule", "chosen", "spoke", "ended_by"),
    [
        ("in_turn", [], "ABCABC", "limit"),
        ("model", ["C", "A", "C", "nobody"], "CAC", "chair"),
        ({"B": ["A"], "A": ["B", "C"]}, ["B", "C"], "BABAC", "chair"),
        (lambda said: "B" if len(said) < 2 else None, [], "BB", "chair"),
    ],
)
async def test_each_way_of_choosing_the_speaker(rule, chosen, spoke, ended_by):
    result = await table(next_speaker=rule, rounds=2, llm=model(chosen=chosen)).run(idea="Go.")
    assert (result.success, speakers(result), result.output.ended_by) == (True, spoke, ended_by)


@pytest.mark.parametrize("rule", [{"A": ["Bb"]}, lambda said: "Bb"])
async def test_a_speaker_who_is_not_there_is_an_error(rule):
    with pytest.raises(RunFailed, match='"Bb", who is not at the table'):
        await table(next_speaker=rule).run(idea="Go.")
    with pytest.raises(UsageError, match="next_speaker is"):
        Chair(next_speaker="random")


async def test_any_role_hears_the_others_and_one_may_say_nothing():
    roles = [Agent(name="A"), role("B", "Hush", body=lambda _: None), Role(name="C", actions=[Ask])]
    await roundtable(roles, rounds=2, llm=(llm := model())).run(idea="Sundays?")
    prompts = {request.role: request.prompt for request in llm.requests}
    assert "C speaks." in prompts["A"] and all(text in prompts["C"] for text in ("Sundays?", "A speaks."))


async def test_a_chair_in_a_team_of_ones_own_hears_the_opening_statements():
    roles = [Role(name=name, actions=[Action(name="Say", instruction="Speak.")]) for name in "AB"]
    result = await Team([Chair(rounds=1), *roles], llm=model()).run(idea="Go.")
    assert (speakers(result), list(result.output.positions)) == ("ABAB", ["A", "B"])


async def test_a_person_takes_part_and_the_run_goes_on_after_a_restart():
    def team():
        return roundtable([Role(name="A")], humans=["Me"], rounds=1, llm=model(), ledger="runs.db")

    asked = (await team().run(idea="Sundays?", run_id="r")).questions[0].prompt
    assert "A speaks." in asked and asked.endswith("What do you say?")
    assert list((await team().run(run_id="r", answers="Not for me.")).output.positions) == ["A", "Me"]


async def test_a_person_can_break_in_or_steer_one_speaker_and_go_on_after_the_end():
    def break_in(event):
        if isinstance(event, MessagePublished) and event.message.id == "2:A:1":
            team.env.publish_message("Think of the staff.")
            team.steer("Be brief.", "C")

    team = table(llm=(llm := model([True, True])), hooks=[break_in])
    await team.run(idea="Sundays?", run_id="r")
    prompts = {request.role: str(request.messages) for request in llm.requests}
    assert all("Think of the staff." in prompts[name] for name in ("A", "B", "C", "Chair"))
    assert [name for name, prompt in prompts.items() if "Be brief." in prompt] == ["C"]
    assert speakers(await team.run(run_id="r", follow_up="And Mondays?")) == "ABCABCA"


async def test_the_chair_passes_on_nothing_that_it_hears_on_a_channel():
    class Wolf(Role):
        async def _act(self):
            return Message("A secret.", send_to="night")

    env = Environment(channels={"night": ["Wolf", "Chair"]})
    result = await roundtable([Wolf(), Role(name="V", actions=[Ask])], env=env, llm=(llm := model())).run(idea="Who?")
    assert result.success and "V" in speakers(result) and "secret" not in str([r.messages for r in llm.requests])
