import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from rolebus import Action, Agent, Limits, Message, Role, RolebusError, Team, UsageError
from rolebus.actions import RunCode, WriteCode
from rolebus.flows import Context, DoWhile, Flow, If, Parallel, While
from rolebus.testing import ScriptedModel, ToolCall


class Spec(BaseModel):
    title: str


class Tally(Context):
    count: int = 0
    seen: list[str] = []
    by_name: dict[str, int] = {}


class Shout(Action):
    async def run(self, text: str) -> str:
        return text.upper()


class Ask(Action):
    async def run(self, text: str) -> str:
        return await self._aask(text)


def specify(text: str) -> Spec:
    return Spec(title=text)


def build(spec: Spec) -> str:
    return f"built {spec.title}"


def count(tally: Tally) -> None:
    tally.count += 1


def below_three(tally: Tally) -> bool:
    return tally.count < 3


def total(tally: Tally) -> int:
    return tally.count


def team_of(flow, **options):
    return Team([Role(name="Flo", actions=[flow])], **options)


async def test_a_role_holds_write_then_run():
    flow = WriteCode() >> RunCode()
    watcher = Role(name="Wat", actions=[Shout], watch=[flow])
    with ScriptedModel(["```python\nprint('forty' + 'two')\n```"]) as llm:
        result = await Team([Role(name="Flo", actions=[flow]), watcher], llm=llm).run(idea="Print it.")
    assert result.messages[1].instruct_content.stdout == "fortytwo\n"
    assert result.messages[1].cause_by == "WriteCode >> RunCode"
    assert "FORTYTWO" in result.output
    assert [step.name for step in result.steps if step.kind == "action"][:2] == ["WriteCode", "RunCode"]


async def test_results_pass_on_as_text_by_type_or_as_they_are():
    def length(spec: Spec) -> int:
        return len(spec.title)

    def label(text: str, size: int, spec: Spec) -> str:
        return f"{text}/{size}/{spec.title}"

    assert await (specify >> Shout() >> length >> (lambda n: n * 2) >> label).run("tea") == "6/6/tea"


async def test_an_instruction_sees_the_history_and_the_results_so_far():
    with ScriptedModel(["Fine."]) as llm:
        await team_of(Shout() >> Action(name="Judge", instruction="Judge it."), llm=llm).run(idea="tea")
    assert llm.requests[0].prompt == "tea\n\nTEA\n\nJudge it."


@pytest.mark.parametrize(
    "compose",
    [
        lambda: Shout() >> build,
        lambda: Shout() >> While(below_three, build),
        lambda: If(below_three, specify) >> build,
        lambda: While(below_three, specify) >> build,
        lambda: Shout() >> Parallel(specify, build),
    ],
)
def test_what_nothing_supplies_is_an_error_when_the_flow_is_built(compose):
    with pytest.raises(UsageError, match='build needs Spec for its parameter "spec"'):
        compose()


async def test_what_every_path_supplies_is_enough():
    for first in (If(below_three, specify, specify), DoWhile(specify, lambda: False), Parallel(Shout(), specify)):
        assert await (first >> build).run("it") == "built it"


async def test_a_flow_takes_payloads_from_its_roles_memory():
    class Specify(Action):
        async def run(self, text: str) -> Spec:
            return Spec(title=text)

    for flow in (Flow(build, Shout), Flow(count, build, Shout, given=[Spec])):
        roles = [Role(name="Pam", actions=[Specify]), Role(name="Flo", actions=[flow], watch=[Specify])]
        assert (await Team(roles).run(idea="it")).output == "BUILT IT"
    with pytest.raises(UsageError, match="build needs Spec"):
        await Flow(build).run("no spec")


async def test_branches_and_loops_nest_and_each_run_has_its_own_contexts():
    thrice = Flow(While(below_three, count), name="thrice")
    flow = thrice >> If(below_three, lambda: "low", DoWhile(count, below_three) >> total) >> thrice
    assert await asyncio.gather(flow.run(), flow.run()) == [4, 4]
    assert await flow.run("", mine := Tally(count=10)) == mine.count == 11


async def test_a_condition_leaves_the_result_alone_and_may_not_be_text():
    assert await If(Flow(specify, lambda spec: spec.title == "a"), Shout).run("a") == "A"
    with pytest.raises(UsageError, match="The condition Shout returned text"):
        await If(Shout, count).run("no")


async def test_a_context_that_a_condition_is_first_to_use_is_the_flows_own():
    assert await (While(Flow(count, below_three), Shout) >> total).run("a") == 3


async def test_joining_keeps_a_flows_settings():
    assert (Flow(Shout, desc="Is loud.") >> Shout()).nodes[0].desc == "Is loud."
    with pytest.raises(UsageError, match=r"Shout is a flow inside a flow.*recorded"):
        Flow(Shout, recorded=True) >> Shout()


async def test_an_endless_loop_stops_the_run_and_says_why():
    result = await team_of(While(lambda: True, count)).run(idea="go")
    assert result.stop_reason == "max_iterations" and "100 times" in result.error
    endless = While(lambda: True, count, max_loops=None)
    assert (await team_of(endless, limits=Limits(max_steps=50)).run(idea="go")).stop_reason == "max_steps"
    with pytest.raises(RolebusError, match="max_loops"):
        await While(lambda: True, count, max_loops=2).run()


