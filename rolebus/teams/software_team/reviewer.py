"""The reviewer, who returns work to its author."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field, create_model

from rolebus.actions import Action
from rolebus.runtime.people import ask_user, is_yes
from rolebus.schema import Message
from rolebus.teams.options import ask_for
from rolebus.teams.software_team import context, prompts
from rolebus.teams.software_team.checking import CheckChange
from rolebus.teams.software_team.handoffs import BugReport, CodeReview, HandOff, Requirement, TestReport
from rolebus.teams.software_team.member import Member, payloads
from rolebus.templates import render
from rolebus.tools.workspace import draft


class Finding(HandOff):
    evidence: str
    status: Literal["met", "unmet", "unchecked"]


class ReviewCode(Action):
    """Reads some work, such as a diff, against the request and each of its requirements.

    `prompt` is its Jinja2 template. The requirements come from the tester's `report`, if `run` is given one.
    """

    prompt: str = prompts.REVIEW

    async def run(
        self, work: str, request: str = "", report: TestReport | None = None, whole_files: bool | None = None
    ) -> CodeReview:
        """Reviews the `work`, a diff, against the `request`, knowing the tests' `report`."""
        requirements = report.requirements if report else []
        if context.is_person():
            answer = await ask_user(
                f"{work}\n{report or ''}\n\nDoes this do what was asked? (yes, or say what is wrong)"
            )
            status: Any = "met" if is_yes(answer) else "unchecked"
            marked = [Requirement(text=text, status=status) for text in requirements]
            return CodeReview(requirements=marked, problems=[] if is_yes(answer) else [answer or "no"])
        short, fits = (
            await context.writes_whole_files(self, whole_files),
            len(work) <= await context.room_for_files(self),
        )
        if short and not fits:
            problem = "The change is too long for this model to review. Make it smaller."
            return CodeReview(requirements=[Requirement(text=text) for text in requirements], problems=[problem])
        fields: dict[str, Any] = {}
        if count := len(requirements):
            fields["requirements"] = list[Finding], Field(min_length=count, max_length=count)
        # A small model that is asked for problems always finds some.
        if not (short and requirements):
            fields["problems"] = list[str], ...
        headings = "\n".join(line for line in work.split("\n") if line.startswith("--- ") and line.endswith(")"))
        values: dict[str, Any] = {"request": request, "report": report, "requirements": requirements, "keys": fields}
        values |= {"work": work if fits else headings or work, "whole": fits, "tools": not short}
        prompt = render(self.prompt, guides=(await context.overview(self))["guides"], **values)
        ask = ask_for if short else context.ask_after_looking
        found = (await ask(self, prompt, create_model("Review", **fields))).model_dump()
        marks = zip(requirements, found.get("requirements", ()), strict=True)
        marked = [Requirement(text=text, **finding) for text, finding in marks]
        return CodeReview(requirements=marked, problems=found.get("problems", []))


class Reviewer(Member):
    """Reviews each message that it watches. It publishes a `CodeReview` that approves, or else returns the work to its
    author as a `BugReport`, at most `max_returns` times for each author. Past that, the run fails."""

    profile: str = "code reviewer"
    actions: Any = [ReviewCode]
    watch: Any = [CheckChange]
    each: bool = True
    max_returns: int = 2

    async def _react(self) -> Message:
        news = self.rc.news[-1]
        report = next(iter(payloads([news], TestReport)), None)
        author, work = (report.author, report.diff) if report else (news.sent_from, news.content)
        async with draft(self._change()):
            review = await self._action(ReviewCode).run(work, self._request(), report, self.whole_files)
        returns = sum(m.sent_from == self.name and author in m.send_to for m in self._since_asked())
        if review.objections and author and returns < self.max_returns:
            bug = BugReport(reason="The reviewer sends this back.", report="\n".join(review.objections))
            return Message(bug, role=self.name, send_to=author)
        # A tester that asked for the review ends the run itself.
        if review.objections and author and report is None:
            self.fail("\n".join([f"{self.name} still objects to {author}'s work:", *review.objections]), review)
        return Message(review, role=self.name)
