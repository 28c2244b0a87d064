"""The arguments and flags that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(flag: str, help: str, metavar: str | None, panel: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


TargetName = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="software, coder, brainstorm, debate, agent, codeact, memact, file.py[:name], or a playbook file.",
    ),
]
Idea = Annotated[str | None, typer.Argument(help="What the team is to do. - or a pipe reads stdin.")]
IdeaFile = Annotated[Path | None, _option("--idea-file", "Read the idea from a file.", "FILE")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `rolebus runs` lists it.")]
Ledger = Annotated[
    str | None,
    _option("--ledger", "A file or a postgresql:// URL. Default: ROLEBUS_LEDGER, else .rolebus/ledger.db.", "WHERE"),
]
NewRunId = Annotated[str | None, _option("--run-id", "Name the run.", "ID")]
OtherTarget = Annotated[
    str | None, _option("--target", "Where the team is, if not where the run was started.", "file.py[:name]")
]
Step = Annotated[bool, _option("--step", "Play one round, then stop.", None)]
Json = Annotated[bool, _option("--json", "Print the result as JSON.", None)]
Quiet = Annotated[bool, _option("--quiet", "Show no progress.", None)]
Model = Annotated[
    str | None,
    _option("--model", "The team's model: a server's name for it, local, local:REPO or a GGUF path.", "NAME"),
]
Workspace = Annotated[
    Path | None, _option("--workspace", "The folder for the team's files. Default: a new one in ./workspace.", "DIR")
]

Rounds = Annotated[
    int | None,
    _option("--rounds", "Repairs or exchanges of a ready-made team; the most rounds of your own.", "N", "Team"),
]
Personas = Annotated[list[str] | None, _option("--persona", "Describe a role.", "NAME=TEXT", "Team")]
RoleModels = Annotated[list[str] | None, _option("--role-model", "Give a role its own model.", "NAME=MODEL", "Team")]
Roles = Annotated[list[str] | None, _option("--role", "Swap a role for your own.", "NAME=file.py[:name]", "Team")]
Humans = Annotated[list[str] | None, _option("--human", "Play this role yourself.", "NAME", "Team")]

TestCommand = Annotated[str | None, _option("--test-command", "Run the tests with this.", "COMMAND", "Software")]
AllowInstall = Annotated[
    bool, _option("--allow-install", "Install declared dependencies for the run.", None, "Software")
]
Approve = Annotated[bool, _option("--approve", "Show me the plan, and later the diff, first.", None, "Software")]
WholeFiles = Annotated[bool, _option("--whole-files", "For a model that is poor at calling tools.", None, "Software")]

Tools = Annotated[list[str] | None, _option("--tools", "Give the agents this file's tools.", "file.py", "Playbooks")]
Variables = Annotated[list[str] | None, _option("--set", "Set a $variable.", "NAME=VALUE", "Playbooks")]
AllowPython = Annotated[bool, _option("--allow-python", "Run the file's Python, unsandboxed.", None, "Playbooks")]
AllowServers = Annotated[bool, _option("--allow-servers", "Contact the servers that it names.", None, "Playbooks")]

MaxCost = Annotated[float | None, _option("--max-cost", "Stop after spending this much.", "DOLLARS", "Limits")]
MaxTokens = Annotated[int | None, _option("--max-tokens", "Stop after this many tokens in all.", "N", "Limits")]
MaxSteps = Annotated[int | None, _option("--max-steps", "Stop after this many actions and calls.", "N", "Limits")]
MaxIterations = Annotated[
    int | None, _option("--max-iterations", "The most replies in a tool loop (20; software 100).", "N", "Limits")
]
Timeout = Annotated[float | None, _option("--timeout", "Stop after this long.", "SECONDS", "Limits")]

Temporal = Annotated[
    str | None, _option("--temporal", "Default: TEMPORAL_ADDRESS, else localhost:7233.", "HOST:PORT", "Cluster")
]
Queue = Annotated[str | None, _option("--queue", "Default: TARGET, without its folder.", "NAME", "Cluster")]
Broker = Annotated[str | None, _option("--broker", "As mqtt://host:1883/room.", "URL", "MQTT")]
Remotes = Annotated[list[str] | None, _option("--remote", "Leave this role to `rolebus join`.", "NAME", "MQTT")]
Listen = Annotated[bool, _option("--listen", "Stay up for messages from the broker.", None, "MQTT")]

SandboxLevel = Annotated[
    str | None, _option("--sandbox", "auto, bubblewrap, landlock, or none for no isolation.", "LEVEL", "Running code")
]
Python = Annotated[str | None, _option("--python", "The interpreter that runs the code.", "PATH", "Running code")]
