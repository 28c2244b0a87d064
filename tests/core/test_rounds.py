"""The rules of a round."""

import asyncio

import pytest
from parts import action, role, said

from rolebus import Action, Environment, Message, Role, RunFailed, Team, UsageError, UserRequirement


def chain(length):
    return [role(f"R{n}", f"S{n}", f"S{n - 1}" if n else UserRequirement) for n in range(length)]


async def test_order_is_hire_order_whoever_finishes_first():
    second_done = asyncio.Event()

    async def slow(_):
        await second_done.wait()
        return "slow"

    def quick(_):
        second_done.set()
        return "quick"

    result = await Team([role("A", "Slow", body=slow), role("B", "Quick", body=quick)]).run(idea="go")
    assert said(result) == ["go", "slow", "quick"]
    assert (result.success, result.output, result.rounds, result.error) == (True, "quick", 1, None)


async def test_all_roles_with_news_are_under_way_at_once():
    barrier = asyncio.Barrier(300)

    async def meet(_):
        await barrier.wait()
        return "met"

    meeting = action("Meet", meet)
    result = await Team([Role(name=f"R{n}", actions=[meeting]) for n in range(300)]).run(idea="go")
    assert [message.sent_from for message in result.messages[1:]] == [f"R{n}" for n in range(300)]


async def test_a_turn_sees_only_earlier_rounds_in_the_history():
    class Peeker(Role):
        async def _act(self):
            await asyncio.sleep(0.01)
            return Message(str(len(self.rc.env.history)))

    assert (await Team([role("A", "Say"), Peeker()]).run(idea="go")).output == "1"


async def test_a_chain_cut_short_names_the_role_with_news_and_goes_on():
    team = Team(chain(4))
    result = await team.run(n_round=3, idea="x", run_id="chain")
    assert (result.stop_reason, result.success, result.pending) == ("max_rounds", False, ["R3"])
    assert "R3" in result.error
    assert (await team.run(n_round=3, run_id="chain")).rounds == 3
    result = await team.run(n_round=4, idea="x", run_id="chain")
    assert (result.stop_reason, result.output, len(result.messages)) == ("completed", "S3(S2(S1(S0(x))))", 5)


async def test_without_an_idea_or_an_id_the_latest_run_goes_on():
    team = Team(chain(3))
    team.run_project("x")
    assert [(await team.run(n_round=1)).rounds for _ in range(4)] == [1, 2, 3, 3]


async def test_wait_for_all_gives_one_reaction_to_inputs_of_different_rounds():
    joiner = role("Joiner", "Join", ["S0", "S1", "S2"], body=lambda text: text, wait_for="all")
    result = await Team([*chain(3), joiner]).run(idea="x")
    assert [m.content for m in result.messages if m.sent_from == "Joiner"] == [
        "R0: S0(x)\n\nR1: S1(S0(x))\n\nR2: S2(S1(S0(x)))"
    ]


async def test_a_moderator_waits_for_three_roles_that_share_an_action_and_then_afresh():
    pitch = action("Pitch")
    pitchers = [Role(name=name, profile="Pitcher", actions=[pitch]) for name in "ABC"]
    team = Team([*pitchers, role("M", "Sum", pitch, body=lambda text: text, wait_for=pitchers)])
    result = await team.run(idea="x", run_id="r")
    assert said(result)[4:] == ["A: Pitch(x)\n\nB: Pitch(x)\n\nC: Pitch(x)"]
    result = await team.run(run_id="r", follow_up="y", send_to="A")
    assert result.stop_reason == "stalled"
    assert "M is waiting for B, C" in result.error


async def test_waiting_for_nobody_is_refused():
    with pytest.raises(UsageError, match='Did you mean "Ann"'):
        await Team([role("Ann", "Say"), role("M", "Sum", "Say", wait_for=["Anne"])]).run(idea="x")


async def test_sees_fills_memory_without_waking():
    reviewer = role("Reviewer", "Review", "S1", sees=[UserRequirement, "S0"])
    everything = role("Spy", "Spy", [], sees="all")
    result = await Team([*chain(2), reviewer, everything]).run(idea="x")
    assert [m.cause_by for m in reviewer.get_memories()] == ["UserRequirement", "S0", "S1", "Review"]
    assert everything.get_memories() == result.messages
    assert result.rounds == 3


async def test_each_gives_a_reaction_for_every_message():
    class Splitter(Role):
        async def _act(self):
            for n in range(10):
                self.publish_message(Message(f"task {n}", cause_by="Split"))

    class Worker(Role):
        async def _act(self):
            return Message(f"did {self.get_memories(k=1)[0].content}")

    result = await Team([Splitter(), Worker(watch="Split", each=True)]).run(idea="x")
    assert said(result)[11:] == [f"did task {n}" for n in range(10)]
    assert [m.id for m in result.messages[11:]] == [f"2:Worker:{n}" for n in range(1, 11)]


