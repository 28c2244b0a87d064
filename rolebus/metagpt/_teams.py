"""What runs roles, and the roles that come with MetaGPT."""

import asyncio
import os
import time
from functools import partial
from typing import Any

import rolebus
from rolebus import teams
from rolebus.logs import logger
from rolebus.metagpt._models import LLM
from rolebus.metagpt._roles import Action, Configured, Role, refuse
from rolebus.metagpt._values import TUTORIAL_PATH, File, Message, OutputParser

_ASSUMED_PRICE = 30e-6  # In dollars for a token, where the price is unknown. Few models cost more.
DIRECTORY_PROMPT = """Plan a tutorial on this topic: {topic}\nReply with JSON alone, with its texts in {language}:
{{"title": "...", "directory": [{{"a chapter's title": ["a section's title", "..."]}}]}}"""
CONTENT_PROMPT = "Write this chapter of a tutorial on {topic}, in {language}, as Markdown from level 2: {directory}"


class _Transcript(str):
    def __getattr__(self, name: str) -> Any:
        """Those of the `Result`, which the command line and the server read."""
        return getattr(vars(self).get("result"), name)


class Environment(rolebus.Environment):
    def __init__(self, desc: str = "", roles: Any = (), context: Any = None, **attributes: Any) -> None:
        world = {name: attributes.pop(name, None) for name in ("state", "channels")}
        super().__init__(desc or getattr(self, "desc", ""), roles, **world)
        vars(self).update(attributes)
        # It gives `run` a ledger and a model, until the script's own team takes its place.
        Team(context, env=self)

    @property
    def history(self) -> Any:
        return "".join(f"\n{message}" for message in super().history)

    def get_roles(self) -> dict[str, rolebus.Role]:
        return {role.profile or name: role for name, role in self.roles.items()}

    def get_role(self, name: str) -> rolebus.Role:
        return super().get_role(getattr(self.roles.get(name) or self.get_roles().get(name), "name", name))


class Team(rolebus.Team):
    serialize = deserialize = partial(refuse, None, instead="Each run is in the ledger: `rolebus resume` goes on.")

    def __init__(self, context: Any = None, *, env: Any = None, env_desc: str = "", **options: Any) -> None:
        llm = (env and not context and env.run_driver.llm) or LLM(context=context)
        usual: Any = {"llm": llm, "ledger": os.environ.get("ROLEBUS_LEDGER") or ".rolebus/ledger.db"}
        super().__init__(env=env or Environment(env_desc), **usual | options)

    def run_project(self, idea: Any, send_to: Any = "") -> None:
        super().run_project(Message(content=idea, role="Human"), send_to)

    start_project = run_project

    async def run(self, n_round: Any = 3, idea: Any = "", send_to: Any = "", auto_archive: Any = 0, **more: Any) -> Any:
        result = await super().run(n_round, idea and Message(content=idea, role="Human"), send_to, **more)
        vars(text := _Transcript("".join(f"\n{message}" for message in result.messages)))["result"] = result
        return text

    async def execute(self, options: Any, *hooks: object, **more: Any) -> rolebus.Result:
        result, limits = await super().execute(options, *hooks, **more), options.limits
        if result.stop_reason == "budget" and (dollars := limits.max_cost or 0) > (result.usage.cost or 0):
            tokens = round(min(dollars / _ASSUMED_PRICE, limits.max_tokens or float("inf")))
            logger.warning(f"The model's price is unknown, so the investment counts as {tokens:,} tokens.")
            options = options.replace(run_id=result.run_id, follow_up=None, answers=None, guidance=())
            return await self.execute(options.replace(limits=limits.updated(max_cost=None, max_tokens=tokens)), *hooks)
        if result.stop_reason not in ("completed", "max_rounds"):  # A script would not look.
            raise rolebus.RunFailed(f"The run {result.run_id} stopped as {result.stop_reason}: {result.error}", result)
        return result


class SubscriptionRunner:
    def __init__(self) -> None:
        self.tasks: dict[rolebus.Role, asyncio.Task[None]] = {}

    async def subscribe(self, role: rolebus.Role, trigger: Any, callback: Any) -> None:
        async def follow() -> None:
            async for message in trigger:
                await callback(await role.run(message))

        self.tasks[role] = asyncio.create_task(follow())

    async def unsubscribe(self, role: rolebus.Role) -> None:
        self.tasks.pop(role).cancel()

    async def run(self, raise_exception: bool = True) -> None:
        while self.tasks:
            await asyncio.wait(self.tasks.values(), timeout=1, return_when=asyncio.FIRST_COMPLETED)
            for role in [role for role, task in self.tasks.items() if task.done()]:
                if (error := self.tasks.pop(role).exception()) and raise_exception:
                    raise error
                logger.warning("{}'s subscription has ended: {!r}", role.name, error or "its trigger is used up")


ProductManager, Architect, Engineer, QaEngineer = (
    type(name, (Configured, getattr(teams, name.replace("QaEngineer", "Tester"))), {"__module__": __name__})
    for name in ("ProductManager", "Architect", "Engineer", "QaEngineer")
)
# It never wakes, since the architect's design already orders the work.
ProjectManager = partial(Role, name="ProjectManager", watch=[])


def generate_repo(idea: str, investment: float = 3, n_round: int = 5, project_path: str = "") -> Any:
    roles = [ProductManager(), Architect(), Engineer(), QaEngineer()]
    return Team(roles=roles, investment=investment, workspace=project_path or None).run_sync(None, idea).workspace


class WriteDirectory(Action):
    language: str = "Chinese"

    async def run(self, topic: str) -> Any:
        return OutputParser.extract_struct(await self._aask(DIRECTORY_PROMPT.format(topic=topic, **vars(self))), dict)


class WriteContent(WriteDirectory):
    directory: Any = {}

    async def run(self, topic: str) -> Any:
        return await self._aask(CONTENT_PROMPT.format(topic=topic, **vars(self)))


class TutorialAssistant(Role):
    language: str = "Chinese"

    async def _react(self) -> Message:
        plan = await WriteDirectory(language=self.language).run(topic := self.rc.news[-1].content)
        chapters = [await WriteContent(language=self.language, directory=each).run(topic) for each in plan["directory"]]
        text, folder = "\n\n".join([f"# {plan['title']}", *chapters]), TUTORIAL_PATH / time.strftime("%Y%m%d-%H%M%S")
        return Message(content=str(await File.write(folder, f"{plan['title']}.md", text.encode())), cause_by="")
