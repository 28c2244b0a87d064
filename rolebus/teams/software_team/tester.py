"""The tester, who proves a change, and alone applies it and ends the run."""

from __future__ import annotations

import itertools
from typing import Any

from rolebus.actions.files import WriteFiles
from rolebus.errors import UsageError
from rolebus.files.change import Change
from rolebus.schema import NONE, Message
from rolebus.teams.software_team import test_files
from rolebus.teams.software_team.checking import CheckChange
from rolebus.teams.software_team.engineer import EditProject
from rolebus.teams.software_team.handoffs import BugReport, CodeReview, Delivery, Design, Requirement, Spec, TestReport
from rolebus.teams.software_team.member import Member, payloads
from rolebus.teams.software_team.planning import approval
from rolebus.teams.software_team.repairing import FixProject
from rolebus.teams.software_team.writing import WriteProject
from rolebus.text import listing
from rolebus.tools.project.results import name_of
from rolebus.tools.workspace import Workspace, draft

_DIFF_CONTEXT = 8


class Tester(Member):
    """Checks the engineers' work once they are idle, and sends it back at most `max_repairs` times.

    That is 4 by default, or 8 for a model without tools, whose repair is a single try.

    It applies work that passes, and ends the run with a `Delivery`. If the work is `reviewed`, it first publishes a
    `TestReport` and waits for a `CodeReview`. With `approve`, or if a person plays it, it asks about the diff last.
    """

    profile: str = "tester"
    actions: Any = [CheckChange]
    watch: Any = [WriteProject, EditProject, FixProject]
    wait_for: Any = "idle"
    max_repairs: int | None = None
    reviewed: bool = False
    approve: bool = False

    async def _react(self) -> Message | None:
        news, check = self.rc.news[-1], self._action(CheckChange)
        if isinstance(review := news.instruct_content, CodeReview):
            report = self._latest(TestReport) or TestReport()
            if review.objections:
                return self._fail("\n".join(["The reviewer still objects:", *review.objections]), report, review)
            return await self._deliver(report, review)
        await self._take_files()
        if overlap := self._overlap():
            return self._fail(f"Two engineers changed {listing(overlap)} at once. Give each its own files.")
        change, spec = self._change(), self._latest(Spec)
        if not payloads(self._since_asked(), BugReport) and self._latest(TestReport) is None:
            check.before = {}
        if not payloads(self._pending_messages(), BugReport):
            check.failed = []
        async with draft(change):
            found = await check.run(self._asked(), change, self._latest(Design), bool(spec and spec.is_bug))
        if isinstance(found, BugReport):
            return self._send_back(found, news.sent_from)
        found.author, found.requirements = news.sent_from, self._requirements()
        found.corrected_tests = list(dict.fromkeys(found.corrected_tests + self._corrected(check)))
        found.notes = [each.note for each in payloads(self._since_asked(), Change) if each.note]
        found.assumptions = spec.assumptions if spec else []
        found.diff = "".join(change.diff(name, _DIFF_CONTEXT) for name in change.after)
        return Message(found, role=self.name) if self.reviewed else await self._deliver(found, None)

    async def _take_files(self) -> None:
        """Makes a `Change` of the files that an engineer of the user's own has handed over."""
        for message in self.rc.news:
            if message.sent_from and not payloads([message], Change):
                async with draft(self._change()) as workspace:
                    start = await workspace.change() or Change()
                    try:
                        await WriteFiles().run(message)
                    except ValueError as error:
                        raise UsageError(
                            f"{self.name} cannot use what {message.sent_from} said. A reviewer must answer with a "
                            f"CodeReview, and an engineer with files. {error}"
                        ) from None
                    self._announce(start.reversed().then(await workspace.change() or start))

    def _overlap(self) -> list[str]:
        """The files of which one change in the news would overwrite another."""
        pairs = itertools.combinations(payloads(self.rc.news, Change), 2)
        names = (n for one, later in pairs for n, file in one.after.items() if later.before.get(n, file) != file)
        return sorted(set(names))

    def _announce(self, change: Change) -> None:
        self.publish_message(Message(change, role=self.name, cause_by="UpdateDraft"))

    def _requirements(self) -> list[str]:
        spec = self._latest(Spec)
        return spec.requirements if spec else [self._asked()]

    def _corrected(self, check: CheckChange) -> list[str]:
        """The project's own tests, and those that have failed, whose text was then changed."""
        watched = {name_of(test) for run in check.before.values() for test in run.passing + run.failing}
        corrected = []
        for message in self._pending_messages():
            for bug in payloads([message], BugReport):
                watched.update(map(name_of, bug.failing_tests))
            for change in payloads([message], Change):
                for old, new in ((change.before[name], change.after[name]) for name in change.after):
                    if old and new:
                        before, after = (dict.fromkeys(test_files.sources(f.content, watched)) for f in (old, new))
                        kept = {name for name, _ in after}
                        corrected += [name for name, lines in before if (name, lines) not in after and name in kept]
        return corrected

    def _may_repair(self) -> bool:
        messages = self._since_asked()
        usual = 8 if any(message.cause_by == FixProject.__name__ for message in messages) else 4
        return len(payloads(messages, BugReport)) < (usual if self.max_repairs is None else self.max_repairs)

    def _send_back(self, bug: BugReport, author: str) -> Message:
        repairs = len(payloads(self._since_asked(), BugReport))
        if not author or not self._may_repair():
            # So that a follow-up knows what has failed.
            self.publish_message(Message(bug, role=self.name, send_to=NONE))
            return self._fail(f"The work does not pass after {repairs} repair{'s' * (repairs != 1)}. {bug}")
        return Message(bug, role=self.name, send_to=author)

    async def _deliver(self, report: TestReport, review: CodeReview | None) -> Message | None:
        change = self._change()
        question, attempt = f"{change}\n\n{report}\n\nApply this change?", self._delivery(report, review, applied=False)
        if (self.approve or self.is_human) and not await approval(self, question, attempt):
            return None
        if conflicts := await Workspace().apply(change):
            reason = f"Someone else has changed {listing(conflicts)} meanwhile."
            if not self._may_repair():
                return self._fail(f"{reason} So nothing was applied.", report, review)
            ours = Change.between(change.after, {name: change.before[name] for name in conflicts})
            self._announce(ours.model_copy(update={"note": f"{reason} The team's edits there are taken back."}))
            again = f"Make your edits again on their version, and keep theirs. Yours were:\n{ours.reversed()}"
            return self._send_back(BugReport(reason=reason, report=again, files=conflicts), report.author)
        delivery = self._delivery(report, review, applied=True)
        self.finish(delivery)
        return Message("The change is applied.", instruct_content=delivery, role=self.name, cause_by="Deliver")

    def _fail(self, reason: str, report: TestReport | None = None, review: CodeReview | None = None) -> Message:
        delivery = self._delivery(report or TestReport(), review, applied=False)
        self.fail(reason, delivery)
        return Message("The change is not applied.", instruct_content=delivery, role=self.name, cause_by="Deliver")

    def _delivery(self, report: TestReport, review: CodeReview | None, applied: bool) -> Delivery:
        change, spec, design = self._change(), self._latest(Spec), self._latest(Design)
        unchecked = [Requirement(text=text) for text in self._requirements()]
        return Delivery(
            applied=applied,
            files=list(change.after),
            deleted=[name for name, file in change.after.items() if file is None],
            requirements=review.requirements if review and review.requirements else unchecked,
            assumptions=spec.assumptions if spec else [],
            test=report.test_command,
            start=(design and design.start) or report.start_command,
            **report.model_dump(include=Delivery.model_fields.keys() - {"requirements", "assumptions"}),
            **design.model_dump(include={"summary", "install"}) if design else {},
        )
