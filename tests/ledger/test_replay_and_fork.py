import contextlib
from pathlib import Path

import pytest
from parts import Ask, ledger, role, said
from projects import block
from pydantic import BaseModel

from rolebus import Action, ModelError, Role, RunFailed, Runs, Team, UsageError, ask_user, effect
from rolebus.actions import RunCode
from rolebus.teams import software
from rolebus.testing import ScriptedModel
from rolebus.tools import workspace_path

pytestmark = pytest.mark.usefixtures("each_ledger")


def writers(second=lambda text: Ask().run(f"Improve this.\nBe kind.\n{text}"), **options):
    return Team([Role(name="A", actions=[Ask]), role("B", "Improve", Ask, body=second)], ledger=ledger(), **options)


@pytest.fixture
async def recorded():
    with ScriptedModel(["draft", "final"], usage=(5, 5)) as model:
        return await writers(llm=model).run(idea="x", run_id="r")


async def test_a_replay_needs_no_model_and_changes_nothing(recorded, monkeypatch):
    monkeypatch.delenv("ROLEBUS_MODEL")
    before, team = Runs(ledger()).export("r"), writers()
    replayed = await team.replay("r")
    assert (replayed.difference, replayed.result.messages) == (None, recorded.messages)
    assert (Runs(ledger()).export("r"), team.env.get_role("A").get_memories()) == (before, [])


async def also_asks(text):
    return await Ask().run(f"Improve this.\nBe kind.\n{text}") + await Ask().run("And this?")


async def shouts(text):
    return (await Ask().run(f"Improve this.\nBe kind.\n{text}")).upper()


@pytest.mark.parametrize(
    ("today", "what", "diff"),
    [
        (
            lambda text: Ask().run(f"Improve this.\nBe harsh.\n{text}"),
            "has a different prompt",
            "-Be kind.\n+Be harsh.\n",
        ),
        (also_asks, "has a prompt that the record lacks", "+And this?"),
        (shouts, "says something else", "-final\n+FINAL"),
        (lambda _: "final", "no longer makes a model call", "-Be kind."),
        (lambda _: 1 / 0, "now raises", "ZeroDivisionError"),
    ],
)
async def test_the_first_difference_has_role_round_and_diff(recorded, today, what, diff):
    found = (await writers(today).replay("r")).difference
    assert (found.role, found.round, found.what) == ("B", 2, what)
    assert diff in found.diff


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_fixture_replays_an_export_however_it_was_saved(recorded, replay, tmp_path, encoding):
    (tmp_path / "run.jsonl").write_text(Runs(ledger()).export("r"), encoding=encoding, newline="\r\n")
    Runs(ledger()).delete("r")
    assert replay(writers(), tmp_path / "run.jsonl").output == "final"
    with pytest.raises(pytest.fail.Exception, match="In round 2, B says something else"):
        replay(writers(shouts), tmp_path / "run.jsonl")


async def test_a_cut_export_is_refused(recorded):
    Path("run.jsonl").write_text("".join(Runs(ledger()).export("r").splitlines(keepends=True)[:-2]))
    with pytest.raises(UsageError, match="damaged"):
        await writers().replay("run.jsonl")


async def test_replay_serves_failures_answers_sandbox_runs_nested_roles_and_follow_ups():
    performed = []

    async def busy(text):
        with contextlib.suppress(ModelError):
            await Ask().run("fails")
        await effect(performed.append, text)
        helped = await Role(name="Helper", actions=[Ask]).run(text)
        return f"{await RunCode().run('import os; print(os.urandom(9))')} {helped.content} {await ask_user('Ok?')}"

    def build(**options):
        return Team([role("A", "Busy", body=busy)], ledger=ledger(), **options)

    with ScriptedModel([ModelError("down"), "one", ModelError("down"), ModelError("down"), "two"]) as model:
        await build(llm=model).run(idea="x", run_id="r")
        await build(llm=model).run(run_id="r", answers="yes")
        waiting = await build(llm=model).run(run_id="r", follow_up="y")
    replayed = await build().replay("r")
    assert (replayed.difference, replayed.result.messages, performed) == (None, waiting.messages, ["x", "y"])


async def test_replay_fits_prompts_to_the_recorded_window():
    def build(**options):
        talk = [Action(name=name, instruction="Go on.") for name in ("Tick", "Tock")]
        roles = [Role(name="A", actions=talk[:1], watch=talk[1:]), Role(name="B", actions=talk[1:], watch=talk[:1])]
        return Team(roles, ledger=ledger(), **options)

    await build(llm=ScriptedModel([f"{n} " * 100 for n in range(12)], context_window=600)).run(12, "x", "A", run_id="r")
    assert (await build().replay("r")).difference is None


async def test_a_failed_run_replays_up_to_its_failure():
    with pytest.raises(RunFailed):
        await writers(lambda _: 1 / 0, llm=ScriptedModel(["draft"])).run(idea="x", run_id="r")
    assert str((await writers(lambda _: 1 / 0).replay("r")).difference).startswith("In round 2, B still raises")
    assert (await writers(shouts).replay("r")).difference is None


