"""A software team of your own: a manager, two engineers, a reviewer and a tester, in all three react modes."""

from typing import Any

from rolebus import Action, AnyOf, Message, Role, Team, UserRequirement
from rolebus.actions import RunTests, WriteFiles
from rolebus.teams import ReviewCode, Reviewer


class Engineer(Role):
    actions: Any = [
        Action(
            name="Code",
            instruction="Do your latest task. Give each file whole, as a fenced block under a line with its path.",
        ),
        WriteFiles,
    ]
    react_mode: str = "by_order"
    watch: Any = []
    sees: Any = [UserRequirement, WriteFiles]
    each: bool = True


class Manager(Role):
    async def _act(self) -> None:
        if task := self.rc.task:
            self.publish_message(Message(task.instruction, send_to=AnyOf(Engineer)))


class Tester(Role):
    async def _act(self) -> Message | None:
        tests = await self.actions[0].run()
        if not tests.ok:
            return Message(tests, send_to=AnyOf(Engineer))
        self.finish(tests)
        return None


assign = Action(name="Assign", desc="Has an engineer write one file, given its path and signatures. Tests are one too.")
team = Team(
    [
        Manager(actions=[assign], react_mode="plan_and_act", sends=[AnyOf(Engineer)]),
        Engineer(name="Ann"),
        Engineer(name="Bo"),
        Reviewer(watch=[WriteFiles], sends=[Engineer]),
        Tester(actions=[RunTests], watch=[WriteFiles, ReviewCode], wait_for="idle", sends=[AnyOf(Engineer)]),
    ]
)

if __name__ == "__main__":
    result = team.run_sync(idea="Write is_even(n) in even.py, with pytest tests.")
    print(result.stop_reason, result.output, result.workspace)
