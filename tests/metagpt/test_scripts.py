"""What MetaGPT's scripts count on."""

import asyncio
import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pliant
import pytest
from commands import rolebus as command
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from rolebus.metagpt.actions import Action, UserRequirement
from rolebus.metagpt.actions.action_node import ActionNode
from rolebus.metagpt.config2 import Config, LLMConfig
from rolebus.metagpt.environment import Environment
from rolebus.metagpt.llm import LLM
from rolebus.metagpt.logs import set_llm_stream_logfunc
from rolebus.metagpt.roles import Architect, Engineer, ProductManager, ProjectManager, QaEngineer, Role
from rolebus.metagpt.roles.tutorial_assistant import TutorialAssistant
from rolebus.metagpt.schema import Message, UserMessage
from rolebus.metagpt.software_company import generate_repo
from rolebus.metagpt.subscription import SubscriptionRunner
from rolebus.metagpt.team import Team
from rolebus.metagpt.utils.common import CodeParser, OutputParser, any_to_str
from rolebus.metagpt.utils.file import File
from rolebus.metagpt.utils.stream_pipe import StreamPipe

import rolebus
from rolebus import RunFailed, Runs, UsageError
from rolebus.metagpt import _models, _teams

LAYER = Path(rolebus.__file__).parent / "metagpt"


@pytest.fixture(autouse=True)
def model(served, monkeypatch):
    # Each test has a server of its own.
    _models._client.cache_clear()
    monkeypatch.setattr(_models.config, "llm", LLMConfig(model="gpt-4o"))
    served.default = lambda request: f"Reply {len(served.requests)}."
    return served


class Ask(Action):
    async def run(self, context: str):
        return await self._aask(str(context))


class Answer(Ask):
    pass


def pair(**options):
    ann = Role(name="Ann", profile="Asker", actions=[Ask], watch=[UserRequirement, Answer])
    return Team(roles=[ann, Role(name="Bo", profile="Teller", actions=[Answer], watch=[Ask])], **options)


def systems(model):
    return [request["messages"][0]["content"] for request in model.requests]


async def test_a_team_has_metagpts_defaults_shows_its_replies_and_is_recorded(model, capsys):
    said = await pair().run(idea="Tea?")
    assert said == "\nHuman: Tea?\nAsker: Reply 1.\nTeller: Reply 2.\nAsker: Reply 3."
    assert capsys.readouterr().out == "Ann: Reply 1.\nBo: Reply 2.\nAnn: Reply 3.\n"
    assert model.requests[1]["messages"][1]["content"] == "[Human: Tea?, Asker: Reply 1.]"
    assert {request["temperature"] for request in model.requests} == {0}
    assert Runs(".rolebus/ledger.db").summary(said.run_id).rounds == 3


async def test_none_and_a_message_without_a_cause_wake_watchers():
    class Nothing(Action):
        async def run(self, _):
            pass

    class Plain(Role):
        async def _act(self):
            return Message(content="Plain.")

    heard = Role(name="Heard", actions=[Ask])
    team = Team(roles=[Role(name="A", actions=[Nothing], watch=[]), Plain(watch=[Nothing]), heard])
    team.start_project("Go.", send_to="A")
    said = await team.run()
    assert [message.cause_by for message in said.messages[1:]] == ["Nothing", "UserRequirement", any_to_str(Ask)]


async def test_a_role_can_add_actions_raise_its_limit_and_wrap_react(model):
    class Chapters(Role):
        async def _think(self):
            self._set_state(self.rc.state + 1)

        async def _act(self):
            if self.rc.state == 0:
                self.set_actions([Ask] * 6)
                self.rc.max_react_loop = len(self.states)
            return await super()._act()

        async def react(self):
            said = await super().react()
            said.content += " The end."
            return said

    assert (await Chapters(actions=[Ask]).run("Write.")).content == "Reply 6. The end."


