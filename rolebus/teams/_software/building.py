"""The actions that lead to code: specify, design, write and repair."""

from __future__ import annotations

import re
from collections.abc import Callable

from rolebus._prompts import render
from rolebus._text import listing
from rolebus.actions import Action
from rolebus.actions.code import ask_for_code, python_in
from rolebus.errors import UsageError
from rolebus.llm.choice import name_and_room
from rolebus.teams import prompts
from rolebus.teams._casting import ask_for
from rolebus.teams._software import sources
from rolebus.teams._software.handoffs import BugReport, Design, PlannedFile, SourceFiles, Spec, is_test
from rolebus.tools.workspace import Workspace


def room_for_code(action: Action) -> int:
    """How many characters of source a prompt may show: about a third of the window."""
    return min(name_and_room(action.llm)[1] * 4 // 3, 100_000)


async def project_code() -> dict[str, str]:
    return {path: code for path, code in (await Workspace().sources((".py",))).items() if not is_test(path)}


class WriteSpec(Action):
    prompt: str = prompts.SPEC

    async def run(self, idea: str) -> Spec:
        existing = sources.outline(await Workspace().sources())
        return await ask_for(self, render(self.prompt, idea=idea, existing=existing), Spec)


class WriteDesign(Action):
    prompt: str = prompts.DESIGN

    async def run(self, idea: str, spec: str) -> Design:
        existing = await project_code()
        prompt = render(self.prompt, idea=idea, spec=spec, existing=sources.outline(existing))
        drafted = (await ask_for(self, prompt, Design)).files
        # Tests are the tester's, and a name belongs to one file; a file left with nothing of its own is not needed.
        files: dict[str, list[str]] = {}
        taken: set[str] = set()
        for module in [module for module in drafted if not is_test(module.path)]:
            own = [signature for signature in module.defines if signature not in taken]
            path = module.path if module.path in existing else sources.unshadowed(module.path)
            if own or not module.defines:
                files.setdefault(path, []).extend(dict.fromkeys(own))
            taken.update(own)
        return Design(files=[PlannedFile(path=path, defines=own) for path, own in (files or {"main.py": []}).items()])


def _room_beside(action: Action, path: str, old: str) -> int:
    """The characters left for other files. A file is rewritten whole, so the model has to see all of it."""
    room = room_for_code(action) - len(old)
    if room < 0:
        raise UsageError(
            f"{path} is too long for this model to rewrite. Use a model with a larger window, or split it."
        )
    return room


def _public(code: str) -> set[str]:
    return {name for name in sources.all_names(code) if not name.startswith("_")}


def _keeping(required: set[str]) -> Callable[[str], str]:
    def read(reply: str) -> str:
        code = python_in(reply)
        if missing := sorted(required - sources.all_names(code)):
            raise ValueError(f"the file must define {listing(missing)}")
        return code

    return read


class WriteProject(Action):
    prompt: str = prompts.WRITE_FILE

    async def run(self, idea: str, spec: str, design: Design) -> SourceFiles:
        project = await project_code()
        written: dict[str, str] = {}
        for module in design.files:
            old = project.pop(module.path, "")
            if module.path.endswith("__init__.py") and not module.defines:
                project[module.path] = written[module.path] = old
                continue
            prompt = render(
                self.prompt,
                idea=idea,
                spec=spec,
                design=str(design) if len(design.files) > 1 else "",
                path=module.path,
                defines=module.defines,
                old=old.rstrip(),
                others=sources.shown(project, written, _room_beside(self, module.path, old)),
            )
            # What the request spells out as name(...), and what the file had, must be there.
            asked = {sources.signature_name(s) for s in module.defines} & set(re.findall(r"(\w+)\(", idea))
            code = await ask_for_code(self, prompt, read=_keeping(asked | _public(old)))
            project[module.path] = written[module.path] = code + "\n"
        return SourceFiles(files=written)


class FixProject(Action):
    prompt: str = prompts.FIX_FILE
    afresh: str = prompts.WRITE_AFRESH

    async def run(self, idea: str, failure: BugReport, attempt: int) -> SourceFiles:
        project = await project_code()
        suspects = [path for path in dict.fromkeys(failure.files) if path in project]
        fixed: dict[str, str] = {}
        for path in suspects:
            old = project.pop(path)
            names = sources.public_names(old)
            others = sources.shown(project, [*suspects, *project], _room_beside(self, path, old))
            keep = _keeping(set(names) if path in failure.new_files else _public(old))
            values = {"idea": idea, "path": path, "others": others, "names": names, "old": old.rstrip()}
            prompt = render(self.prompt, failure=str(failure), **values)
            code = await ask_for_code(self, prompt, attempt=attempt, read=keep)
            if len(suspects) == 1 and path in failure.new_files and sources.same_code(code, old):
                # A model that only copies the code it is shown may still get it right from a blank page.
                prompt = render(self.afresh, **values)
                code = await ask_for_code(self, prompt, attempt=attempt + 1, read=keep)
            project[path] = fixed[path] = code + "\n"
        return SourceFiles(files=fixed)
