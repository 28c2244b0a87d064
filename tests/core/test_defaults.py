"""On default settings, a run gives the right result, is refused, or ends as something other than `completed`."""

import json
import time
from pathlib import Path

import pytest
from loopback import Raw, completion
from parts import Ask, role, said

from rolebus import (
    LLM,
    Action,
    Agent,
    Limits,
    Message,
    Price,
    Role,
    RunFailed,
    Runs,
    Team,
    UsageError,
    ask_user,
    effect,
)
from rolebus.agent import MemAct
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import workspace_path, write_file


def plain(name):
    return Action(name=name, instruction=f"{name}.")


async def test_every_role_knows_a_broadcast_idea_and_follow_up_but_not_one_sent_by_name():
    with ScriptedModel(["ok"] * 4) as model:
        team = Team(
            [Role(name="A", actions=[plain("Pitch")]), Role(name="B", actions=[plain("Choose")], watch="Pitch")],
            llm=model,
            ledger="r.db",
        )
        await team.run(idea="a bakery", run_id="r")
        await team.run(follow_up="in Lyon")
    assert [text in json.dumps(model.requests[-1].messages) for text in ("a bakery", "in Lyon")] == [True, True]
    team = Team([role("A", "Say"), listener := role("B", "Echo", "Say")])
    await team.run(idea="for A", send_to="A")
    assert [message.sent_from for message in listener.get_memories()] == ["A", "B"]


async def test_a_watch_on_an_earlier_action_fires():
    writer = Role(name="W", actions=[plain("Outline"), plain("Notes"), plain("Draft")], react_mode="by_order")
    result = await Team([writer, role("C", "Check", "Outline")], llm=ScriptedModel(["o", "n", "d"])).run(idea="x")
    assert said(result) == ["x", "o", "d", "Check(o)"]


async def test_a_misspelt_watch_is_refused_or_stalls_unless_code_gives_that_cause():
    with pytest.raises(UsageError, match='Did you mean "Draft"'):
        await Team([Role(name="W", actions=[plain("Draft")]), Role(name="C", watch="Drfat")]).run(idea="x")
    stalled = await Team([role("W", "Draft"), role("C", "Check", "Drafted")]).run(idea="x")
    assert stalled.stop_reason == "stalled" and 'Did you mean "Draft"' in stalled.error
    writer = role("W", "Draft", body=lambda text: Message(text, cause_by="Drafted"))
    assert (await Team([writer, role("C", "Check", "Drafted")]).run(idea="x")).output == "Check(x)"


@pytest.mark.parametrize("kind", ["recorded", "effect"])
async def test_a_side_effect_is_not_repeated_after_a_wait_or_for_a_new_time_stamp(kind):
    sent = []

    class Send(Action):
        recorded = kind == "recorded"

        async def run(self):
            await effect(sent.append, time.time()) if kind == "effect" else sent.append(1)
            return await ask_user("Did it arrive?")

    team = Team([Role(actions=[Send])])
    await team.run(idea="x")
    result = await team.run(answers="yes")
    assert (len(sent), "Run it again?" in result.questions[0].prompt) == (1, True)


async def test_a_money_limit_that_cannot_be_counted_stops_the_run_before_the_call(server):
    server.replies += [Raw("gone", 404), "ok"]
    unpriced = LLM("a-new-model", server.url)
    for llm, requests in ((unpriced, 0), (LLM("gpt-4o", server.url, fallback=unpriced), 1)):
        result = await (team := Team([Role(actions=[Ask])], llm=llm, investment=1)).run(idea="x")
        assert (result.stop_reason, len(server.requests), "LLM(price=" in result.error) == ("budget", requests, True)
    team.llm = LLM("a-new-model", server.url, price=Price(1, 1))
    assert (await team.run()).output == "ok"


async def test_the_task_and_the_news_go_whole_and_only_older_history_is_left_out():
    long = {name: f"{name} " * 900 for name in ("task", "one", "two")}
    chair = Role(name="Chair", actions=[plain("Choose")], watch=["One", "Two"])
    chair.rc.memory.add("old " * 900)
    roles = [role("A", "One", body=lambda _: long["one"]), role("B", "Two", body=lambda _: long["two"]), chair]
    with ScriptedModel(["ok"], context_window=1000) as model:
        await Team(roles, llm=model).run(idea=long["task"])
    prompt = json.dumps(model.requests[0].messages)
    assert [text in prompt for text in (*long.values(), "old old")] == [True, True, True, False]


@pytest.mark.parametrize(("counted", "is_cut"), [(2048, True), (4095, True), (700, False), (3000, False)])
async def test_a_prompt_that_the_server_cut_gives_no_answer_but_a_count_of_uncached_tokens_does(
    server, counted, is_cut
):
    server.default = Raw(completion("No penalty.", usage={"prompt_tokens": counted, "completion_tokens": 3}))
    solving = Agent(llm=server.llm()).solve("A usual clause. " * 2500)
    if is_cut:
        with pytest.raises(RunFailed, match=f"read only {counted:,} tokens"):
            await solving
    else:
        assert (await solving).success


async def test_a_setting_takes_effect_or_is_refused():
    team = Team([ana := role("Ana", "Say")], limits=Limits())
    for holder, name in ((ana.llm, "model"), (LLM("gpt-4o"), "temperature"), (team, "ledger"), (team, "investment")):
        with pytest.raises(UsageError, match=name):
            setattr(holder, name, "x")
    team.run_project("a bakery")
    team.run_project("a brewery")
    assert said(await team.run())[:2] == ["a bakery", "a brewery"]


async def test_memact_keeps_every_fact_and_shares_none_without_a_session():
    def reply(request):
        return {"context": [request.prompt.rpartition("The user said: ")[2].split()[0]]} if request.schema else "ok"

    model = ScriptedModel([reply] * 50)
    ada = MemAct(llm=model, ledger="r.db")
    for fact in ["nuts", *(f"book{n}" for n in range(21))]:
        notes = (await ada.solve(fact)).state["notes"]
    assert (notes["context"][0], len(notes["context"]), len(notes["history"])) == ("nuts", 22, 20)
    assert (await MemAct(llm=model, ledger="r.db").solve("tea")).state["notes"]["context"] == ["tea"]


async def test_a_role_that_watches_only_itself_stalls_the_run():
    result = await Team([role("A", "Draft"), role("B", "Edit", "Edit")]).run(idea="x")
    assert result.stop_reason == "stalled" and 'B watches only its own "Edit"' in result.error


async def test_what_a_users_own_tool_writes_is_undone():
    def tidy() -> None:
        (workspace_path() / "a.py").write_text("new")
        (workspace_path() / "b.py").unlink()
        (workspace_path() / "c.py").write_text("added")

    Path("p").mkdir()
    for name in ("a.py", "b.py"):
        Path("p", name).write_text(name)
    with ScriptedModel([ToolCall("tidy"), ToolCall("write_file", path="a.py", content="newer"), "Done."]) as model:
        await Agent(tools=[tidy, write_file], llm=model, workspace="p", ledger="runs.db").solve("x", run_id="r")
    Runs("runs.db").undo("r")
    assert {path.name: path.read_text() for path in Path("p").glob("*.py")} == {"a.py": "a.py", "b.py": "b.py"}
