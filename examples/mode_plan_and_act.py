"""`plan_and_act`: the model drafts tasks for the role's actions, and the role carries them out."""

import asyncio

from rolebus import Role
from rolebus.actions import RunCode, WriteCode

analyst = Role(name="Analyst", actions=[WriteCode, RunCode], react_mode="plan_and_act")

if __name__ == "__main__":
    reply = asyncio.run(analyst.run("Write code that prints 17 to the power of 5, and run it."))
    assert reply is not None and analyst.rc.plan is not None
    for task in analyst.rc.plan.tasks:
        print(f"{task.id}. {task.action}: {task.instruction}")
    print(reply.content)
