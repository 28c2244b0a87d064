"""The arguments and flags that several commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

F = TypeVar("F")


def _option(flag: str, help: str, metavar: str | None, panel: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


TargetName = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="software, coder, analyst, brainstorm, roundtable, debate, agent, codeact, memact, file.py[:name], "
        "or a playbook.",
    ),
]
Idea = Annotated[str | None, typer.Argument(help="What the team is to do. - or a pipe reads stdin.")]
IdeaFile = Annotated[
    Path | None, _option("--idea-file", "Read the idea from a text file or a PDF. It follows any IDEA.", "FILE")
]
Attach = Annotated[list[Path] | None, _option("--attach", "Add a table, document or image. Repeatable.", "FILE")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `rolebus runs` lists it.")]
Ledger = Annotated[
    str | None,
    _option("--ledger", "A file or a postgresql:// URL. Default: ROLEBUS_LEDGER, else .rolebus/ledger.db.", "WHERE"),
]
NewRunId = Annotated[str | None, _option("--run-id", "Name the run.", "ID")]
OtherTarget = Annotated[
    str | None, _option("--target", "Where the team is, if not where the run was started.", "file.py[:name]")
]
Step = Annotated[bool, _option("--step", "Run one round, then stop.", None)]
Json = Annotated[bool, _option("--json", "Print the result as JSON.", None)]
Quiet = Annotated[bool, _option("--quiet", "Show no progress.", None)]
Workspace = Annotated[
    Path | None, _option("--workspace", "The folder for the team's files. Default: a new one in ./workspace.", "DIR")
]

Temporal = Annotated[
    str | None, _option("--temporal", "Default: TEMPORAL_ADDRESS, else localhost:7233.", "HOST:PORT", "Cluster")
]
Queue = Annotated[str | None, _option("--queue", "Default: TARGET, without its folder.", "NAME", "Cluster")]

# The flags that shape a team, by their names in `Target` and `Settings`: panel, flag, type, metavar and help.
_FLAGS: dict[str, tuple[str | None, str, Any, str | None, str]] = {
    "model": (None, "--model", str, "NAME", "The team's model: PROVIDER/MODEL, a server's name for it, or local."),
    "session": (None, "--session", str, "NAME", "Go on with the conversation of this name."),
    "rounds": ("Team", "--rounds", int, "N", "Repairs or exchanges of a ready-made team; the most rounds of your own."),
    "personas": ("Team", "--persona", list[str], "NAME=TEXT", "Describe a role."),
    "models": ("Team", "--role-model", list[str], "NAME=MODEL", "Give a role its own model."),
    "roles": ("Team", "--role", list[str], "NAME=file.py[:name]", "Swap a role for your own."),
    "humans": ("Team", "--human", list[str], "NAME", "Take this role yourself."),
    "test_command": ("Software", "--test-command", str, "COMMAND", "Run the tests with this."),
    "allow_install": ("Software", "--allow-install", bool, None, "Install declared dependencies for the run."),
    "approve": ("Software", "--approve", bool, None, "Show me the plan, and later the diff, first."),
    "whole_files": ("Software", "--whole-files", bool, None, "For a model that is poor at calling tools."),
    "ideas": ("Brainstorm", "--ideas", int, "N", "How many ideas to propose (12)."),
    "criteria": ("Brainstorm", "--criteria", str, "A,B", "What to score the ideas on."),
    "tools": ("Playbooks", "--tools", list[str], "file.py", "Give the agents this file's tools."),
    "variables": ("Playbooks", "--set", list[str], "NAME=VALUE", "Set a $variable."),
    "allow_python": ("Playbooks", "--allow-python", bool, None, "Run the file's Python, unsandboxed."),
    "allow_servers": ("Playbooks", "--allow-servers", bool, None, "Contact the servers that it names."),
    "broker": ("MQTT", "--broker", str, "URL", "As mqtt://host:1883/room."),
    "remotes": ("MQTT", "--remote", list[str], "NAME", "Leave this role to `rolebus join`."),
    "listen": ("MQTT", "--listen", bool, None, "Stay up for messages from the broker."),
    "max_cost": ("Limits", "--max-cost", float, "DOLLARS", "Stop after spending this much."),
    "max_tokens": ("Limits", "--max-tokens", int, "N", "Stop after this many tokens in all."),
    "max_steps": ("Limits", "--max-steps", int, "N", "Stop after this many actions and calls."),
    "max_iterations": ("Limits", "--max-iterations", int, "N", "The most replies in a tool loop (20; software 100)."),
    "timeout_seconds": ("Limits", "--timeout", float, "SECONDS", "Stop after this long."),
    "sandbox": ("Running code", "--sandbox", str, "LEVEL", "auto, bubblewrap, landlock, or none for no isolation."),
    "python": ("Running code", "--python", str, "PATH", "The interpreter that runs the code."),
}


def with_flags(*names: str) -> Callable[[F], F]:
    """Gives a command the flags of these names, or of these panels. It gets them in its `**flags`."""

    def add(command: Any) -> Any:
        *parameters, _ = inspect.signature(command, eval_str=True).parameters.values()
        for name, (panel, flag, kind, metavar, help) in _FLAGS.items():
            if name in names or panel in names:
                typed = kind if kind is bool else kind | None
                annotation: Any = Annotated[typed, _option(flag, help, metavar, panel)]
                default = False if kind is bool else None
                parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
        command.__signature__ = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return add


def given_for(kind: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, and are fields of this dataclass."""
    given = {name: value for name, value in flags.items() if value is not None and value is not False}
    return {name: value for name, value in given.items() if name in kind.__dataclass_fields__}