async def test_by_order_takes_each_action_once_and_publishes_only_the_last():
    role = Role(name="Ann", actions=[Ask, Answer])
    role._set_react_mode(react_mode="by_order")
    said = await Team(roles=[role]).run(idea="Go.")
    assert [(message.cause_by, message.content) for message in said.messages[1:]] == [("Answer", "Reply 2.")]


async def test_the_persona_is_replaced_and_not_added_to(model):
    class Direct(Action):
        async def run(self, _):
            return await self.llm.aask("a") + await self._aask("b", ["Be brief."])

    class Pirate(Role):
        def _get_prefix(self):
            return "Arr."

    plain = Role(name="Cy", actions=[Ask])
    plain.llm.system_prompt = "Set."
    for role in (Role(name="Ann", desc="Only this.", actions=[Direct]), Pirate(actions=[Ask]), plain):
        await role.run("Go.")
    assert systems(model) == ["Only this.", "Be brief.", "Arr.", "Set."]


async def test_each_role_and_action_can_have_its_own_model(model):
    own = Config.from_llm_config({"model": "gpt-4-turbo", "temperature": 0.5, "max_token": 99, "top_p": 0.9})
    roles = [Role(name=name, actions=[Ask]) for name in "AB"]
    roles += [Role(name="C", actions=[Ask], config=own), Role(name="D", actions=[Ask(config=own)])]
    roles[0].llm.model = "gpt-4o-mini"
    said = await Team(roles=roles).run(idea="Go.")
    asked = {step.role: step.name for step in said.steps if step.kind == "model"}
    assert asked == {"A": "gpt-4o-mini", "B": "gpt-4o", "C": "gpt-4-turbo", "D": "gpt-4-turbo"}
    sent = next(request for request in model.requests if request["model"] == "gpt-4-turbo")
    assert (sent["temperature"], sent["top_p"], sent["max_tokens"]) == (0.5, 0.9, 99)


async def test_an_investment_holds_even_if_the_price_is_unknown(model, logged):
    team = pair(llm=rolebus.LLM("unlisted", base_url=model.url))
    team.invest(0.0006)
    with pytest.raises(RunFailed, match="stopped as budget"):
        await team.run(10, "Go.")
    assert len(model.requests) == 2 and any("counts as 20 tokens" in line for line in logged)


async def test_an_environment_runs_without_a_team_and_its_override_gets_every_message():
    seen = []

    class Classroom(Environment):
        def publish_message(self, message, peekable=True):
            seen.append(message.content)
            super().publish_message(message, peekable)

    env = Classroom(desc="A school")
    env.add_roles([Role(name="Ann", profile="Pupil", actions=[Ask])])
    env.publish_message(UserMessage("Hello."), peekable=False)
    await env.run()
    assert seen == ["Hello.", "Reply 1."] and env.history == "\nuser: Hello.\nPupil: Reply 1."
    assert env.get_role("Pupil") is env.get_roles()["Pupil"] is env.get_role("Ann")


class Book(BaseModel):
    title: str


SCRIPT = """
import asyncio, os
from rolebus.metagpt.actions import Action
from rolebus.metagpt.actions.action_node import ActionNode
from rolebus.metagpt.roles import Role
from rolebus.metagpt.team import Team

PLAN = ActionNode.from_children("Plan", [ActionNode("Main goals", list[str], "List them.", ["Win"])])

class Draft(Action):
    async def run(self, history):
        return await PLAN.fill(context=history, llm=self.llm)

class Read(Action):
    async def run(self, history):
        if "CRASH" in os.environ:
            os._exit(9)
        return f"{history[-1].instruct_content.model_dump()} {history[0].to_dict()}"

if __name__ == "__main__":
    team = Team(roles=[Role(name="A", actions=[Draft]), Role(name="B", actions=[Read], watch=[Draft])])
    asyncio.run(team.run(idea="Plan."))
"""


