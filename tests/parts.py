"""Small roles and actions for tests."""

import inspect
import os

from rolebus import Action, Role, UserRequirement


def action(name, body=None):
    """An Action class of this name that is given text, and returns `body(text)` or else `name(text)`."""

    async def run(self, text: str):
        result = body(text) if body else f"{name}({text})"
        return await result if inspect.isawaitable(result) else result

    return type(name, (Action,), {"run": run, "__module__": __name__})


def role(name, does, watch=UserRequirement, body=None, **fields):
    return Role(name=name, actions=[action(does, body)], watch=watch, **fields)


class Ask(Action):
    async def run(self, text: str):
        return await self._aask(text)


def said(result):
    return [message.content for message in result.messages]


def transcript(result):
    return [message.model_dump() for message in result.messages]


def ledger():
    """Where the fixture `each_ledger` has put it."""
    return os.environ["ROLEBUS_LEDGER"]
