"""Seeded simulations whose roles use the shared state, a channel and the roster, by what a model replies.

python tests/random_worlds.py SEED LEDGER
"""

import asyncio
import hashlib
import json
import random
import sys

from pydantic import BaseModel

from rolebus import AnyOf, Environment, Message, Role, Team
from rolebus.testing import ScriptedModel

ROUNDS = 6


class Account(BaseModel):
    cash: int = 0
    items: list[str] = []


class Town(BaseModel):
    accounts: dict[str, Account] = {}
    log: list[str] = []
    votes: dict[int, list[str]] = {}
    seen: set[str] = set()


class Citizen(Role):
    children: int = 0

    def __init__(self, name, mood):
        super().__init__(name=name, watch=["UserRequirement", "Talk"], each=mood % 3 == 0)
        self.mood, self.luck = mood, random.random()

    async def _act(self):
        env, town, name = self.rc.env, self.rc.env.state, self.name
        if self.rc.turn.number > 1:
            return None
        heard = [message.content for message in (*self.get_memories(), *env.history)]
        pick = random.Random(await self._aask(json.dumps([self.mood, shown(town), list(env.roles), heard])))
        account = town.accounts.setdefault(name, Account())
        account.cash += pick.randint(1, 9)
        account.items = [*account.items, "hat"] if pick.random() < 0.7 else account.items[1:]
        town.log.append(f"{name} has {account.cash}")
        town.votes.setdefault(pick.randint(0, 9), []).append(name)
        town.seen.add(pick.choice(list(env.roles)))
        if pick.random() < 0.3 and len(env.roles) < 8:
            self.children += 1
            child = pick.choice([Citizen, Spy])(f"{name}.{self.children}", pick.randint(0, 9))
            child.mood += 10
            env.add_role(child)
            self.publish_message(Message("Welcome", send_to=pick.choice([child, AnyOf(Citizen)])))
        if isinstance(self, Spy) and pick.random() < 0.6:
            self.publish_message(Message(f"secret {pick.random()}", send_to="den"))
        if pick.random() < 0.15 and (leaver := pick.choice(list(env.roles))) != "A":
            env.remove_role(leaver)
        return Message(f"{name} has {account.cash} of {len(town.log)}", cause_by="Talk")


class Spy(Citizen):
    pass


def shown(town):
    return repr([town.accounts, town.log, town.votes, sorted(town.seen)])


def citizens(seed):
    pick = random.Random(seed)
    return [kind(name, pick.randint(0, 9)) for kind, name in zip([Citizen, Spy, Citizen, Spy], "ABCD", strict=True)]


def model(delays=None):
    async def reply(request):
        await asyncio.sleep(delays.choice([0, 0, 0.001, 0.003]) if delays else 0)
        return hashlib.sha256(request.prompt.encode()).hexdigest()

    return ScriptedModel([reply] * 2000, usage=(1, 0))


def team(seed, roles=None, **options):
    town = Town(accounts={f"bank{n}": Account(cash=n) for n in range(seed % 2 * 40)}, log=["founded"] * (seed % 2 * 40))
    env = Environment(state=town, channels={"den": [Spy]})
    return Team(roles or citizens(seed), env=env, **{"llm": model()} | options)


def outcome(team, result):
    said = [[message.id, message.content, sorted(message.send_to)] for message in result.messages]
    memories = {name: [message.id for message in role.get_memories()] for name, role in team.env.roles.items()}
    return [said, shown(team.env.state), list(memories.items()), result.usage.total_tokens]


if __name__ == "__main__":
    ours = team(int(sys.argv[1]), llm=model(random.Random()), ledger=sys.argv[2])
    print("ready", flush=True)
    print(json.dumps(outcome(ours, ours.run_sync(ROUNDS, "go", run_id="r"))))
