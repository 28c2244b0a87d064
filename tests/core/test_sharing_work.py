"""A lead shares out work with AnyOf, and a tester waits until the engineers are idle."""

import pytest
from parts import Ask, action, role, said

from rolebus import Action, AnyOf, Limits, Message, Role, RunFailed, Runs, Team, UsageError, ask_user
from rolebus.testing import ScriptedModel
from rolebus.tools import Execution

Build = action("Build")


class Engineer(Role):
    pass


class Senior(Engineer):
    pass


class Lead(Role):
    """Hands out each word of its news as a task."""

    async def _act(self):
        for task in " ".join(message.content for message in self.rc.news).split():
            self.publish_message(Message(task, send_to=AnyOf(Engineer)))
            if task.endswith("?"):
                await ask_user(task)


def engineers(**fields):
    fields = {"actions": [Build], "watch": [], **fields}
    return [Engineer(name="Bo", **fields), Senior(name="Ann", **fields)]


def given(result, sender="Lead"):
    return [" ".join(sorted(message.send_to)) for message in result.messages if message.sent_from == sender]


async def test_tasks_go_round_the_engineers_in_hire_order():
    team = Team([Lead(), *engineers(each=True)])
    result = await team.run(idea="a b c")
    assert given(result) == ["Bo", "Ann", "Bo"]
    assert said(result)[4:] == ["Build(a)", "Build(c)", "Build(b)"]
    assert given(await team.run(follow_up="d e"))[3:] == ["Ann", "Bo"]
    assert given(await team.run(idea="another run")) == ["Bo", "Ann"]


async def test_each_sender_has_its_own_count():
    result = await Team([Lead(), Lead(name="Other"), *engineers()]).run(idea="a")
    assert given(result) == given(result, "Other") == ["Bo"]


async def test_turns_of_one_round_share_a_count():
    team = Team([Lead(each=True), *engineers()])
    team.env.publish_message("b")
    assert given(await team.run(idea="a")) == ["Bo", "Ann"]


async def test_it_stands_beside_other_addresses():
    bo, ann = engineers()
    lead = role("Lead", "Plan", body=lambda text: Message(text, send_to={"<all>", AnyOf(ann, "Bo")}))
    result = await Team([lead, bo, ann, role("Clerk", "File", "Plan")]).run(idea="a")
    assert given(result) == ["<all> Bo"]
    assert [message.sent_from for message in result.messages[2:]] == ["Bo", "Clerk"]


async def test_an_engineer_named_after_its_class_gets_its_task_alone():
    team = Team([Lead(), *(Engineer(name=name, actions=[Build], watch="Lead") for name in ("", "Bo"))])
    result = await team.run(idea="a", run_id="r")
    assert [message.sent_from for message in result.messages[2:]] == ["Engineer"]
    assert (await team.replay("r")).difference is None


async def test_the_choice_is_the_same_after_a_roll_back_a_restart_a_replay_and_a_fork():
    def team():
        return Team([Lead(), *engineers()], ledger="runs.db")

    assert (await team().run(idea="a b c?", run_id="r")).stop_reason == "waiting"
    await team().run(run_id="r", answers="yes")
    assert given(await team().run(run_id="r", follow_up="d")) == ["Bo", "Ann", "Bo", "Ann"]
    assert (await team().replay("r")).difference is None
    assert given(await team().run(run_id=team().fork("r", 2), follow_up="d")) == ["Bo", "Ann", "Bo", "Ann"]


async def test_a_rolled_back_turn_has_given_nothing():
    team = Team([Lead(), *engineers()])
    await team.run(idea="a?")
    assert given(await team.run(answers="yes")) == ["Bo"]


async def test_ideas_and_posts_are_shared_out_too_and_posted_once():
    def script():
        team = Team(engineers(), ledger="runs.db")
        team.env.publish_message(Message("b", send_to=AnyOf(Engineer)))
        assert not team.env.is_idle
        return team

    await script().run(0, idea="a", send_to=AnyOf(Engineer), run_id="r")
    await (team := script()).run(5, run_id="r")
    assert given(await team.run(follow_up="c", send_to=AnyOf(Engineer)), "") == ["Bo", "Ann", "Bo"]
    assert (await team.replay("r")).difference is None


async def test_a_lead_can_be_tried_alone():
    task = await Lead().run("a")
    assert given(await Team(engineers()).run(idea=task), "Lead") == ["Bo"]


async def test_a_choice_that_matches_no_role_is_an_error():
    with pytest.raises(RunFailed, match=r'Lead sent a message to AnyOf\(Engineer\), but no role .* "Engineer"'):
        await Team([Lead()]).run(idea="a")
    with pytest.raises(UsageError, match='Did you mean "Ann"'):
        await Team(engineers()).run(idea="a", send_to=AnyOf("Anne", "Bo"))
    for wrong in ([], ["<all>"], [3]):
        with pytest.raises(UsageError):
            AnyOf(*wrong)


