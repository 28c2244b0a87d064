import asyncio
import enum
import json
import sys
from pathlib import Path

import pytest
import random_worlds as worlds
import spread_teams
from parts import Ask, ledger, role, said
from pydantic import BaseModel
from random_teams import outcome, random_roles, reply_to

from rolebus import (
    Agent,
    AnyOf,
    Limits,
    Message,
    RemoteRole,
    Role,
    RunFailed,
    Runs,
    Team,
    UsageError,
    ask_user,
    effect,
    tool,
)
from rolebus.events import TextDelta
from rolebus.ledger.codec import Decoder, encode
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import workspace_path


def hashing():
    return ScriptedModel([lambda request: reply_to(request.messages, request.schema)] * 5000, usage=(1, 0))


def places(*names):
    return [RemoteRole(name=name) for name in names]


@pytest.mark.parametrize("seed", range(6))
async def test_random_teams_give_one_transcript_here_and_there_and_when_stopped_at_limits(seed, room, bring):
    local = random_roles(seed)
    expected = await Team(local, llm=hashing()).run(3, "go")
    guests = random_roles(seed)[1:]
    bring(guests[0], llm=hashing())
    bring(*guests[1:], llm=hashing())

    def host(**limits):
        roles = [random_roles(seed)[0], *places(*(guest.name for guest in guests))]
        return Team(roles, llm=hashing(), broker=room, ledger="runs.db", limits=Limits(**limits))

    await host(max_steps=len(expected.steps) // 3).run(3, "go", run_id="r")
    await host(max_steps=None, max_tokens=expected.usage.total_tokens * 2 // 3).run(3, run_id="r")
    result = await (team := host(max_tokens=None)).run(3, run_id="r")
    assert (result.messages, result.usage) == (expected.messages, expected.usage)
    assert [each.get_memories() for each in team.env.roles.values()] == [each.get_memories() for each in local]

    # The record does not depend on where the roles were.
    here = Team(roles := random_roles(seed), ledger="runs.db")
    assert (await here.replay("r")).difference is None
    assert outcome(await here.run(3, run_id="r"), roles) == outcome(expected, local)


@pytest.mark.parametrize("host_first", [True, False])
async def test_either_may_start_first_under_any_name(room, bring, host_first):
    names = ["a/b", "+", "#", "$SYS", "Zoë 🙂\0", "x" * 70_000]
    running = asyncio.create_task(asyncio.sleep(0 if host_first else 0.5))
    guests = [role(name, f"Do{place}") for place, name in enumerate(names)]
    joined = None if host_first else bring(*guests, once=True)
    await running
    running = asyncio.create_task(Team(places(*names), broker=room).run(idea="x"))
    await asyncio.sleep(0.5 if host_first else 0)
    joined = joined or bring(*guests, once=True)
    assert [message.sent_from for message in (await running).messages] == ["", *names]
    await asyncio.wait_for(joined, 30)


async def test_a_remote_lead_shares_out_work_and_a_remote_tester_waits_for_it(room, bring):
    class Engineer(Role):
        async def _act(self):
            text = self.rc.news[0].content
            return Message(text[1:], cause_by=self.name, send_to={"<all>", "<self>"} if text[1:] else "<all>")

    def host():
        roles = [*places("Lead", "Bo"), Engineer(name="Ann", watch=[]), *places("Tester")]
        return Team(roles, broker=room, ledger="runs.db")

    bring(role("Lead", "Plan", body=lambda text: Message(text, send_to=AnyOf(Engineer))))
    bring(Engineer(name="Bo", watch=[]), role("Tester", "Test", ["Bo", "Ann"], wait_for="idle"))
    await host().run(idea="abc", run_id="r")
    result = await host().run(run_id="r", follow_up="de")
    assert [message.send_to for message in result.messages if message.sent_from == "Lead"] == [{"Bo"}, {"Ann"}]
    assert [message.id for message in result.messages if message.sent_from == "Tester"] == ["5:Tester:1", "9:Tester:1"]


async def test_until_can_name_a_remote_action(room, bring):
    bring(role("A", "Draft"), role("B", "Edit", "Draft"))
    result = await Team(places("A", "B"), broker=room).run(idea="x", until="Draft")
    assert (result.output, result.warnings) == ("Draft(x)", [])


async def test_a_budget_stops_a_remote_role_before_its_call(room, bring):
    async def thrice(text):
        return "".join([await Ask().run(f"{n}") for n in range(3)])

    bring(role("Bob", "Work", body=thrice), llm=(model := ScriptedModel(["a", "b", "c"], usage=(10, 0))))
    team = Team(places("Bob"), broker=room, limits=Limits(max_tokens=15))
    assert ((await team.run(idea="x", run_id="r")).stop_reason, len(model.requests)) == ("budget", 2)
    team.limits = Limits(max_tokens=None)
    result = await team.run(run_id="r")
    assert (result.output, len(model.requests), result.usage.by_role["Bob"].input_tokens) == ("abc", 3, 30)


async def test_a_wait_outlasts_the_host_and_the_guest(room, bring, each_ledger):
    mailed = []

    async def work(text):
        await effect(mailed.append, text)
        return await ask_user("Sure?")

    def host():
        return Team(places("Bob"), broker=room, ledger=ledger())

    first = bring(role("Bob", "Work", body=work), once=True)
    assert [(q.role, q.prompt) for q in (await host().run(idea="x", run_id="r")).questions] == [("Bob", "Sure?")]
    await first
    second = bring(role("Bob", "Work", body=work), once=True)
    assert ((await host().run(run_id="r", answers="yes")).output, mailed) == ("yes", ["x"])
    await second
    assert (await host().run(run_id="r")).output == "yes"


async def test_a_guest_keeps_its_files_for_a_resumed_run_but_not_for_another_of_that_id(room, bring):
    async def output(ledger, **given):
        guest = bring(spread_teams.Chores(name="Bob"), once=True)
        result = await Team(places("Bob"), broker=room, ledger=ledger).run(run_id="r", **given)
        await guest
        return result.output

    await output("first.db", idea="write")
    assert await output("first.db", follow_up="write read") == "wrote wrote newnew"
    assert await output("second.db", idea="write read") == "wrote new"


async def test_a_remote_role_sees_the_runs_files_and_the_host_gets_those_that_it_wrote(room, bring):
    def revise(text):
        folder = workspace_path()
        (folder / "docs").mkdir()
        (folder / "docs/copy.bin").write_bytes((folder / "draft.txt").read_bytes() + b"\xff")
        (folder / "old.txt").unlink()
        return " ".join(sorted(path.name for path in folder.glob("*.*") if path.is_file()))

    Path("project").mkdir()
    for name in ("old.txt", ".env"):
        Path("project", name).write_text("before")
    writer = role("Al", "Draft", body=lambda text: str((workspace_path() / "draft.txt").write_text(text)))
    reader = role("Cy", "Read", "Revise", body=lambda _: repr((workspace_path() / "docs/copy.bin").read_bytes()))
    bring(role("Bob", "Revise", "Draft", body=revise))
    team = Team([writer, *places("Bob"), reader], broker=room, workspace="project", ledger="runs.db")
    assert said(await team.run(idea="x", run_id="r"))[2:] == ["draft.txt", "b'x\\xff'"]
    assert not Path("project/old.txt").exists()
    Runs("runs.db").undo("r")
    assert Path("project/old.txt").read_text() == "before" and not Path("project/docs/copy.bin").exists()


async def test_a_wide_round_of_remote_roles_stays_near_its_budget(room, bring):
    model = ScriptedModel([lambda _: asyncio.sleep(0.2, "ok")] * 20, usage=(1000, 1000), max_concurrency=None)
    bring(*(Role(name=f"R{n}", actions=[Ask]) for n in range(20)), llm=model)
    team = Team(places(*(f"R{n}" for n in range(20))), broker=room, limits=Limits(max_tokens=2500))
    assert (await team.run(idea="x")).stop_reason == "budget" and len(model.requests) <= 3


async def test_another_process_takes_over_a_turn_and_an_unsafe_tool_does_not_run_twice(room, bring):
    began, paid = asyncio.Event(), []

    @tool
    async def pay() -> str:
        """Pays."""
        paid.append(1)
        began.set()
        await asyncio.Event().wait()

    first = bring(Agent(name="Bob", tools=[pay]), llm=ScriptedModel([ToolCall("pay")]))
    running = asyncio.create_task(Team(places("Bob"), broker=room).run(idea="x"))
    await began.wait()
    first.cancel()
    await asyncio.wait([first])
    bring(Agent(name="Bob", tools=[pay]), llm=ScriptedModel(["I cannot tell."]))
    result = await running
    assert (result.output, paid, result.iterations) == ("I cannot tell.", [1], 2)
    assert "was not run again" in result.trace_text()


async def test_streams_hooks_and_guidance_reach_across(room, bring, server):
    from strict import calling

    from rolebus import LLM

    replies = iter([calling("look", "{}"), "Some words."])
    server.default = lambda request: next(replies)

    def look() -> str:
        """Looks."""
        return "seen"

    class Coach:
        def on_tool_returned(self, event):
            team.steer("Be brief.", "Bob")

    bring(Agent(name="Bob", tools=[look]), llm=LLM("gpt-4o", server.url))
    team = Team(places("Bob"), broker=room, hooks=[Coach()])
    assert "".join([event.text async for event in team.stream(idea="x") if type(event) is TextDelta]) == "Some words."
    assert "Be brief." in json.dumps(server.requests[-1])


async def test_a_remote_role_sees_its_team_and_runs_a_role_inside_its_turn(room, bring):
    class Nosy(Role):
        async def _act(self):
            inner = await Role(name="Inner", actions=[Ask]).run("?")
            self.rc.env.get_role("Ann").put_message(f"{list(self.rc.env.roles)} {self.rc.env.history} {inner.content}")

    bring(Nosy(name="Bob"), llm=ScriptedModel(["!"], usage=(1, 0)))
    result = await Team([role("Ann", "Hear", []), *places("Bob")], broker=room).run(idea="x")
    assert (result.output, list(result.usage.by_role)) == ("Hear(['Ann', 'Bob'] [user: x] !)", ["Inner"])


async def test_an_error_there_fails_the_run_here_and_a_mended_role_goes_on(room, bring):
    team = Team(places("Bob"), broker=room, ledger="runs.db")
    for body, complaint in [
        (lambda _: 1 / 0, "^Bob failed in Work in round 1: ZeroDivisionError"),
        (lambda _: Message("hi", send_to="Bop"), 'Did you mean "Bob"'),
        (lambda _: Message("hi", instruct_content={"a": sys.stdin}), "cannot be saved"),
    ]:
        guest = bring(role("Bob", "Work", body=body), once=True)
        with pytest.raises(RunFailed, match=complaint):
            await team.run(idea="x", run_id="r")
        await guest
    guest = bring(role("Bob", "Other"), once=True)
    with pytest.raises(RunFailed, match="Bob's actions was Work, and is now Other"):
        await team.run(run_id="r")
    await guest
    bring(role("Bob", "Work"))
    assert said(await team.run(run_id="r")) == ["x", "Work(x)"]


async def test_a_timeout_cuts_the_remote_turn_off(room, bring):
    cut = asyncio.Event()

    async def stuck():
        try:
            await asyncio.Event().wait()
        finally:
            cut.set()

    bring(role("Bob", "Work", body=lambda _: effect(stuck)))
    result = await Team(places("Bob"), broker=room, limits=Limits(timeout_seconds=1), ledger="l.db").run(idea="x")
    await asyncio.wait_for(cut.wait(), 30)
    assert result.stop_reason == "timeout"
    assert [step.success for step in Runs("l.db").summary(result.run_id).steps] == [False, False]


class Colour(enum.Enum):
    RED = "red"


class Plan(BaseModel):
    colours: set[Colour]


def test_an_object_whose_class_is_missing_or_other_passes_through_unchanged():
    sent = encode([Plan(colours={Colour.RED}), {Colour.RED: 1}])
    for name, other in [("Colour", "Absent"), (f"{__name__}:Plan", "elsewhere:Review"), (":Plan", ":Absent")]:
        held = Decoder(typed=True, lenient=True)(json.loads(json.dumps(sent).replace(name, other)))
        back = json.loads(json.dumps(encode(held)).replace(other, name))
        assert Decoder(typed=True)(back) == [Plan(colours={Colour.RED}), {Colour.RED: 1}]


async def test_mistakes_are_named(room):
    with pytest.raises(UsageError, match="Bob is a remote role, which needs a broker"):
        await Team(places("Bob")).run(idea="x")
    with pytest.raises(UsageError, match="Listening needs a broker"):
        await Team([Role()]).run(listen=True)
    with pytest.raises(UsageError, match="a name and nothing else"):
        RemoteRole(name="Bob", watch=["Draft"])
    with pytest.raises(RunFailed, match="only in the rounds of its team"):
        await RemoteRole(name="Bob").run("x")
    with pytest.raises(UsageError, match="Build the team with Bob itself"):
        await Team(places("Bob"), broker=room).replay("r")
    for url in [
        "http://h/r",
        "mqtt://u:s3cret@h:x/r",
        "mqtt://u:s3/cret@h",
        "mqtt://h/a+",
        "mqtt://h/r?ca=a",
        "u:s3cret@h/r",
        5,
    ]:
        with pytest.raises(UsageError) as caught:
            Team(broker=url)
        assert "cret" not in str(caught.value)


@pytest.mark.parametrize("seed", range(6))
async def test_random_worlds_are_the_same_with_remote_roles(seed, room, bring):
    local = worlds.team(seed)
    expected = worlds.outcome(local, await local.run(worlds.ROUNDS, "go"))
    guests = worlds.citizens(seed)[1:3]
    for guest in guests:
        bring(guest, llm=worlds.model())

    def host(**limits):
        first, _, _, last = worlds.citizens(seed)
        return worlds.team(
            seed, [first, *places("B", "C"), last], broker=room, ledger="runs.db", limits=Limits(**limits)
        )

    await host(max_tokens=expected[3] // 2).run(worlds.ROUNDS, "go", run_id="r")
    team = host(max_tokens=None)
    assert worlds.outcome(team, await team.run(worlds.ROUNDS, run_id="r")) == expected
    assert (await worlds.team(seed, ledger="runs.db").replay("r")).difference is None


async def test_a_remote_role_can_join_during_a_run(room, bring):
    class Boss(Role):
        async def _act(self):
            self.rc.env.add_role(RemoteRole(name="Bob"))
            return Message("job", cause_by="Order")

    bring(role("Bob", "Work", "Order"))
    await Team([Boss()], broker=room, ledger="runs.db").step(idea="x", run_id="r")
    assert (await Team([Boss()], broker=room, ledger="runs.db").run(run_id="r")).output == "Work(job)"
