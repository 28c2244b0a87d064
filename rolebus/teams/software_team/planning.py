"""From a request to a plan: the product manager and the architect."""

from __future__ import annotations

import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from rolebus.actions import Action
from rolebus.actions.testing import is_document, is_test
from rolebus.runtime.context import warn
from rolebus.runtime.people import ask_user, is_no, is_yes
from rolebus.schema import ALL, USER_REQUIREMENT, AnyOf, Message
from rolebus.teams.options import ask_for
from rolebus.teams.software_team import context, prompts
from rolebus.teams.software_team.handoffs import Design, Example, HandOff, PlannedFile, Spec
from rolebus.teams.software_team.member import Member
from rolebus.templates import render
from rolebus.text import listing
from rolebus.tools.workspace import draft, relative

_TEST_FILES = {".py": "test_{}.py", ".js": "{}.test.js", ".mjs": "{}.test.mjs"}


def _at_most(count: int) -> Any:
    """A bound for a server that enforces schemas, since a small model fills a list until it is stopped."""
    return Field(json_schema_extra={"maxItems": count})


class Triage(HandOff):
    is_bug: bool


class ShortDesign(HandOff):
    files: list[Annotated[str, AfterValidator(relative)]] = Field(min_length=1, json_schema_extra={"maxItems": 8})
    examples: list[Example] = _at_most(4)


class ShortChange(ShortDesign):
    delete: list[str] = _at_most(8)
    removes_tests: list[str] = _at_most(8)


class WriteSpec(Action):
    """Turns a request into requirements that can be checked.

    `prompt` is its Jinja2 template. A model without tools gets `short_prompt`, which only asks if it is a bug.
    """

    prompt: str = prompts.SPEC
    short_prompt: str = prompts.TRIAGE

    async def run(self, request: str, whole_files: bool | None = None, background: str = "") -> Spec:
        """Specifies the `request`. `background` is what came before it."""
        project = await context.overview(self)
        if context.is_person() or not await context.writes_whole_files(self, whole_files):
            spec = await ask_for(self, render(self.prompt, request=background + request, **project), Spec)
            return spec.model_copy(update={"is_bug": spec.is_bug and bool(project["files"])})
        # A small model that restates a request changes it, so the request is its own requirement.
        is_bug = project["files"] and (await ask_for(self, render(self.short_prompt, request=request), Triage)).is_bug
        return Spec(requirements=[request], is_bug=bool(is_bug))


class WriteDesign(Action):
    """Chooses the files to write or change, and the commands that install, test and start the result.

    `prompt` is its Jinja2 template, and `short_prompt` the one for a model without tools.
    """

    prompt: str = prompts.DESIGN
    short_prompt: str = prompts.SHORT_DESIGN

    async def run(self, request: str, spec: str = "", whole_files: bool | None = None) -> Design:
        """Designs for the `request` and its `spec`."""
        project = await context.overview(self)
        if await context.writes_whole_files(self, whole_files):
            return await self._without_tools(request, spec, project)
        ask = context.ask_after_looking if project["files"] else ask_for
        design = await ask(self, render(self.prompt, request=request, spec=spec, **project), Design)
        # Only the user's word is beyond correction, so what the request does not say is left to ordinary tests.
        for example in design.examples:
            if not _quotes(request, example.prints):
                warn(f"`{example.command}` is not checked as an example, since the request does not give its result.")
        return design.model_copy(update={"examples": [e for e in design.examples if _quotes(request, e.prints)]})

    async def _without_tools(self, request: str, spec: str, project: dict[str, Any]) -> Design:
        """Asks for little, and leaves the commands to follow from the files."""
        existing = await context.relevant(request)
        shown = await context.show(existing, await context.room_for_files(self))
        prompt = render(self.short_prompt, request=request, spec=spec, shown=shown, **project)
        answer = await ask_for(self, prompt, ShortChange if existing else ShortDesign)
        short = ShortChange(**{"delete": [], "removes_tests": []} | answer.model_dump())
        documents = filter(is_document, short.files[1:])
        if unasked := [path for path in documents if PurePosixPath(path).stem.lower() not in request.lower()]:
            warn(f"The plan leaves out {listing(unasked)}, which the request does not ask for.")
        paths = sorted(dict.fromkeys(path for path in short.files if path not in unasked), key=is_test)
        main = PurePosixPath(paths[0])
        if not any(map(is_test, paths)) and main.suffix in _TEST_FILES:
            tests = (p for p in existing if is_test(p) and "test" in PurePosixPath(p).name.replace("conftest", ""))
            paths.append(next(tests, _TEST_FILES[main.suffix].format(main.stem)))
        files = [PlannedFile(path=path, needs=paths[:place]) for place, path in enumerate(paths)]
        deleted = (path for path in existing if path in short.delete and path not in paths and path in request)
        files += [PlannedFile(path=path, delete=True) for path in deleted]
        examples = [
            example
            for example in short.examples
            if _quotes(request, example.prints) and _quotes(request, example.command)
            if re.match(r"[\w./-]+ [^(]", example.command)
            and any(PurePosixPath(p).stem in example.command for p in paths)
        ]
        removed = [name for name in short.removes_tests if name.removeprefix("test_") in request]
        start = examples[0].command if examples else ""
        return Design(files=files, start=start, examples=examples, removes_tests=removed)


def _quotes(request: str, text: str) -> bool:
    """Whether each of its lines is in the request."""
    return bool(text.strip()) and all(" ".join(line.split()) in " ".join(request.split()) for line in text.split("\n"))


async def approval(role: Member, question: str, if_refused: object = None) -> bool:
    """Whether a person says yes. Anything but a no becomes a further request, which the team starts on."""
    while not (answer := (await ask_user(f"{question} (yes, no, or say what to change)")).strip()):
        continue
    if is_no(answer):
        role.fail("The user did not approve. The project is as it was.", if_refused)
    elif not is_yes(answer):
        role.publish_message(Message(answer, sent_from="User", cause_by=USER_REQUIREMENT))
    return is_yes(answer)


class ProductManager(Member):
    """Answers each request with a `Spec`."""

    profile: str = "product manager"
    actions: Any = [WriteSpec]

    async def _act(self) -> Message:
        async with draft(self._change()):
            spec = await self._action(WriteSpec).run(self._asked(), self.whole_files, self._background())
        return Message(spec, role=self.name)


class Architect(Member):
    """Answers a `Spec` with a `Design`, which also goes by name to one of the roles in `sends`.

    With `approve`, a person sees both before the work goes on.
    """

    profile: str = "software architect"
    actions: Any = [WriteDesign]
    watch: Any = [WriteSpec]
    approve: bool = False

    async def _react(self) -> Message | None:
        async with draft(self._change()):
            design = await self._action(WriteDesign).run(self._request(), self._spec_text(), self.whole_files)
        if self.approve and not await approval(self, f"{self._spec_text()}\n\n{design}\n\nGo ahead with this plan?"):
            return None
        return Message(design, role=self.name, send_to=[ALL, AnyOf(*self.sends)] if self.sends else ALL)
