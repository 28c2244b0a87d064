"""The `brainstorm` team: viewpoints propose, a critic objects, and a moderator merges, scores and reports."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from rolebus.errors import UsageError
from rolebus.files.attachments import own_words
from rolebus.roles import Role
from rolebus.runtime.people import ask_user
from rolebus.runtime.workers import all_of
from rolebus.schema import IDEA_ID, USER_REQUIREMENT, Message
from rolebus.team import Team
from rolebus.teams import brainstorm_actions as steps
from rolebus.teams import prompts
from rolebus.teams.brainstorm_actions import Brief, Objections, Shortlist
from rolebus.teams.options import Options, action_of, checked_rounds, configure, follow, request_of, seats_of, team_of
from rolebus.teams.ranking import Idea, Proposals, RankedIdea, Ranking, ideas_in
from rolebus.templates import render
from rolebus.text import listing, name_key

VIEWPOINTS = {
    "Visionary": "You look for the bold idea that nobody has tried.",
    "Pragmatist": "You look for the cheapest thing that can start next week.",
    "Advocate": "You look for what the people affected would want most.",
}
CRITERIA = ("impact", "feasibility", "novelty")
MAX_IDEAS, TOP = 100, 5
_PASS = re.compile(r"(?i)\W*(pass|none|no|nothing|skip)?\W*")


def _shares(total: int, count: int) -> list[int]:
    return [total // count + (place < total % count) for place in range(count)]


def _topic(role: Role) -> str:
    return request_of(role, f"\n\n{prompts.LATER}\n")


def _ideas_of(message: Message) -> list[Idea]:
    said = message.instruct_content
    return (
        said.ideas if isinstance(said, Proposals) else [said] if isinstance(said, Idea) else ideas_in(message.content)
    )


class Viewpoint(Role):
    actions: Any = [steps.Propose]
    # How many ideas it proposes if a moderator of the user's own does not say.
    count: int = 1

    async def _act(self) -> Message:
        news = self.rc.news[-1]
        if not isinstance(brief := news.instruct_content, Brief):
            heard = "" if news.cause_by == USER_REQUIREMENT else news.content
            brief = Brief(
                text=news.content, standpoints={}, counts={self.name: self.count}, earlier={1: heard} if heard else {}
            )
        if self.is_human:
            answer = await ask_user(f"{brief}\n\n{prompts.ASK_PERSON_FOR_IDEAS}")
            lines = [] if _PASS.fullmatch(answer) else answer.splitlines()
            ideas = [idea for line in lines for idea in ideas_in(line)]
        else:
            standpoint = brief.standpoints.get(self.name) or self.desc
            about = _topic(self), standpoint, brief.counts[self.name], brief.earlier, brief.follow_up
            ideas = await self.actions[0].run(*about)
        return Message(Proposals(ideas=ideas), role=self.name, cause_by=self.actions[0])


class Critic(Role):
    desc: str = "You find what is weak in an idea, and say it plainly."
    actions: Any = [steps.Critique]

    async def _act(self) -> Message:
        if not isinstance(shortlist := self.rc.news[-1].instruct_content, Shortlist):
            heard = (str(idea) for message in self.rc.news for idea in _ideas_of(message))
            shortlist = Shortlist(ideas=dict(enumerate(heard, 1)))
        if self.is_human:
            return Message(await ask_user(str(shortlist)), role=self.name, cause_by=self.actions[0])
        return Message(await self.actions[0].run(_topic(self), shortlist.ideas), role=self.name)


class Moderator(Role):
    """It sends each request to itself too, and waits until the others are idle. So a role may say nothing."""

    actions: Any = [steps.Frame, steps.FindTwins, steps.Score, steps.PlanStart, steps.Summarise, steps.ReadFollowUp]
    critic: str = "Critic"
    rounds: int = 2
    wanted: int = 12
    # The viewpoints that count towards `wanted`, each with what it looks for; and the people, who do not.
    viewpoints: dict[str, str] = {}
    people: list[str] = []
    given_criteria: dict[str, float] = {}
    # From here on, the state of one brainstorm. `quotas` has a number of ideas for each round that is still to come.
    report: Ranking = Ranking(ideas=[])
    details: list[str] = []
    quotas: list[int] = []
    proposed: int = 0
    follow_up: str = ""
    awaits_critic: bool = False

    async def _react(self) -> Message | None:
        news = [message for message in self.rc.news if message.sent_from != self.name]
        asked = [message for message in news if message.cause_by == USER_REQUIREMENT]
        if any(message.id == IDEA_ID for message in asked) or not self.report.topic:
            await self._frame()
        elif asked:
            await self._read_follow_up("\n\n".join(own_words(message.content) for message in asked))
        for message in (message for message in news if message.cause_by != USER_REQUIREMENT):
            self._take_objections(message) if message.sent_from == self.critic else self._take_ideas(message)
        if self.quotas:
            return self._brief(self.quotas.pop(0))
        if not self.report.ideas:
            self.fail("Nobody has proposed an idea.")
            return None
        if new := {idea.number for idea in self.report.ideas if not idea.assessment and not self.awaits_critic}:
            await self._merge_twins(new)
            if unheard := {idea.number: idea.idea for idea in self.report.ideas if not idea.assessment}:
                self.awaits_critic = True
                return Message(
                    Shortlist(ideas=unheard), role=self.name, cause_by=steps.FindTwins, send_to={self.critic, self.name}
                )
        self.awaits_critic = False
        await self._rank()
        self.finish(self.report)
        return Message(self.report, role=self.name, cause_by=steps.Summarise)

    async def _frame(self) -> None:
        frame = await action_of(self, steps.Frame).run(_topic(self), self.viewpoints)
        criteria = self.given_criteria or dict.fromkeys(frame["criteria"] or CRITERIA, 1.0)
        self.report = Ranking(ideas=[], topic=frame["title"], criteria=criteria, standpoints=frame["standpoints"])
        self.details = frame["details"]
        later = max(self.wanted // 4, self.rounds - 1) if self.rounds > 1 else 0
        self.quotas = [self.wanted - later, *(_shares(later, self.rounds - 1) if later else ())]
        self.proposed, self.follow_up, self.awaits_critic = 0, "", False

    async def _read_follow_up(self, text: str) -> None:
        report = self.report
        change = await action_of(self, steps.ReadFollowUp).run(_topic(self), report.ideas, report.criteria, text)
        self.follow_up, self.awaits_critic = text, False
        self.quotas += [change.new_ideas] * bool(change.new_ideas)
        known = {name_key(name): name for name in report.criteria}
        criteria = {known.get(name_key(each.name), each.name): each.weight for each in change.criteria}
        report.criteria = criteria or report.criteria

    def _brief(self, count: int) -> Message:
        counts = {
            n: share
            for n, share in zip(self.viewpoints, _shares(count, len(self.viewpoints) or 1), strict=False)
            if share
        }
        # A follow-up speaks of ideas by their rank, which is their place in the list.
        earlier = {place: idea.idea for place, idea in enumerate(self.report.ideas, 1)}
        text = render(prompts.BRIEF, topic=own_words(_topic(self)), earlier=earlier, follow_up=self.follow_up)
        brief = Brief(
            text=text, standpoints=self.report.standpoints, counts=counts, earlier=earlier, follow_up=self.follow_up
        )
        return Message(brief, role=self.name, cause_by=steps.Frame, send_to={*counts, *self.people, self.name})

    def _take_ideas(self, message: Message) -> None:
        ideas, author = self.report.ideas, message.sent_from
        numbers = {place: idea.number for place, idea in enumerate(ideas, 1)}
        for idea in _ideas_of(message):
            self.proposed += 1
            fields: Any = idea.model_dump() | {
                "builds_on": [numbers[place] for place in idea.builds_on if place in numbers]
            }
            ideas.append(
                RankedIdea(
                    author=author, authors=[author], idea=str(idea), assessment="", number=self.proposed, **fields
                )
            )

    def _take_objections(self, message: Message) -> None:
        if isinstance(said := message.instruct_content, Objections):
            by_number = said.by_number
        else:
            by_number = {int(n): text for n, text in re.findall(r"(?m)^\W*(\d{1,3})\W*[.:)]\W*\s(.+)", message.content)}
            is_whole = (
                len(by_number.keys() & {idea.number for idea in self.report.ideas}) == message.content.count("\n") + 1
            )
            self.report.critique = "" if is_whole or _PASS.fullmatch(message.content) else message.content
        for idea in self.report.ideas:
            idea.objection = by_number.get(idea.number, idea.objection)

    async def _merge_twins(self, new: set[int]) -> None:
        ideas = {idea.number: idea for idea in self.report.ideas}
        first: dict[str, int] = {}
        pairs = [(first[key], n) for n, idea in ideas.items() if first.setdefault(key := name_key(idea.idea), n) != n]
        if len(ideas) > 1:
            texts = {number: ideas[number].idea for number in sorted(ideas)}
            found = await action_of(self, steps.FindTwins).run(_topic(self), texts, new)
            # What was meant to combine or extend an idea is not that idea again.
            pairs += [(one, other) for one, other in found if one not in ideas[other].builds_on]
        merged_into: dict[int, int] = {}
        for one, other in pairs:
            while one in merged_into:
                one = merged_into[one]
            if other not in merged_into and one != other:
                kept, twin, merged_into[other] = ideas[one], ideas.pop(other), one
                kept.authors = list(dict.fromkeys([*kept.authors, *twin.authors]))
                kept.author, kept.twins = (
                    listing(kept.authors),
                    [*kept.twins, f"{twin.author}: {twin.idea}", *twin.twins],
                )
        for idea in ideas.values():
            idea.builds_on = list(dict.fromkeys(merged_into.get(number, number) for number in idea.builds_on))
        self.report.ideas = list(ideas.values())

    async def _rank(self) -> None:
        report, topic = self.report, _topic(self)

        async def scored(idea: RankedIdea) -> RankedIdea:
            if idea.scores.keys() != report.criteria.keys():
                idea = await action_of(self, steps.Score).run(topic, idea, report.criteria, report.critique)
            total = sum(idea.scores[name] * weight for name, weight in report.criteria.items())
            return idea.model_copy(update={"score": round(total / sum(report.criteria.values()), 2)})

        async def planned(idea: RankedIdea) -> Any:
            return idea if idea.first_step else await action_of(self, steps.PlanStart).run(topic, idea, self.details)

        asked_for = {idea.number for idea in report.ideas if self.follow_up and not idea.assessment}
        # A tie goes by the words, so that not even that depends on who spoke first.
        ideas = sorted(await all_of(map(scored, report.ideas)), key=lambda idea: (-idea.score, idea.idea))
        # The user wants to see what a follow-up has brought, wherever it ranks.
        places = [n for n, idea in enumerate(ideas) if n < TOP or (idea.number in asked_for and len(asked_for) <= TOP)]
        top = dict(zip(places, await all_of(planned(ideas[place]) for place in places), strict=True))
        report.ideas = [
            top.get(n) or idea.model_copy(update={"first_step": "", "details": {}}) for n, idea in enumerate(ideas)
        ]
        shown = {place + 1: idea for place, idea in top.items()}
        report.summary = await action_of(self, steps.Summarise).run(topic, shown, len(ideas), self.follow_up)


def _weights(criteria: Iterable[str] | Mapping[str, float] | str | None) -> dict[str, float]:
    names = [name.strip() for name in criteria.split(",")] if isinstance(criteria, str) else criteria or ()
    weights = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, 1.0)
    for name, weight in weights.items():
        if not (isinstance(name, str) and name.strip() and isinstance(weight, int | float) and 0 < weight < 1e6):
            raise UsageError(f"criteria is a list of names, or a dict of names and weights above 0; got {criteria!r}.")
    return weights


def brainstorm(
    *,
    ideas: int = 12,
    criteria: Iterable[str] | Mapping[str, float] | None = None,
    rounds: int = 2,
    **options: Unpack[Options],
) -> Team:
    """Viewpoints, a Critic and a Moderator. The output is a `Ranking`, whose text is a report in Markdown.

    A new name in `humans` or `roles` joins the three viewpoints. New names in `personas` replace them.

    Args:
        ideas: How many the viewpoints propose in all, before twins are merged. A person's come on top.
        criteria: What to score them on, with weights if you like. Without it: what the topic asks for, or else
            three that fit it.
        rounds: How often the viewpoints propose: first alone, and then building on each other's ideas.
    """
    if not isinstance(ideas, int) or not checked_rounds(rounds, 1) <= ideas <= MAX_IDEAS:
        raise UsageError(f"ideas must be a whole number from rounds ({rounds}) to {MAX_IDEAS}; got {ideas!r}.")
    seats = seats_of(VIEWPOINTS, options, others=("Critic", "Moderator"))
    count = max(ideas // len(seats), 1)
    own = Moderator(rounds=rounds, wanted=ideas, given_criteria=_weights(criteria))
    defaults = [*(Viewpoint(name=name, desc=desc, count=count) for name, desc in seats.items()), Critic(), own]
    *viewpoints, critic, moderator = roles = configure(defaults, options)
    if moderator is own:
        own.critic, own.people = critic.name, [role.name for role in viewpoints if role.is_human]
        own.viewpoints = {role.name: role.desc or role.goal or role.profile for role in viewpoints if not role.is_human}
        own.sends = [*viewpoints, critic]
        for role in (*viewpoints, critic):
            follow(role)
        follow(own, USER_REQUIREMENT, *viewpoints, critic)
        own.wait_for = "idle"
    else:
        follow(critic, *viewpoints, wait=True)
        follow(moderator, *viewpoints, critic, wait=True)
    return team_of(roles, options)