def test_a_script_uses_config2_keeps_its_key_out_of_the_ledger_and_is_resumed(model, monkeypatch):
    model.default = '{"Main goals": ["Tea"]}'
    Path("script.py").write_text(SCRIPT)
    Path("config").mkdir()
    llm = {"api_type": "moonshot", "model": "own", "base_url": model.url, "api_key": "made-up-secret"}
    Path("config/config2.yaml").write_text(json.dumps({"llm": llm, "search": {}}), encoding="utf-16")
    for name in ("ROLEBUS_MODEL", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert subprocess.run(["env", "CRASH=1", sys.executable, "script.py"], capture_output=True).returncode == 9
    (run_id,) = (runs := Runs(".rolebus/ledger.db")).ids()
    done = command("resume", run_id, "--quiet")
    assert done.stdout == "{'Main goals': ['Tea']} {'role': 'Human', 'content': 'Plan.'}\n", done.stderr
    (request,) = model.requests
    assert (request["model"], model.headers[0]["authorization"]) == ("own", "Bearer made-up-secret")
    assert "List them. For example: ['Win']" in request["messages"][1]["content"]
    assert "made-up-secret" not in runs.export(run_id)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"api_type": "ollama", "base_url": "http://h:1/api"}, {"provider": "ollama", "base_url": "http://h:1/v1"}),
        ({"api_type": "azure", "base_url": "https://h/"}, {"provider": "azure", "base_url": "https://h/openai/v1"}),
        ({"api_type": "claude"}, {"provider": "anthropic"}),
        # The key must not follow OPENAI_BASE_URL to another server.
        ({"api_key": "k"}, {"base_url": "https://api.openai.com/v1"}),
    ],
)
def test_a_config_names_its_server(given, wanted):
    assert LLMConfig(model="m", **given).arguments().items() >= wanted.items()


async def test_a_model_and_a_node_work_outside_a_team(model, capsys):
    assert await LLM().aask_batch(["a", "b"]) == "Reply 1.\nReply 2."
    assert [turn["content"] for turn in model.requests[1]["messages"]] == ["a", "Reply 1.", "b"]
    assert (await LLM().acompletion([{"role": "user", "content": "c"}])).choices[0].message.content == "Reply 3."
    assert capsys.readouterr().out == "Reply 1.\nReply 2.\nReply 3.\n"
    await LLM().aask("What is it?", images="QUJD")
    assert model.requests[3]["messages"][0]["content"][1]["image_url"]["url"].endswith("base64,QUJD")
    model.default = '{"title": "Tea"}'
    assert (await ActionNode.from_pydantic(Book).fill("A book.", LLM())).instruct_content.title == "Tea"


async def test_a_subscription_calls_back_and_raises_what_its_role_raises(model):
    async def trigger():
        for text in "ab":
            yield Message(text)
        raise KeyError("gone")

    runner, said = SubscriptionRunner(), asyncio.Queue()
    await runner.subscribe(Role(name="Ann", actions=[Ask]), trigger(), said.put)
    with pytest.raises(KeyError, match="gone"):
        await runner.run()
    assert [said.get_nowait().content for _ in "ab"] == ["Reply 1.", "Reply 2."]


async def test_the_built_in_roles_deliver(model, monkeypatch):
    model.default = pliant.reply
    team = Team(workspace="w")
    team.hire([ProductManager(), Architect(), ProjectManager(), Engineer(n_borg=5), QaEngineer()])
    assert (await team.run(5, "Write is_even(n).")).output.tests_passed == 1 and Path("w/even.py").exists()
    monkeypatch.setattr(_teams, "TUTORIAL_PATH", Path.cwd())
    model.replies = ["{'title': 'Tea', 'directory': [{'Water': []}, {'Leaves': []}]}", "## Water", "## Leaves"]
    assert Path((await TutorialAssistant().run("Tea")).content).read_text() == "# Tea\n\n## Water\n\n## Leaves"


def test_generate_repo_gives_the_folder_of_the_project(model):
    model.default = pliant.reply
    assert (generate_repo("Write is_even(n).", project_path="w") / "even.py").samefile("w/even.py")


