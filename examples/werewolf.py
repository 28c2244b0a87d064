"""A game of hidden roles. The wolves pick a victim on a channel that only they hear, and then the village votes."""

import random
from collections import Counter

from pydantic import BaseModel

from rolebus import Environment, Message, Role, Team

NAMES = ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus"]


class Village(BaseModel):
    day: int = 0
    # Whom each player has named in the vote under way.
    votes: dict[str, str] = {}


class Vote(BaseModel):
    reason: str
    name: str


class Villager(Role):
    desc: str = "You are a villager. Find the two werewolves before they outnumber you."

    async def _act(self) -> Message:
        call, env = self.rc.news[-1], self.rc.env
        others = [name for name in env.roles if name not in (self.name, "Host")]
        story = "\n".join(f"{said.sent_from}: {said.content}" for said in self.get_memories() if said.sent_from)
        vote = await self._aask(f"{story}\n\nGive a short reason, and one name of: {', '.join(others)}.", output=Vote)
        if vote.name in others:
            env.state.votes[self.name] = vote.name
        # The answer goes where the call went, so what is said at night stays on that channel.
        return Message(f"I name {vote.name}. {vote.reason}", cause_by="Vote", send_to=call.send_to)


class Wolf(Villager):
    desc: str = "You are a werewolf. By day, pass for a villager, and never speak of the night."


class Host(Role):
    is_night: bool = False

    async def _act(self) -> Message | None:
        env: Environment[Village] = self.rc.env
        village = env.state
        for name, _ in Counter(village.votes.values()).most_common(1):
            kind = "a werewolf" if isinstance(env.roles[name], Wolf) else "a villager"
            self.publish_message(f"{name} is {'found dead' if self.is_night else 'voted out'}, and was {kind}.")
            env.remove_role(name)
        village.votes.clear()
        players = [role for role in env.roles.values() if isinstance(role, Villager)]
        wolves = [role.name for role in players if isinstance(role, Wolf)]
        if not wolves or 2 * len(wolves) >= len(players) or village.day == 5:
            self.finish("The werewolves win." if wolves else "The village wins.")
            return None
        self.is_night = not self.is_night
        village.day += not self.is_night
        if self.is_night:
            text = f"It is night. Werewolves {' and '.join(wolves)}, pick a victim."
            return Message(text, cause_by="Call", send_to="night")
        return Message(f"It is day {village.day}. Who is a werewolf?", cause_by="Call")


pack = random.Random(7).sample(NAMES, 2)
place = Environment("A game of Werewolf.", state=Village(), channels={"night": [Wolf, "Host"]})
host = Host(watch=["UserRequirement", "Vote"])
players = [(Wolf if name in pack else Villager)(name=name, watch="Call", sees="all") for name in NAMES]
team = Team([host, *players], env=place)

if __name__ == "__main__":
    result = team.run_sync(idea="Play.", n_round=30)
    for message in result.messages[1:]:
        print("(night)" * ("night" in message.send_to), f"{message.sent_from}: {message.content}")
    print(result.output)