@given(st.permutations(range(4)))
async def test_timing_never_changes_what_parallel_branches_give(delays):
    def branch(name, delay):
        async def node(tally: Tally) -> str:
            for _ in range(delay):
                await asyncio.sleep(0)
            tally.seen.append(name)
            tally.by_name[name] = len(tally.seen)
            return name

        return node

    def report(text: str, results: list, tally: Tally):
        return [text, results, tally.seen, tally.by_name]

    flow = Parallel(*(branch(name, delay) for name, delay in zip("abcd", delays, strict=True))) >> report
    assert await flow.run() == ["a\n\nb\n\nc\n\nd", list("abcd"), list("abcd"), dict.fromkeys("abcd", 1)]


async def test_branches_overlap_and_may_not_set_one_field():
    barrier = asyncio.Barrier(2)

    async def meet() -> str:
        await barrier.wait()
        return "met"

    assert await asyncio.wait_for(Parallel(meet, meet).run(), 30) == ["met", "met"]
    with pytest.raises(UsageError, match=r"2 parallel branches changed Tally\.count"):
        await Parallel(count, count).run()


def test_bad_nodes_tags_and_depths_are_refused():
    with pytest.raises(UsageError, match="an action or a function; got 'text'"):
        Shout() >> "text"
    with pytest.raises(UsageError, match='Did you mean "build"'):
        Flow(specify, build, suspend_before="biuld")
    with pytest.raises(UsageError, match='the parameter "b" of lambda'):
        Flow(lambda a, b: a)
    flow = Shout()
    for _ in range(200):
        flow >>= Shout()
    with pytest.raises(UsageError, match="at most 40 deep"):
        for _ in range(41):
            flow = Flow(flow)


async def test_a_flow_is_a_tool():
    with ScriptedModel([ToolCall("Make", task="it"), "Done."]) as llm:
        result = await Agent(tools=[Flow(specify, build, name="Make")], llm=llm).solve("Make it.")
    assert "Observation: built it" in result.trace_text()


async def test_fields_of_actions_inside_a_flow_come_back_from_the_ledger():
    class Number(Action):
        calls: int = 0

        async def run(self) -> Message:
            self.calls += 1
            return Message(str(self.calls))

    await team_of(Shout() >> Flow(Number, name="inner"), ledger="l.db").run(idea="a", run_id="r")
    again = await team_of(Shout() >> Flow(Number, name="inner"), ledger="l.db").run(run_id="r", follow_up="b")
    assert again.output == "2"


async def test_a_suspended_flow_is_inspected_edited_and_resumed():
    def report(text: str, tally: Tally) -> str:
        return f"{text} {tally.count}"

    async def run(replies=(), **options):
        flow = Flow(Ask, count, Flow(report, name="send"), suspend_before="send")
        with ScriptedModel(replies) as llm:
            return await team_of(flow, ledger="l.db", llm=llm).run(idea="a", run_id="r", **options)

    (question,) = (await run(["draft"])).questions
    assert question.data == {
        "before": "send",
        "state": {"input": "draft", "Tally": {"count": 1, "seen": [], "by_name": {}}},
    }
    for answer, fault in [
        ("no", "neither"),
        ('{"Tally": {"cuont": 1}}', 'mean "count"'),
        ('{"Tally": {"count": "x"}}', "integer"),
    ]:
        assert fault in (await run(answers=answer)).questions[0].prompt
    assert (await run(answers=json.dumps({"input": "edited", "Tally": {"count": 7}}))).output == "edited 7"


async def test_a_tag_in_a_loop_suspends_each_time():
    team = team_of(Flow(While(below_three, count), total, suspend_before=count))
    result, counts = await team.run(idea="go"), []
    while result.questions:
        counts.append(result.questions[0].data["state"]["Tally"]["count"])
        result = await team.run(answers="go")
    assert (counts, result.output) == ([0, 1, 2], "3")


async def test_an_edit_replaces_a_typed_input_and_what_later_prompts_see():
    team = team_of(Flow(specify, build, suspend_before=build))
    await team.run(idea="old")
    assert "the input is a Spec" in (await team.run(answers='{"input": {"title": 5}}')).questions[0].prompt
    assert (await team.run(answers='{"input": {"title": "new"}}')).output == "built new"
    with ScriptedModel(["Sent."]) as llm:
        team = team_of(Flow(Shout, Action(name="Send", instruction="Send it."), suspend_before="Send"), llm=llm)
        await team.run(idea="secret")
        await team.run(answers='{"input": "[removed]"}')
    assert "[removed]" in llm.requests[0].prompt and "SECRET" not in llm.requests[0].prompt


async def test_a_condition_may_not_return_a_model():
    with pytest.raises(UsageError, match="returned a Spec"):
        await If(specify, Shout).run("no")


async def test_a_prompt_tells_parallel_results_apart_and_a_watch_on_a_part_is_refused():
    flow = Parallel(Shout, specify) >> Action(name="Judge", instruction="Judge.")
    with ScriptedModel(["Fine."]) as llm:
        await Team([Role(name="Flo", actions=[flow])], llm=llm).run(idea="tea")
    assert "Shout: TEA" in llm.requests[0].prompt
    with pytest.raises(UsageError, match='Wat watches "Shout", a part of a flow'):
        await Team([Role(name="Flo", actions=[flow]), Role(name="Wat", watch=Shout)]).run(idea="tea")


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        (lambda: Shout >> Shout, "TEA"),
        (lambda: Shout >> specify >> build, "built TEA"),
        (lambda: Flow(specify, build) >> Shout, "BUILT TEA"),
        (lambda: specify >> (build >> Shout), "BUILT TEA"),
    ],
)
async def test_a_class_joins_like_its_instance(join, expected):
    assert (await Role(actions=[join()]).run("tea")).content == expected