async def test_an_unwatched_broadcast_stays_out_of_memory():
    listener = role("L", "Listen", "Watched", body=lambda _: None)
    await Team([role("A", "Watched"), role("B", "Other"), listener]).run(idea="x")
    assert [m.content for m in listener.rc.history] == ["x", "Watched(x)"]
    assert listener.get_memories(k=1) == listener.rc.history[1:]


async def test_a_watch_is_for_that_action_whatever_its_name_and_not_for_a_subclass():
    class Base(Action):
        name: str = "Other"

        async def run(self):
            return type(self).__name__

    class Derived(Base):
        pass

    a = Role(name="A", actions=[Base])
    result = await Team([a, Role(name="B", actions=[Derived]), role("W", "Saw", Base)]).run(idea="x")
    assert (a.actions[0].name, result.output) == ("Other", "Saw(Base)")


async def test_names_classes_none_and_self():
    class Worker(Role):
        pass

    class Sender(Role):
        async def _act(self):
            if self.rc.news[0].sent_from:
                return Message("woke myself", send_to="<none>")
            self.publish_message(Message("to class", cause_by="Job", send_to=Worker))
            self.publish_message(Message("to name", send_to="Deaf"))
            return Message("note", send_to="<self>")

    hear = [action("Hear")]
    sender = Sender(watch=[UserRequirement, "Job"])
    others = [Worker(name="W", actions=hear, watch="Job"), Worker(name="Deaf", actions=hear, watch=[])]
    result = await Team([sender, *others, Role(name="Outsider", actions=hear, watch="Job")]).run(idea="x")
    assert said(result)[4:] == ["woke myself", "Hear(to class)", "Hear(to name)"]
    assert [m.content for m in sender.get_memories()] == ["x", "to class", "to name", "note", "woke myself"]


async def test_a_role_is_not_woken_by_its_own_broadcast():
    assert (await Team([role("A", "Say", [UserRequirement, "Say"])]).run(idea="x")).rounds == 1


async def test_a_misspelt_name_is_an_error_with_the_nearest():
    tester = role("Tester", "Test", body=lambda _: Message("look", send_to="Revewer"))
    team = Team([tester, role("Reviewer", "Review", [])])
    with pytest.raises(RunFailed, match=r'Tester sent a message to "Revewer", but .* Did you mean "Reviewer"\?'):
        await team.run(idea="x")
    with pytest.raises(UsageError, match='Did you mean "Tester"'):
        await team.run(idea="x", send_to="tester")


def test_hiring_refuses_clashes_and_then_hires_nobody():
    team = Team([role("A", "Say")])
    with pytest.raises(UsageError, match='Two roles are named "A"'):
        team.hire([Role(name="B"), Role(name="A")])
    with pytest.raises(UsageError, match='both named "Say"'):
        team.hire([role("B", "Say")])
    with pytest.raises(UsageError, match='both named "Go"'):
        team.hire([Role(name=name, actions=[Action(name="Go", instruction=name)]) for name in "BC"])
    with pytest.raises(UsageError, match="Role instance"):
        team.hire([Role])
    assert list(team.env.roles) == ["A"]


async def test_finish_fail_and_until_end_a_run():
    class Ender(Role):
        how: str

        async def _act(self):
            getattr(self, self.how)("because")

    done = await Team([*chain(3), Ender(how="finish")]).run(idea="x")
    assert (done.stop_reason, done.output, done.rounds, said(done)) == ("completed", "because", 1, ["x", "S0(x)"])
    failed = await Team([Ender(name="A", how="finish"), Ender(name="B", how="fail")]).run(idea="x")
    assert (failed.stop_reason, failed.error) == ("failed", "because")
    for until in ("S1", lambda message: "S1" in message.content):
        stopped = await Team(chain(4)).run(idea="S1", until=until)
        assert (stopped.stop_reason, stopped.rounds) == ("completed", 2 if until == "S1" else 1)
    assert (await Team([role("A", "Mute", body=lambda _: None)]).run(idea="x")).output is None


@pytest.mark.parametrize("error", [ValueError("boom"), asyncio.CancelledError("boom"), SystemExit("boom")])
async def test_an_exception_lets_the_others_finish(error):
    def explode(_):
        raise error

    async def slow(_):
        await asyncio.sleep(0.01)
        return "finished"

    with pytest.raises(RunFailed, match=r"A failed in Explode in round 1: \w+: boom") as caught:
        await Team([role("A", "Explode", body=explode), role("B", "Slow", body=slow)]).run(idea="x")
    assert caught.value.__cause__ is error
    assert (caught.value.result.stop_reason, said(caught.value.result)) == ("error", ["x", "finished"])
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_an_environment_runs_round_by_round():
    env = Environment()
    env.add_roles(chain(2))
    assert env.is_idle
    env.publish_message(Message("x"))
    assert not env.is_idle and not env.get_role("R0").is_idle and env.get_role("R1").is_idle
    await env.run()
    assert [m.content for m in env.history] == ["x", "S0(x)"] and not env.is_idle
    await env.run(k=5)
    assert env.is_idle
    env.get_role("R1").put_message("direct")
    assert (await env.run()).output == "S1(direct)"