def slow_team(**options):
    """Each engineer takes a round for each letter of its task."""
    Work = action("Work", lambda text: Message(text[1:], send_to={"<self>", "<all>"}) if text[1:] else "done")
    tester = Role(name="Tester", actions=[Ask], watch=Work, wait_for="idle")
    return Team([Lead(), *engineers(actions=[Work]), tester], **options)


async def test_a_tester_waits_until_the_last_engineer_is_done():
    with ScriptedModel(["passed"]) as model:
        result = await slow_team(llm=model).run(idea="a bcd")
    assert (result.success, result.messages[-1].id) == (True, "5:Tester:1")
    assert model.requests[0].prompt.count("done") == 2


async def test_the_wait_outlasts_a_restart_in_every_round():
    with ScriptedModel(["passed"] * 2) as model:
        whole = await slow_team(llm=model).run(idea="a bcd")
        for rounds in range(1, 6):
            result = await slow_team(llm=model, ledger="runs.db").run(rounds, idea="a bcd", run_id="r")
            assert ("Tester" in result.pending) == (rounds in (2, 3, 4))
    assert result.messages == whole.messages


async def test_the_wait_outlasts_a_stop_in_the_middle_of_a_round():
    with ScriptedModel(["passed"]) as model:
        stopped = await slow_team(ledger="runs.db", limits=Limits(max_steps=3)).run(idea="ab cde", run_id="r")
        assert (stopped.stop_reason, stopped.rounds) == ("max_steps", 3)
        result = await slow_team(llm=model, ledger="runs.db", limits=Limits(max_steps=None)).run(run_id="r")
    assert result.messages[-1].id == "5:Tester:1"


async def test_waits_that_block_each_other_stall_and_say_so():
    pair = [role(name, name * 2, [other * 2, "UserRequirement"], wait_for="idle") for name, other in ("AB", "BA")]
    result = await Team(pair).run(idea="x")
    assert (result.stop_reason, result.pending) == ("stalled", ["A", "B"])
    assert result.error == "Nobody can act. A is waiting for B to be idle. B is waiting for A to be idle."


async def test_a_role_whose_own_wait_is_half_met_is_not_idle():
    joiner = role("Joiner", "Join", ["UserRequirement", "Never"], wait_for="all")
    tester = role("Tester", "Test", ["Join", "Draft"], wait_for="idle")
    result = await Team([role("Writer", "Draft"), joiner, tester]).run(idea="x")
    assert result.error == "Nobody can act. Joiner is waiting for Never. Tester is waiting for Joiner to be idle."


async def test_a_failed_run_gives_the_output_of_the_role_that_failed_it():
    class Content(Role):
        async def _act(self):
            self.finish("all is well")

    class Strict(Role):
        async def _act(self):
            self.fail("two tests fail", output={"passed": 3})

    result = await Team([Content(), Strict()], ledger="runs.db").run(idea="x", run_id="r")
    for told in (result, Runs("runs.db").summary("r")):
        assert (told.stop_reason, told.error, told.output) == ("failed", "two tests fail", {"passed": 3})


FAILURE = Execution(stdout="FAILED test_add", exit_status=1)


class Report(Action):
    async def run(self, text: str, failure: Execution):
        return Message(text, instruct_content=failure, send_to=AnyOf(Engineer))


def plan(*tasks, first=1, depends_on=()):
    numbered = enumerate(tasks, first)
    return {"tasks": [{"id": n, "action": t, "instruction": t, "depends_on": [*depends_on]} for n, t in numbered]}


def planning_team(model):
    outcomes = [FAILURE]

    def run_tests(text):
        assert text == "RunTests"
        return outcomes[-1]

    def mend(text):
        outcomes.append(Execution(stdout="1 passed"))
        return "mended"

    actions = [action("RunTests", run_tests), Report, action("Note")]
    tester = Role(name="Tester", actions=actions, watch=["UserRequirement", "Mend"], react_mode="plan_and_act")
    return Team([tester, *engineers(actions=[action("Mend", mend)])], llm=model)


@pytest.mark.parametrize(
    "new_plan",
    [
        plan("Report", first=2),
        plan("Report", first=2, depends_on=[1]),
        plan("Report", depends_on=[1]),
        plan("Report", "Note", first=2),
        plan("Report", "RunTests", first=2),
    ],
)
async def test_a_planning_tester_hands_its_failure_to_an_engineer(new_plan):
    with ScriptedModel([plan("RunTests"), new_plan, plan("RunTests", "Note")]) as model:
        result = await planning_team(model).run(idea="test it")
    assert "reports it" in model.requests[1].prompt
    (report,) = (message for message in result.messages if message.cause_by == "Report")
    assert (report.send_to, report.instruct_content) == ({"Bo"}, FAILURE)
    assert "FAILED test_add" in report.content
    assert (result.success, result.output) == (True, "Note(Note)")


async def test_a_failure_that_is_never_mended_or_reported_still_raises():
    with ScriptedModel([plan("RunTests")] * 3) as model, pytest.raises(RunFailed, match="FAILED test_add"):
        await planning_team(model).run(idea="test it")
