"""`Runs.compare`."""

import asyncio
import json
import random

import pytest
from loopback import Raw, completion
from parts import ledger

from rolebus import Action, Agent, Message, ModelError, Role, RunFailed, Runs, Team, ask_user
from rolebus.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("each_ledger")


class Draft(Action):
    manner: str = "briefly"

    async def run(self, topic: str) -> str:
        async def part(name):
            await asyncio.sleep(random.random() / 100)
            return await self._aask(f"Write the {name} of {topic}, {self.manner if name == 'end' else 'well'}.")

        return " ".join(await asyncio.gather(*map(part, ["start", "middle", "end"])))


class Judge(Action):
    async def run(self, text: str) -> str:
        return await self._aask(f"Judge: {text}")


class Ask(Action):
    async def run(self, text: str) -> str:
        return await ask_user("Well?")


def writers(manner="briefly", reply=lambda request: request.prompt.upper(), last=Judge):
    roles = [Role(name="Wen", actions=[Draft(manner=manner)]), Role(name="Cal", actions=[last], watch=Draft)]
    return Team(roles, llm=ScriptedModel([reply] * 20), ledger=ledger())


def found(first="a", second="b"):
    return [(each.round, each.role, each.what) for each in Runs(ledger()).compare(first, second).differences]


def test_runs_that_differ_only_in_timing_are_the_same():
    for run_id in "ab":
        writers().run_sync(idea="a tale", run_id=run_id)
    assert found() == [] and Runs(ledger()).compare("a", "b").output_diff == ""


def test_they_part_at_the_prompt_that_was_changed():
    writers().run_sync(idea="a tale", run_id="a")
    writers("at length").run_sync(idea="a tale", run_id="b")
    comparison = Runs(ledger()).compare("a", "b")
    assert found()[:3] == [
        (1, "Wen", "has a different prompt"),
        (1, "Wen", "says something else"),
        (2, "Cal", "has a different prompt"),
    ]
    assert "-Write the end of a tale, briefly.\n+Write the end of a tale, at length." in comparison.differences[0].diff
    assert "AT LENGTH" in comparison.output_diff
    assert [run.by_role["Wen"].calls for run in comparison.runs] == [3, 3]


@pytest.mark.parametrize(
    ("other", "first"),
    [
        ({"idea": "a poem"}, (0, "User", "says something else")),
        ({"reply": lambda request: "No."}, (1, "Wen", "gets a different reply")),
        ({"n_round": 1}, (2, "Cal", "has one prompt less")),
    ],
)
def test_they_part_at_an_idea_a_reply_or_an_early_end(other, first):
    writers().run_sync(idea="a tale", run_id="a")
    team = writers(**{key: value for key, value in other.items() if key == "reply"})
    team.run_sync(other.get("n_round", 5), other.get("idea", "a tale"), run_id="b")
    assert found()[0] == first


def test_they_part_at_a_persons_answer():
    for run_id, answer in ("ay", "bn"):
        writers(last=Ask).run_sync(idea="a tale", run_id=run_id)
        writers(last=Ask).run_sync(run_id=run_id, answers=answer)
    assert found()[0] == (2, "Cal", "gets a different answer")


def test_a_fork_of_a_fork_counts_the_shared_rounds_or_says_that_it_cannot():
    team, runs = writers(), Runs(ledger())
    whole = team.run_sync(idea="a tale", run_id="a").usage.total_tokens
    own = team.run_sync(run_id=team.fork("a", 1, new_run_id="b")).usage.total_tokens
    team.run_sync(run_id=team.fork("b", 2, new_run_id="c"))
    assert own < whole and [run.total.tokens for run in runs.compare("b", "c").runs] == [whole, whole]
    runs.delete("a")
    team.run_sync(idea="another", run_id="a")
    fork = runs.compare("b", "c").runs[0]
    assert (fork.total.tokens, fork.note) == (own, 'The run "a" is deleted, so rounds 1 to 1 are not counted.')


def test_the_ids_of_tool_calls_and_the_order_of_answers_are_no_difference(server):
    for run_id, order in (("a", 1), ("b", -1)):
        reply = completion(None, "tool_calls")
        calls = [{"name": "ask_user", "arguments": json.dumps({"prompt": prompt})} for prompt in ("Tea?", "Cake?")]
        reply["choices"][0]["message"]["tool_calls"] = [{"id": f"{run_id}{id(f)}", "function": f} for f in calls]
        server.replies += [Raw(reply), "Done."]
        agent = Agent(tools=[ask_user], llm=server.llm(), ledger=ledger())
        for question in agent.solve_sync("Serve.", run_id=run_id).questions[::order]:
            agent.solve_sync(run_id=run_id, answers={question.id: question.prompt.upper()})
    assert found() == [] and Runs(ledger()).summary("b").output == "Done."


def test_runs_whose_calls_fail_are_compared_too():
    for run_id in "ab":
        with pytest.raises(RunFailed):
            Team([Role(actions=[Judge])], llm=ScriptedModel([ModelError(run_id)]), ledger=ledger()).run_sync(
                idea="x", run_id=run_id
            )
    assert [what for _, _, what in found()] == ["gets a different reply", "does not raise the same error"]


@pytest.mark.parametrize(("one", "other", "shown"), [({"total": 1}, {"total": 9}, "+9"), ("a\nb", "a\r\nb", "+a\\r")])
def test_outputs_differ_even_where_their_words_do_not(one, other, shown):
    class Biller(Role):
        bill: object

        async def _act(self):
            self.finish(self.bill)
            return Message("Ready.", instruct_content=self.bill if isinstance(self.bill, dict) else None)

    for run_id, bill in (("a", one), ("b", other)):
        Team([Biller(bill=bill)], ledger=ledger()).run_sync(idea="x", run_id=run_id)
    assert shown in Runs(ledger()).compare("a", "b").output_diff
