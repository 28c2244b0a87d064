"""`react`: the model picks the action that suits the message."""

import asyncio

from rolebus import Action, Role

clerk = Role(
    name="Clerk",
    actions=[
        Action(name="Apologise", desc="for a complaint", instruction="Apologise in one sentence."),
        Action(name="Thank", desc="for praise", instruction="Thank the customer in one sentence."),
    ],
)

if __name__ == "__main__":
    reply = asyncio.run(clerk.run("My parcel arrived broken."))
    print(f"{reply.cause_by}: {reply.content}" if reply else "The clerk chose to do nothing.")
