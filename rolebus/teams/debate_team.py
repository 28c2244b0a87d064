"""The `debate` team: two sides and a judge."""

from __future__ import annotations

from typing import Any, Literal, Unpack

from pydantic import BaseModel, create_model

from rolebus.actions import Action
from rolebus.llm.asking import ask
from rolebus.llm.request import Hints
from rolebus.llm.window import with_newest
from rolebus.roles import Role
from rolebus.schema import USER_REQUIREMENT, Message
from rolebus.team import Team
from rolebus.teams import prompts
from rolebus.teams.options import Options, ask_for, checked_rounds, configure, follow, request_of, team_of, this_request
from rolebus.templates import render


class Verdict(BaseModel):
    """The output of `debate`: the name of the `winner`, and the judge's `reason`."""

    reason: str
    winner: str

    def __str__(self) -> str:
        return f"{self.winner} wins. {self.reason}"


def _whole_sentences(cut: str) -> str:
    return cut[: cut.rfind(".") + 1] or cut


class ArgueFor(Action):
    prompt: str = prompts.ARGUE
    in_favour: bool = True

    async def run(self, motion: str, speeches: list[Message]) -> str:
        prompt = with_newest(
            speeches, lambda kept: render(self.prompt, motion=motion, speeches=kept, in_favour=self.in_favour)
        )
        # Left to itself, a small model agrees with whoever spoke last.
        stance, point = ("agree", "reason for it") if self.in_favour else ("do not agree", "objection")
        still, which = ("still ", "Another") if len(speeches) > 1 else ("", "The main")
        start = f'I {still}{stance} with "{motion[:200].rstrip(".")}". {which} {point} is that'
        hints = Hints(start, temperature=0.7, seed=len(speeches), max_tokens=120, trim=_whole_sentences)
        return (await ask(self.llm, prompt, self.system_messages(), str, hints)).strip()


class ArgueAgainst(ArgueFor):
    in_favour: bool = False


class Decide(Action):
    prompt: str = prompts.JUDGE

    async def run(self, motion: str, speeches: list[Message], pro: str, con: str) -> Verdict:
        side: Any = Literal[pro, con]
        decision = create_model("Decision", reason=(str, ...), winner=(side, ...))
        prompt = with_newest(speeches, lambda kept: render(self.prompt, motion=motion, speeches=kept, pro=pro, con=con))
        return Verdict(**(await ask_for(self, prompt, decision)).model_dump())


def _speeches(role: Role) -> list[Message]:
    return [message for message in this_request(role) if message.cause_by not in (USER_REQUIREMENT, "Decide")]


class Side(Role):
    profile: str = "debater"

    async def _act(self) -> Message:
        return Message(await self.actions[0].run(request_of(self), _speeches(self)), role=self.name)


class Judge(Role):
    desc: str = "You judge a debate by its arguments, whatever your own opinion."
    actions: Any = [Decide]
    sides: tuple[str, str] = ("Pro", "Con")
    rounds: int = 2
    heard: int = 0

    async def _act(self) -> Message:
        pro, con = self.sides
        self.heard = (self.heard + 1) % self.rounds
        if self.heard:
            return Message(f"Round {self.heard + 1} of {self.rounds}. {pro}, your reply.", role=self.name, send_to=pro)
        verdict = await self.actions[0].run(request_of(self), _speeches(self), pro, con)
        self.finish(verdict)
        return Message(verdict, role=self.name)


def debate(*, rounds: int = 2, **options: Unpack[Options]) -> Team:
    """Pro and Con each speak `rounds` times on the motion, and the Judge decides. The output is a `Verdict`."""
    default_judge = Judge(rounds=checked_rounds(rounds, 1))
    sides = [Side(name="Pro", actions=[ArgueFor]), Side(name="Con", actions=[ArgueAgainst])]
    pro, con, judge = roles = configure([*sides, default_judge], options)
    default_judge.sides = pro.name, con.name
    follow(pro, USER_REQUIREMENT, sees=[con])
    follow(con, pro)
    follow(judge, con, sees=[pro], wait=True)
    return team_of(roles, options)