async def test_a_fork_pays_only_for_what_follows_and_leaves_the_original(recorded):
    before = Runs(ledger()).export("r")
    with ScriptedModel(["other final"], usage=(1, 1)) as model:
        team = writers(llm=model)
        result = await team.run(run_id=team.fork("r", 1, edits={"1:A:1": "my draft"}, new_run_id="f"))
    assert (said(result), result.usage.total_tokens) == (["x", "my draft", "other final"], 2)
    assert (
        model.requests[0].prompt.endswith("my draft") and team.env.get_role("A").get_memories()[1].content == "my draft"
    )
    assert (Runs(ledger()).export("r"), Runs(ledger()).summary("f").forked_from) == (before, ("r", 1))
    assert (await writers().replay("f")).difference is None
    with ScriptedModel(["a", "b"]) as team.llm:
        assert said(await team.run(idea="y", run_id=team.fork("r", 0, edits={"0::1": "y"}))) == ["y", "a", "b"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"round": 3}, "0 to 2, not at 3"),
        ({"round": 2, "edits": {"1:A:1": "x"}}, "Its messages are: 2:B:1"),
        ({"round": 1, "new_run_id": "r"}, "already a run"),
        ({"round": 1, "workspace": "."}, "workspace of its own"),
    ],
)
def test_a_fork_that_cannot_be_made_says_why(recorded, arguments, complaint):
    Path("taken.txt").touch()
    with pytest.raises(UsageError, match=complaint):
        writers().fork("r", **arguments)
    assert Runs(ledger()).ids() == ["r"]


class Size(BaseModel):
    metres: int


async def test_an_edit_in_json_changes_the_payload():
    team = Team([role("A", "Measure", body=lambda _: Size(metres=1))])
    await team.run(idea="x", run_id="r")
    edited = await team.run(run_id=team.fork("r", 1, edits={"1:A:1": '{"metres": 2}'}))
    assert edited.messages[1].instruct_content == Size(metres=2)
    with pytest.raises(UsageError, match="no valid Size"):
        team.fork("r", 1, edits={"1:A:1": '{"metres": "tall"}'})


async def test_a_fork_has_the_workspace_as_of_its_round(tmp_path):
    def first(_):
        (workspace_path() / "data.bin").write_bytes(b"\xff\x00one")
        return "made"

    def second(_):
        (workspace_path() / "data.bin").write_bytes(b"\xff\x00two")
        (workspace_path() / "old.sh").unlink()
        return "changed"

    (tmp_path / "w").mkdir()
    (tmp_path / "w/old.sh").write_bytes(b"echo\r\n")
    (tmp_path / "w/old.sh").chmod(0o755)
    (tmp_path / "w/.env").write_text("KEY=hunter2")
    team = Team(
        [role("A", "First", body=first), role("B", "Second", "First", body=second)], ledger="w/runs.db", workspace="w"
    )
    await team.run(idea="x", run_id="r")
    (tmp_path / "w/data.bin").write_text("the user's later edit")
    fork = (await team.run(1, run_id=team.fork("r", 1))).workspace
    assert {path.name: path.read_bytes() for path in fork.iterdir()} == {
        "data.bin": b"\xff\x00one",
        "old.sh": b"echo\r\n",
    }
    assert (fork / "old.sh").stat().st_mode & 0o100
    await team.run()
    assert ((fork / "data.bin").read_bytes(), (tmp_path / "w/data.bin").read_text()) == (
        b"\xff\x00two",
        "the user's later edit",
    )
    assert b"hunter2" not in (tmp_path / "w/runs.db").read_bytes()


async def test_the_software_team_steps_across_restarts_replays_and_forks():
    script = {
        "Architect": [{"files": ["twice.py"], "delete": [], "examples": [], "removes_tests": []}],
        "Engineer": [
            block("def double(n):\n    return 0"),
            block("from twice import double\ndef test_it():\n    assert double(2) == 4"),
            *[block("def double(n):\n    return n * 2")] * 2,
        ],
        "Reviewer": [{"requirements": [{"evidence": "", "status": "met"}]}] * 2,
    }
    with ScriptedModel(script, tool_calling="prompted") as model:
        for _ in range(8):
            result = await software(llm=model, ledger=ledger()).step("Write double(n).", run_id="r")
        assert (await software(ledger=ledger()).replay("r")).difference is None
        team = software(llm=model, ledger=ledger())
        fork = await team.run(run_id=team.fork("r", 4))
    assert result.success and fork.success and fork.workspace != result.workspace
    assert (fork.workspace / "twice.py").read_text() == (result.workspace / "twice.py").read_text()


async def test_a_changed_prompt_is_compared_with_its_own_call_though_the_turn_was_resumed():
    def build(first, **options):
        async def talk(_):
            return [await Ask().run(first), await ask_user("Go on?"), await Ask().run("second")]

        return Team([role("A", "Talk", body=talk)], ledger=ledger(), **options)

    with ScriptedModel(["one", "two"]) as model:
        await build("first", llm=model).run(idea="x", run_id="r")
        await build("first", llm=model).run(run_id="r", answers="yes")
    assert (await build("FIRST").replay("r")).difference.diff.endswith("-first\n+FIRST")
