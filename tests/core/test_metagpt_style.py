"""Scripts in the style that MetaGPT's users know."""

from types import SimpleNamespace

import pytest

from rolebus import UsageError
from rolebus.actions import Action, RunCode, UserRequirement, extract_code
from rolebus.environment import Environment
from rolebus.llm import LLM
from rolebus.logs import logger
from rolebus.roles import Role
from rolebus.roles.role import RoleReactMode
from rolebus.schema import Message
from rolebus.team import Team
from rolebus.testing import ScriptedModel


class DraftCode(Action):
    TEMPLATE: str = "Python, please: {wish}"
    name: str = "DraftCode"

    async def run(self, wish: str):
        return extract_code(await self._aask(self.TEMPLATE.format(wish=wish)))


class RunnableCoder(Role):
    name: str = "Alice"
    profile: str = "RunnableCoder"

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self._init_actions([DraftCode, RunCode])
        self._set_react_mode(react_mode=RoleReactMode.BY_ORDER.value)

    async def _act(self) -> Message:
        logger.info(f"{self._setting} starts {self.rc.todo}({self.rc.todo.name})")
        outcome = await self.rc.todo.run(self.get_memories(k=1)[0].content)
        message = Message(content=outcome, role=self.profile, cause_by=type(self.rc.todo))
        self.rc.memory.add(message)
        return message


async def test_a_by_order_role_with_its_own_act_returns_what_its_code_printed():
    with ScriptedModel(["Here:\n```python\nprint(sum(range(5)))\n```"]) as model:
        coder = RunnableCoder(llm=model)
        reply = await coder.run("add 0 to 4")
    assert (reply.content, reply.cause_by, reply.sent_from) == ("10\n", "RunCode", "Alice")
    assert [m.content for m in coder.get_memories()] == ["add 0 to 4", "print(sum(range(5)))", "10\n"]
    assert model.requests[0].messages[0] == {"role": "system", "content": "You are Alice, the RunnableCoder."}


class DraftTests(Action):
    async def run(self, context: str, count: int = 3):
        return await self._aask(f"{count} tests for: {context}")


class Review(Action):
    async def run(self, context: str):
        return await self.llm.aask(f"Review: {context}")


class Coder(Role):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self._watch([UserRequirement])
        self.set_actions([DraftCode])


class Checker(Role):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.set_actions([DraftTests])
        self._watch([DraftCode, Review])

    async def _act(self) -> Message:
        return Message(
            content=await self.rc.todo.run(self.get_memories(), count=5), role="Checker", cause_by=DraftTests
        )


class Reviewer(Role):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.set_actions([Review])
        self._watch([DraftTests])


async def test_coder_tester_and_reviewer_in_a_loop():
    script = {"Coder": ["x = 1"], "Checker": ["tests 1", "tests 2"], "Reviewer": ["more", "fine"]}
    with ScriptedModel(script) as model:
        team = Team(llm=model)
        team.hire([Coder(), Checker(), Reviewer()])
        team.invest(investment=3.0)
        team.run_project("a constant")
        result = await team.run(n_round=5)
    assert [m.content for m in result.messages] == ["a constant", "x = 1", "tests 1", "more", "tests 2", "fine"]
    assert model.requests[3].prompt == "5 tests for: [user: a constant, Coder: x = 1, Checker: tests 1, Reviewer: more]"


class Speak(Action):
    async def run(self, context: str, opponent: str):
        return await self._aask(f"Answer {opponent}.\n{context}")


class Debater(Role):
    opponent: str = ""

    def __init__(self, **data):
        super().__init__(**data)
        self.set_actions([Speak])
        self._watch([UserRequirement, Speak])
        self.speeches = 0

    async def _observe(self) -> int:
        await super()._observe()
        self.rc.news = [message for message in self.rc.news if message.send_to == {self.name}]
        return len(self.rc.news)

    async def _act(self) -> Message:
        context = "\n".join(f"{m.sent_from}: {m.content}" for m in self.get_memories())
        speech = await self.rc.todo.run(context=context, opponent=self.opponent)
        message = Message(content=speech, cause_by=type(self.rc.todo), sent_from=self.name, send_to=self.opponent)
        self.rc.memory.add(message)
        self.speeches += 1
        return message


async def test_a_debate_that_overrides_observe_and_uses_send_to():
    cats, dogs = Debater(name="Cats", opponent="Dogs"), Debater(name="Dogs", opponent="Cats")
    with ScriptedModel(["one", "two", "three"]) as model:
        team = Team(roles=[cats, dogs], llm=model)
        team.run_project("pets", send_to="Cats")
        result = await team.run(n_round=3)
        assert (await team.run(idea="a broadcast that both filter out")).output is None
    assert [m.sent_from for m in result.messages[1:]] == ["Cats", "Dogs", "Cats"]
    assert model.requests[2].prompt == "Answer Dogs.\n: pets\nCats: one\nDogs: two"
    assert (cats.speeches, dogs.speeches) == (2, 1)


async def test_roles_built_from_instructions(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.replies = ["Parks!", "Roads!", "More parks!"]
    first = Action(name="AnaSays", instruction="Make your case.", llm=LLM())
    second = Action(name="BoSays", instruction="Object.")
    ana = Role(name="Ana", profile="planner", goal="Win the vote", actions=[first], watch=[second])
    bo = Role(name="Bo", profile="engineer", actions=[second], watch=[first])
    team = Team(env=Environment(desc="A town meeting"), roles=[ana, bo])
    result = await team.run(idea="The budget", send_to="Ana", n_round=3)
    assert result.output == "More parks!"
    assert server.requests[2]["messages"] == [
        {"role": "system", "content": "You are Ana, the planner.\nYour goal: Win the vote\nA town meeting"},
        {"role": "user", "content": "The budget"},
        {"role": "assistant", "content": "Parks!"},
        {"role": "user", "content": "Bo: Roads!\n\nMake your case."},
    ]


@pytest.mark.parametrize("name", ["react", "_get_prefix"])
def test_a_method_of_metagpts_that_would_never_be_called_is_refused(name):
    with pytest.raises(UsageError, match=rf"never call Mine\.{name}.*rolebus\.metagpt"):
        type("Mine", (Role,), {name: lambda self: None, "__module__": __name__})


async def test_a_run_that_a_team_would_never_call_is_refused():
    class Own(Role):
        async def run(self, with_message=None): ...

    class Place(Environment):
        async def run(self, k=1): ...

    with pytest.raises(UsageError, match="never call Own's own run"):
        Team([Own()])
    with pytest.raises(UsageError, match=r"never call Place\.run"):
        await Team([Role()], env=Place()).run(idea="Go.")


def test_metagpts_settings_take_effect_or_are_refused():
    class Mine(Role):
        pass

    role = Mine()
    role.rc.react_mode, role.rc.max_react_loop, role.rc.watch = "by_order", 4, {"Write"}
    assert (role.react_mode, role.max_react_loop, role.watch) == ("by_order", 4, {"Write"})
    with pytest.raises(UsageError, match="no system prompt"):
        role.llm.system_prompt = "Be brief."
    with pytest.raises(UsageError, match='Give the model as "llm"'):
        Mine(config=SimpleNamespace(llm={"model": "gpt-4"}))