async def test_replies_go_to_a_pipe_that_a_web_server_can_stream(monkeypatch, capsys):
    monkeypatch.setitem(_models._shown, "echo", True)
    set_llm_stream_logfunc((pipe := StreamPipe()).set_message)
    await LLM().aask("Hello.")
    events = [pipe.msg2stream(piece) for piece in iter(lambda: pipe.get_message(0), None)]
    pieces = [json.loads(event.removeprefix(b"data: "))["choices"][0]["delta"]["content"] for event in events]
    assert "".join(pieces).strip() == "Reply 1." and capsys.readouterr().out == ""


async def test_a_role_that_is_unsubscribed_lets_the_runner_end(model):
    async def trigger():
        yield Message("a")
        await asyncio.Event().wait()

    runner, role, said = SubscriptionRunner(), Role(name="Ann", actions=[Ask]), asyncio.Queue()
    await runner.subscribe(role, trigger(), said.put)
    running = asyncio.create_task(runner.run())
    assert (await said.get()).to_dict()["content"] == "Reply 1."
    await runner.unsubscribe(role)
    await asyncio.wait_for(running, 30)


async def test_a_file_name_from_a_model_stays_in_its_folder():
    with pytest.raises(UsageError, match="is not inside"):
        await File.write(Path("in"), "../out.md", b"")


VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), lambda v: st.dictionaries(st.text(), v))


@given(st.dictionaries(st.text(), VALUES), st.sampled_from([json.dumps, repr]), st.text())
def test_the_parsers_find_what_was_written(value, write, code):
    assert OutputParser.extract_struct(f"Here:\n```json\n{write(value)}\n```", dict) == value
    code = "x" + code.replace("`", "")
    assert CodeParser.parse_code("Code", f"## Plan\n```\nno\n```\n## Code\n```python\n{code}```") == code


@pytest.mark.parametrize(
    ("path", "way"),
    [("roles.di.data_interpreter", "analyst"), ("tools.search_engine", "MCP"), ("strategy.planner", "plan_and_act")],
)
def test_a_module_that_is_not_there_says_what_to_use(path, way):
    with pytest.raises(ImportError, match=way):
        importlib.import_module(f"rolebus.metagpt.{path}")


@pytest.mark.parametrize(
    ("use", "way"),
    [
        (lambda: Team.deserialize(stg_path="x"), "ledger"),
        (lambda: ActionNode("a", str, "", "").revise(), "second role"),
        (lambda: Role().set_addresses({"a"}), "channel"),
        (lambda: Role().rc.msg_buffer, "rc.news"),
        (lambda: LLM(LLMConfig(model="m", proxy="p")), "proxy"),
    ],
)
def test_what_is_refused_says_why(use, way):
    with pytest.raises((UsageError, AttributeError, TypeError), match=way):
        use()


def test_the_layer_is_thin_and_imports_only_public_modules():
    source = "".join(path.read_text() for path in LAYER.glob("*.py"))
    assert source.count("\n") < 500
    assert set(re.findall(r"^(?:from|import) rolebus\.(\w+)", source, re.M)) == {"logs", "metagpt"}


@pytest.mark.parametrize("build", [ProductManager, lambda: Role(name="Ann", actions=[Ask])])
async def test_a_role_that_is_handed_its_own_answer_has_nothing_more_to_say(model, build):
    model.default, role = pliant.reply, build()
    assert await role.run(await role.run("Write a PRD.")) is None and len(model.requests) == 1


async def test_config2_comes_before_the_project_file_and_after_a_named_model(model, monkeypatch):
    monkeypatch.delenv("ROLEBUS_MODEL")
    Path("rolebus.toml").write_text('model = "gpt-4"')
    shared = LLM()
    await rolebus.Team([Role(actions=[Ask])]).run(idea="Go.")
    await Team(roles=[Role(actions=[Ask], llm=shared)], llm=shared).run(idea="Go.")
    await rolebus.Team([Role(actions=[Ask])], llm="gpt-4o-mini").run(idea="Go.")
    await Role(actions=[Ask(config=Config(llm={"model": "gpt-4o"}))], config={"llm": {"model": "o1"}}).run("Go.")
    await Role(actions=[Ask], config={"llm": {"model": "o1"}}).run("Go.")
    env = Environment(context=_models.Context(config=Config(llm={"model": "gpt-4.1"})))
    await Team(roles=[Role(actions=[Ask])], env=env).run(idea="Go.")
    asked = [request["model"] for request in model.requests]
    assert asked == ["gpt-4o", "gpt-4o", "gpt-4o-mini", "gpt-4o", "o1", "gpt-4.1"]


