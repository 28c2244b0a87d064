"""A brainstorm loses no idea, ranks them whatever their order, and ends in a report."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from parts import action, role

from rolebus import Attachment, Role, UsageError
from rolebus.teams import brainstorm
from rolebus.teams.markdown import inline
from rolebus.teams.ranking import ideas_in
from rolebus.testing import ScriptedModel


def model(**fixed):
    """Each idea is "Idea N", and its every score N % 10 + 1. `fixed` has other replies, by their schema's title."""
    numbers = itertools.count(1)

    def reply(request):
        schema, prompt = request.schema, request.prompt
        named = {title: list(part.get("properties", ())) for title, part in schema.get("$defs", {}).items()}
        if (title := schema["title"]) in fixed:
            return fixed[title](request) if callable(fixed[title]) else fixed[title]
        if title == "Ideas":
            more = {"builds_on": [1, 2]} if "builds_on" in named["Idea"] else {}
            count = schema["properties"]["ideas"]["minItems"]
            return {
                "ideas": [{"title": f"Idea {next(numbers)}", "description": "Do it.", **more} for _ in range(count)]
            }
        if title == "Judgement":
            score = int(re.search(r"An idea: \D*(\d*)", prompt)[1] or 0) % 10 + 1
            return {"assessment": "Fair.", "scores": dict.fromkeys(named["Scores"], score)}
        standpoints = {name: f"As a {name} of bread." for name in named.get("Standpoints", ())}
        return {
            "Frame": {"title": "Bread", "standpoints": standpoints, "criteria": [], "details": []},
            "Directions": {"directions": ["rye", "spelt"]},
            "Twins": {"twins": []},
            "Comparison": {"difference": "None.", "same": True},
            "Objection": {"objection": "Too dear."},
            "Start": {"first_step": "Ask ten people.", "details": dict.fromkeys(named.get("Details", ()), "Visits.")},
            "Summary": {"summary": "Start small."},
        }[title]

    return ScriptedModel([reply] * 500)


def asked(llm, title):
    return [request for request in llm.requests if request.schema["title"] == title]


async def test_every_idea_of_three_rounds_is_in_the_report():
    result = await brainstorm(ideas=18, rounds=3, llm=(llm := model())).run(idea="Sell more bread.")
    report, ideas = str(result.output), result.output.ideas
    assert result.success and sorted(int(idea.title[5:]) for idea in ideas) == [*range(1, 19)]
    assert [idea.score for idea in ideas] == sorted((idea.score for idea in ideas), reverse=True)
    top, appendix = report.split("## Appendix", 1)
    assert (
        top.startswith("# Bread\n\nStart small.") and "| Rank | Idea | Impact | Feasibility | Novelty | Score |" in top
    )
    assert top.count("**Objection:** Too dear.") == top.count("**First step:** Ask ten people.") == 5
    assert appendix.count("Objection: Too dear.") == 13
    alone, building = asked(llm, "Ideas")[:3], asked(llm, "Ideas")[3:]
    assert all("rye" in each.prompt and "of bread" in each.prompt and "Idea 1" not in each.prompt for each in alone)
    assert all("14. Idea 14" in each.prompt for each in building)


async def test_twins_are_merged_with_credit_to_both_but_only_if_they_are_the_same():
    def same(request):
        return {"difference": "-", "same": "Idea 3" not in request.prompt}

    llm = model(Twins={"twins": [[2, 1, 3], [1, 4], [1, 99]]}, Comparison=same)
    result = await brainstorm(ideas=4, llm=llm).run(idea="Bread")
    by_title = {idea.title: idea for idea in result.output.ideas}
    assert by_title.keys() == {"Idea 1", "Idea 3", "Idea 4"}
    assert (by_title["Idea 1"].authors, by_title["Idea 4"].builds_on) == (["Visionary", "Pragmatist"], [1])
    assert "**Also proposed by:** Pragmatist: Idea 2. Do it." in str(result.output)


async def test_the_ranking_does_not_depend_on_the_order_of_the_ideas():
    rankings = set()
    for order in itertools.permutations(["Tea 3", "Jam 13", "Rye 7"]):
        seats = {
            name: role(name, name, body=lambda _, text=text: text) for name, text in zip("ABC", order, strict=True)
        }
        team = brainstorm(personas=dict.fromkeys("ABC", ""), roles=seats, rounds=1, llm=(llm := model()))
        titles = tuple(idea.title for idea in (await team.run(idea="Bread")).output.ideas)
        rankings.add((titles, frozenset(request.prompt for request in asked(llm, "Judgement"))))
    assert [titles for titles, _ in rankings] == [("Rye 7", "Jam 13", "Tea 3")]


async def test_criteria_come_from_the_argument_with_weights_or_else_from_the_topic():
    judged = {"assessment": "Fair.", "scores": {"impact": 10, "effort": 2}}
    team = brainstorm(ideas=2, criteria={"impact": 3, "effort": 1}, llm=model(Judgement=judged))
    assert (await team.run(idea="Bread")).output.ideas[0].score == 8
    frame = {"title": "Bread", "criteria": ["impact", "effort"], "details": ["metric", "target group"]}
    frame["standpoints"] = dict.fromkeys(["Visionary", "Pragmatist", "Advocate"], "Any.")
    report = str((await brainstorm(ideas=2, llm=model(Frame=frame)).run(idea="Bread. Give metrics.")).output)
    assert "| Impact | Effort | Score |" in report and "**Metric:** Visits." in report and "Target" not in report


