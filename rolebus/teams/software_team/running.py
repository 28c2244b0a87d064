"""The checks that run the program itself: the request's examples, and its entry point."""

from __future__ import annotations

import re
import shlex
from pathlib import PurePosixPath

from rolebus.teams.examples import MAX_EXAMPLES, checked, examples_in
from rolebus.teams.software_team.trial import TRACEBACK, Rejected, Trial, only_one
from rolebus.text import listing, shorten
from rolebus.tools.workspace import recorded

START_SECONDS = 10
_MISMATCH = "The code does not do what an example in the request shows."
# "f(2) returns 3" may tell how things are; "f(2) == 3" and "f(2) should return 3" tell how they are to be.
_DESCRIBES = re.compile(r"\)\s*(returns?|gives|is)\b")
# What a program may raise if it is only called with the wrong arguments.
_WRONG_CALL = re.compile(r"^(Value|Index|FileNotFound|EOF)Error", re.MULTILINE)


def _lines(text: str) -> str:
    return "".join(f"\n{' '.join(line.split())}" for line in text.split("\n") if line.strip()) + "\n"


async def check_examples(trial: Trial) -> None:
    held = []
    for example in trial.design.examples:
        execution = await trial.execute(example.command)
        crashed = TRACEBACK in execution.stdout and "Error" not in example.prints
        if crashed or _lines(example.prints) not in _lines(execution.stdout):
            said = shorten(str(execution), 2000) or "nothing"
            report = f"`{example.command}` should print:\n{example.prints}\nIt printed:\n{said}"
            raise Rejected(_MISMATCH, report, only_one(trial.code_files))
        held.append(f"`{example.command}` prints {example.prints!r}")
    if held := held + await _check_calls(trial):
        trial.report.findings.append("\n".join(["The request's examples hold.", *held]))


async def _check_calls(trial: Trial) -> list[str]:
    """The examples that are Python calls. Of several files that define the function, one must satisfy them."""
    request = trial.request.replace("`", "")
    homes: dict[tuple[str, str], list[str]] = {}
    binding: set[tuple[str, str]] = set()
    for name in (name for name in trial.code_files if name.endswith(".py")):
        binding.update(() if trial.is_bug else examples_in(_DESCRIBES.sub(") was", request), trial.text(name)))
        for example in dict.fromkeys(examples_in(request, trial.text(name))):
            homes.setdefault(example, []).append(name)
    held = []
    for example, names in list(homes.items())[:MAX_EXAMPLES]:
        commands = [shlex.join(["python", "-c", checked(_import_of(name), [example])]) for name in names]
        executions = [await trial.execute(command) for command in commands]
        if any(execution.ok for execution in executions):
            held.append(" == ".join(example))
        elif example not in binding and any([(await trial.execute(each, old=True)).ok for each in commands]):
            trial.report.findings.append(f"{' == '.join(example)} held before, and was taken for what had to change.")
        else:
            raise Rejected(_MISMATCH, shorten(executions[0].stdout, 2000), only_one(trial.code_files))
    return held


def _import_of(name: str) -> str:
    """Python that gets all of a file's names, as a module if it can be one."""
    parts = PurePosixPath(name.removeprefix("src/")).with_suffix("").parts
    if all(map(str.isidentifier, parts)):
        folder, names = "src", f"vars(importlib.import_module({'.'.join(parts)!r}))"
    else:
        folder, names = str(PurePosixPath(name).parent), f"runpy.run_path({name!r})"
    return f"import importlib, runpy, sys\nsys.path.append({folder!r})\nglobals().update({names})"


def _entry_point(trial: Trial) -> str:
    """For a design without a start command. It may not be how the program wants to be called."""
    for name in (name for name in trial.code_files if name.endswith(".py")):
        if name.endswith("/__main__.py"):
            return shlex.join(["python", "-m", ".".join(name.removeprefix("src/").split("/")[:-1]), "--help"])
        if trial.is_new and re.search(r"(?m)^if __name__ ==", trial.text(name)):
            return shlex.join(["python", name, "--help"])
    return ""


async def check_start(trial: Trial) -> None:
    if not (command := trial.design.start or _entry_point(trial)):
        return
    execution = await trial.execute(command, seconds=START_SECONDS)
    said, crashed = shorten(execution.stdout.strip(), 1500), TRACEBACK in execution.stdout
    if execution.ok:
        found, trial.report.start_command = "ran", command
    elif execution.timed_out and not crashed:
        found = f"was still running after {START_SECONDS} seconds, as a server would be"
    elif re.search(r"EACCES|\[Errno 13\]", said) and await _has_no_sockets(trial):
        found = "could not be tried, since a Landlock sandbox has no sockets"
    elif trial.design.start or "No module named" in said or (crashed and not _WRONG_CALL.search(execution.stdout)):
        raise Rejected(f"The program fails when it is started with `{command}`.", shorten(str(execution), 3000))
    else:
        found = "did not succeed, and no other way to start the program was tried"
    trial.report.findings.append(f"`{command}` {found}.\n{said}".strip())


async def _has_no_sockets(trial: Trial) -> bool:
    return await recorded("check the sandbox", {}, trial.tests.sandbox.check) == "landlock"


def check_readme(trial: Trial) -> None:
    design = trial.design
    for name in (name for name in trial.code_files if trial.is_new and name.lower() == "readme.md"):
        text = " ".join(trial.text(name).split())
        commands = [" ".join(command.split()) for command in (design.install, design.test, design.start)]
        if absent := [f"`{command}`" for command in commands if command not in text]:
            raise Rejected(f"{name} must give the plan's commands, and lacks {listing(absent)}.", files=[name])