async def test_a_setting_takes_effect_or_is_refused(model):
    await Team(roles=[Role(actions=[Ask], llm=rolebus.LLM(temperature=0.9))]).run(idea="Go.")
    role = Role(actions=[Ask], desc="Be brief.")
    role.actions[0].llm.use_system_prompt = False
    await role.run("Go.")
    assert model.requests[0]["temperature"] == 0.9 and "Be brief." not in str(model.requests[1])
    with pytest.raises(TypeError, match="temperature"):
        await LLM().aask("Go.", temperature=1)
    with pytest.raises(ValueError, match="frozen"):
        role.context = _models.Context()


async def test_a_role_stops_at_finish_and_keeps_a_payload(model):
    class Name(Action):
        async def run(self, _):
            role.finish()
            return Book(title="Tea")

    role = Role(actions=[Name, Ask], react_mode="by_order")
    said = await Team(roles=[role]).run(idea="Go.")
    assert said.messages[-1].instruct_content == Book(title="Tea") and not model.requests


async def test_an_environment_takes_its_teams_idea_and_raises_at_the_end_of_the_investment(model):
    team = pair(llm=rolebus.LLM("unlisted", base_url=model.url), investment=0.0006)
    team.run_project("Go.")
    with pytest.raises(RunFailed, match="stopped as budget"):
        for _ in range(5):
            assert not team.env.is_idle
            await team.env.run()
    assert len(model.requests) == 2 and team.limits.max_tokens is None


async def test_a_node_keeps_its_models_rules_and_can_be_an_action(model):
    class Review(BaseModel):
        stars: int = Field(le=5)

    model.replies = ['{"stars": 99}', '{"stars": 4}']
    said = await Role(actions=[Action(name="Rate", node=ActionNode.from_pydantic(Review))]).run("Tea.")
    assert said.instruct_content == Review(stars=4)


def test_code_is_found_under_its_heading_and_in_its_language():
    text = "## Code: a.py\n```python\nx = 1\n## part\ny = 2\n```\n## Notes\n```javascript\nno\n```\n```java\nyes\n```"
    assert CodeParser.parse_code("Code", text) == "x = 1\n## part\ny = 2\n"
    assert CodeParser.parse_code("Notes", text, "java") == "yes\n"
    with pytest.raises(ValueError, match="no heading"):
        CodeParser.parse_code("Tests", text)


MAIN = """
import asyncio, sys
from rolebus.metagpt.actions import Action
from rolebus.metagpt.roles import Role
from rolebus.metagpt.team import Team

async def main(idea="Tea?"):
    team = Team(roles=[Role(name="A", actions=[Action(name="Ask", instruction="Ask.")])])
    team.run_project(idea)
    await team.run()

if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
"""


def test_the_command_line_takes_a_scripts_main_and_resumes_a_run_that_had_arguments(model):
    Path("script.py").write_text(MAIN)
    assert command("run", "script.py:main", "Milk?", "--quiet").stdout == "Reply 1.\n"
    subprocess.run([sys.executable, "script.py", "Coffee?"], check=True, capture_output=True)
    (run,) = Runs(".rolebus/ledger.db").find(words="Coffee")
    done = command("resume", run.run_id, "--follow-up", "More.", "--quiet")
    assert done.stdout == "Reply 3.\n", done.stderr
    assert "Milk?" in str(model.requests[0]) and "Tea?" not in str(model.requests)
