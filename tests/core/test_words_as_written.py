"""Choices, labels and typed text in the forms that models and terminals really give."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parts import Ask, action, said

from rolebus import Action, Agent, Message, Role, Team, ask_user
from rolebus.roles.choices import stated_choice
from rolebus.testing import ScriptedModel


async def chosen(*replies):
    with ScriptedModel(replies) as model:
        cook = Role(actions=[action("ChopOnions"), action("Boil"), action("盛付")], llm=model)
        result = await cook.run("x")
    return result and result.cause_by


@pytest.mark.parametrize(
    ("reply", "name"),
    [
        ("### Next action:\n`chop_onions`", "ChopOnions"),
        ("I'll choose Boil because the water is cold.", "Boil"),
        ("ChopOnions is behind us.\n\n**Action:** boil", "Boil"),
        ("<action>Boil</action>", "Boil"),
        ('{"next": "BOIL"}', "Boil"),
        ("{action: Boil}", "Boil"),
        ("<reasoning>Next: ChopOnions.</reasoning>Boil", "Boil"),
        ("下一步：盛付。", "盛付"),
        ("Next: **Done**", None),
    ],
)
async def test_a_choice_in_the_models_own_format_is_taken(reply, name):
    assert await chosen(reply) == name


@pytest.mark.parametrize(
    "reply",
    [
        "Not Boil.",
        "Already finished:\n- Boil",
        "Boil is done",
        "Should I Boil?",
        "Boil or ChopOnions",
        "Next: Boil\nNext: ChopOnions",
        "Done. Now we can turn to Boil at last",
        "Next: Boiler",
    ],
)
async def test_a_doubtful_choice_is_asked_for_again(reply):
    assert await chosen(reply, '{"action": "盛付"}') == "盛付"


@given(st.lists(st.text("xyzжя", min_size=1), min_size=1, unique=True), st.sampled_from(["**", "`", '"', ""]))
def test_any_name_can_be_stated_and_none_is_taken_when_it_is_denied(names, mark):
    name = f"{mark}{names[0].upper()}{mark}"
    assert stated_choice(f"Next step: {name}.", names, "done") == names[0]
    assert stated_choice(f"Next step: not {name}.", names, "done") is None


@pytest.mark.parametrize("as_agent", [False, True])
@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("Ida: Yes.", "Yes."),
        ("**Ida:** Yes.", "Yes."),
        ("**Ida**: **Yes.**", "**Yes.**"),
        ("[Ida]: Ida (Critic):\nYes.", "Yes."),
        ("Ida：はい", "はい"),
        ("Idaho: Boise", None),
        ("Ida::new()", None),
        ("Ida: Hello.\nTom: Hi.", None),
    ],
)
async def test_a_speaker_is_named_once(reply, kept, as_agent):
    ida = Agent(name="Ida") if as_agent else Role(name="Ida", actions=[Action(name="Say", instruction="Speak.")])
    with ScriptedModel([reply]) as model:
        result = await Team([ida, Role(name="Peer")], llm=model).run(idea="x")
    assert said(result)[-1] == (kept or reply)


async def test_an_agent_that_is_alone_may_begin_with_its_name():
    result = await Agent(name="Verdict", llm=ScriptedModel(["Verdict: guilty"])).solve("x")
    assert result.output == "Verdict: guilty"


async def test_half_a_character_in_an_idea_an_answer_or_a_prompt_reaches_the_model_as_a_mark(server):
    class Confirm(Action):
        async def run(self, idea: str):
            return f"{idea} {await ask_user('Sure?')} {await self._aask('c' + broken)}"

    broken = "ü".encode()[:1].decode(errors="surrogateescape")
    server.replies = ["Yes.", "Good."]
    team = Team([Role(actions=[Confirm, Ask], react_mode="by_order")], llm=server.llm(), ledger="runs.db")
    await team.run(idea=f"a{broken}", run_id="r")
    assert (await team.run(idea=f"a{broken}", run_id="r", answers=f"b{broken}")).output == "Good."
    assert [request["messages"][-1]["content"] for request in server.requests] == ["c\ufffd", "a\ufffd b\ufffd Yes."]


@given(st.text(), st.text(st.characters(min_codepoint=0xD7F0, max_codepoint=0xE010, exclude_categories=[])))
def test_characters_that_came_in_pieces_are_joined_and_any_text_can_be_sent(text, junk):
    assert Message(text.encode().decode("ascii", "surrogateescape")).content == text
    assert Message("\ud83d\ude42").content == "🙂"
    assert Message(f"{text}.{junk}").content.encode().startswith(text.encode())