async def test_a_watch_changed_in_a_turn_holds_from_that_round():
    class Fickle(Role):
        async def _act(self):
            self._watch(["S0"])
            return Message(f"saw {self.rc.news[0].content}")

    assert (await Team([*chain(1), Fickle()]).run(idea="x")).output == "saw S0(x)"


async def test_mistakes_in_the_call_are_named():
    team = Team(chain(1))
    with pytest.raises(UsageError, match="write idea="):
        await team.run("build a game")
    await team.run(idea="x", run_id="r")
    with pytest.raises(UsageError, match="another idea"):
        await team.run(idea="y", run_id="r")
    with pytest.raises(UsageError, match="run id"):
        await team.run(idea="y", run_id="../r")
    with pytest.raises(UsageError, match='Did you mean "watch"'):
        Role(wach=["S0"])
    with pytest.raises(UsageError, match='Role has no field "instruction"'):
        Role(instruction="Write.")
    with pytest.raises(UsageError, match="actions, not roles"):
        Role(watch=[Role(name="Writer")])
    with pytest.raises(UsageError, match='no run "typo"'):
        await team.run(run_id="typo")
    with pytest.raises(UsageError, match="nothing to do"):
        await Team(chain(1)).run()
    with pytest.raises(UsageError, match="no roles"):
        await Team().run(idea="x")


async def test_a_misspelt_watch_stalls_the_run():
    result = await Team([role("A", "Draft"), role("B", "Edit", "Drafts")]).run(idea="x")
    assert result.stop_reason == "stalled"
    assert result.error.endswith('B watches "Drafts", which is no role\'s action. Did you mean "Draft"?')


@pytest.mark.parametrize(
    ("until", "doubt"),
    [
        ("Drafts", 'until names "Drafts", which is no role\'s action. Did you mean "Draft"?'),
        ("A", 'until names "A", which is a role. Name its actions: Draft.'),
        ("APPROVED", 'until names "APPROVED", which is no role\'s action. To look for text, give a function.'),
        ("Draft", None),
        ("Alarm", None),
    ],
)
async def test_an_until_that_no_action_meets_warns(until, doubt):
    result = await Team([role("A", "Draft"), role("B", "Edit", "Alarm")]).run(idea="x", until=until)
    assert result.warnings == ([doubt] if doubt else [])


async def test_a_team_holds_one_run_at_a_time():
    team = Team([role("A", "Nap", body=lambda _: asyncio.sleep(0.01, "up"))])
    first, second = await asyncio.gather(team.run(idea="x"), team.run(idea="y"), return_exceptions=True)
    assert first.output == "up"
    assert "already running" in str(second)


async def test_every_role_of_a_large_round_starts_before_any_has_to_end():
    barrier = asyncio.Barrier(700)

    async def meet(_):
        await barrier.wait()
        return "met"

    meeting = action("Meet", meet)
    result = await Team([Role(name=f"R{n}", actions=[meeting]) for n in range(700)]).run(idea="go")
    assert [message.sent_from for message in result.messages[1:]] == [f"R{n}" for n in range(700)]


async def test_a_large_round_lets_early_turns_end_before_the_last_begin():
    under_way, most = 0, 0

    async def pause(_):
        nonlocal under_way, most
        most = max(most, under_way := under_way + 1)
        for _ in range(5):
            await asyncio.sleep(0)
        under_way -= 1

    pausing = action("Pause", pause)
    result = await Team([Role(name=f"R{n}", actions=[pausing]) for n in range(8000)]).run(idea="go")
    assert len(result.steps) == 8000
    assert most < 2000


@pytest.mark.parametrize(("watch", "hint"), [("Pich", 'Did you mean "Pitch"?'), ("Ana", "Watch its actions: Pitch.")])
async def test_a_watch_that_never_fired_is_named_in_the_result(watch, hint):
    result = await Team([role("Ana", "Pitch"), role("Bo", "Doubt", watch)]).run(idea="go")
    assert result.stop_reason == "stalled" and result.error.endswith(hint)


async def test_an_environment_plays_the_idea_that_its_team_was_given():
    class Echo(Action):
        async def run(self, text: str):
            return text.upper()

    team = Team([Role(actions=[Echo])])
    team.run_project("tea")
    assert not team.env.is_idle
    assert (await team.env.run()).output == "TEA" and team.env.is_idle