async def test_a_follow_up_sees_the_ranking_after_a_restart_and_its_idea_is_shown_wherever_it_ranks():
    llm, brief = model(FollowUp={"new_ideas": 1, "criteria": []}), Attachment("brief.txt", b"We bake at night.")
    await brainstorm(ideas=9, llm=llm, ledger="runs.db").run(idea="Bread", run_id="r", attachments=[brief])
    result = await brainstorm(ideas=9, llm=llm, ledger="runs.db").run(run_id="r", follow_up="Combine the top two")
    prompt = asked(llm, "Ideas")[-1].prompt
    assert all(text in prompt for text in ("1. Idea 9", "2. Idea 8", "Combine the top two", "We bake at night."))
    assert len(asked(llm, "Judgement")) == 10 and result.output.ideas[-1].builds_on == [9, 8]
    assert "### 10. Idea 10\n\nDo it. *From Visionary, building on no. 1, no. 2.*" in str(result.output)
    assert (await brainstorm(ideas=9, ledger="runs.db").replay("r")).difference is None


async def test_a_follow_up_can_rank_the_same_ideas_by_other_criteria():
    team = brainstorm(ideas=3, llm=model(FollowUp={"new_ideas": 0, "criteria": [{"name": "cost", "weight": 1}]}))
    await team.run(idea="Bread", run_id="r")
    result = await team.run(run_id="r", follow_up="Rank them by cost.")
    assert [list(idea.scores) for idea in result.output.ideas] == [["cost"]] * 3


async def test_a_follow_up_can_change_the_weights_without_new_scores():
    criteria = [{"name": "Impact", "weight": 1}, {"name": "effort", "weight": 3}]
    judged = {"assessment": "Fair.", "scores": {"impact": 9, "effort": 1}}
    llm = model(Judgement=judged, FollowUp={"new_ideas": 0, "criteria": criteria})
    await (team := brainstorm(ideas=2, criteria=["impact", "effort"], llm=llm)).run(idea="Bread", run_id="r")
    result = await team.run(run_id="r", follow_up="Weigh effort three times as much.")
    assert ([idea.score for idea in result.output.ideas], len(asked(llm, "Judgement"))) == ([3, 3], 2)


async def test_people_take_part_in_plain_words():
    team = brainstorm(ideas=3, humans=["Me", "critic"], llm=model())
    result = await team.run(idea="Bread")
    for answer in ("A van\nA loyalty card", "pass", "4: Parking is scarce."):
        assert "JSON" not in result.questions[0].prompt
        result = await team.run(answers=answer)
    mine = {idea.title: idea.objection for idea in result.output.ideas if idea.author == "Me"}
    assert (len(result.output.ideas), mine) == (5, {"A van": "", "A loyalty card": "Parking is scarce."})


async def test_roles_of_the_users_own_may_answer_in_plain_text_or_not_at_all():
    seats = {"Poet": role("Poet", "Rhyme", body=lambda _: "Ideas:\n- A verse\n- A song")}
    seats |= {
        "advocate": role("Mute", "Hush", body=lambda _: None),
        "critic": role("Cy", "Carp", body=lambda _: "All bad."),
    }
    result = await brainstorm(ideas=4, rounds=1, roles=seats, llm=model()).run(idea="Bread")
    assert {idea.title for idea in result.output.ideas if idea.author == "Poet"} == {"A verse", "A song"}
    assert "## Objections\n\nAll bad." in str(result.output)


async def test_a_moderator_of_the_users_own_hears_the_ideas_and_the_objections():
    own = Role(name="Mo", actions=[action("Pick")])
    output = (await brainstorm(ideas=3, roles={"moderator": own}, llm=model()).run(idea="Bread")).output
    assert "Advocate: - Idea 3. Do it." in output and "3: Too dear." in output


@pytest.mark.parametrize(
    "options", [{"ideas": 0}, {"ideas": 101}, {"criteria": {"cost": 0}}, {"criteria": [3]}, {"humans": ["Critc"]}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options)).replace("humans", 'Did you mean "Critic"')):
        brainstorm(**options)


@given(st.text("ab1 .)-_*#>|[](<`\\!\n=+~", min_size=1).filter(str.strip))
def test_words_stay_text_in_the_report(text):
    parser = MarkdownIt().enable("table")
    for page in (inline(text), f"| a |\n|---|\n| {inline(text)} |", f"- {inline(text)}"):
        parts = [token for token in parser.parse(page) if token.type == "inline"][-1].children
        assert [(part.type, part.content) for part in parts] == [("text", " ".join(text.split()))]


@given(
    st.lists(st.sampled_from(["A van", "Tea, jam: both", "3 loaves"]), min_size=1),
    st.sampled_from(["- ", "1. ", "2) "]),
)
def test_each_item_of_a_list_is_an_idea(items, mark):
    text = "\n".join(f"{mark}{item}" for item in items)
    assert [idea.title for idea in ideas_in(f"My ideas:\n{text}")] == items
    assert [idea.title for idea in ideas_in(f"First this\n{text}")] == ["First this", *items]
