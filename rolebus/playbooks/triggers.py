"""The three kinds of trigger: at the start, after others have spoken, and those that the model judges."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from rolebus.llm.asking import ask, schema_of
from rolebus.llm.model import INHERITED
from rolebus.llm.output import parse
from rolebus.llm.request import Hints
from rolebus.llm.window import single
from rolebus.playbooks import prompts
from rolebus.playbooks.program import Playbook, name_key
from rolebus.schema import as_text
from rolebus.templates import render

_START = re.compile(
    r"(?:(?:at|on|in) (?:the )?(?:very )?(?:beginning|start|start-?up)(?: of the (?:program|run|conversation))?"
    r"|(?:when|as|once) (?:the |this )?(?:program|agent|run|conversation)s? (?:starts?|begins?|is started))\.?",
    re.IGNORECASE,
)
_AFTER = re.compile(r"after (.{1,2000}?)\.?", re.IGNORECASE)


def is_start(trigger: str) -> bool:
    return _START.fullmatch(" ".join(trigger.split())) is not None


def runs_at_start(playbook: Playbook) -> bool:
    return bool(playbook.metadata.get("cli_entry")) or any(map(is_start, playbook.triggers))


def arguments_for(playbook: Playbook, text: str | None, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Each parameter's variable or default. The first that has neither gets the message's text."""
    given = playbook.with_defaults({name: variables[name] for name in playbook.parameters if name in variables})
    missing = playbook.missing_arguments(given)
    return given | ({missing[0]: text} if missing and text is not None else {})


def saved_name(playbook: Playbook, trigger: str) -> str:
    return f"{playbook.name}: {trigger}"


def named_in(trigger: str) -> list[str]:
    found = _AFTER.fullmatch(" ".join(trigger.split()))
    return [name.strip() for name in re.split(r",? and |,", found[1])] if found else []


def awaited(trigger: str, known: Container[str]) -> list[str] | None:
    """For `After A and B`, the keys of A and B, if each names a playbook, an action or a role."""
    if not (found := _AFTER.fullmatch(" ".join(trigger.split()))):
        return None
    names = [name_key(found[1])] if name_key(found[1]) in known else [name_key(name) for name in named_in(trigger)]
    return names if all(name in known for name in names) else None


class Matches(BaseModel):
    model_config = ConfigDict(defer_build=True)

    matches: list[int]


async def judge(triggers: Sequence[str], news: Sequence[str], variables: Mapping[str, Any]) -> list[int]:
    """The positions of the triggers that hold. One call judges all."""

    def read(reply: str) -> list[int]:
        numbers = sorted(set(parse(reply, Matches).matches))
        if not all(1 <= number <= len(triggers) for number in numbers):
            raise ValueError(f"the conditions are numbered from 1 to {len(triggers)}")
        return [number - 1 for number in numbers]

    shown = {name: as_text(value) for name, value in variables.items()}
    question = render(prompts.JUDGE, triggers=triggers, news=news, variables=shown)
    return await ask(INHERITED, single(question), [], read, Hints(temperature=0, show_schema=False), schema_of(Matches))
