"""The YAML in a file: its front matter, and the `key: value` lines of a description."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from rolebus.playbooks.program import Place, Playbook
from rolebus.text import suggestion, with_yaml_spaces

MAX_YAML_CHARS = 20_000
MAX_YAML_DEPTH = 20

_KEY = re.compile(r"([A-Za-z][A-Za-z0-9_]*):(?:\s|$)")
_FLAGS = ("public", "meeting", "cli_entry")
_LISTS = ("required_attendees", "optional_attendees")
FOR_PLAYBOOKS = (*_FLAGS, *_LISTS, "execution_mode")
FOR_AGENTS = ("remote",)
# Other systems give these a meaning.
_WITHOUT_EFFECT = ("mcp", "export", "hidden", "startup_mode", "delivery_channel", "meeting_notifications", "model")


def read_yaml(text: str, first: Place, what: str) -> Any:
    import yaml

    text = with_yaml_spaces(text)
    if len(text) > MAX_YAML_CHARS:
        raise first.error(f"{what} is longer than {MAX_YAML_CHARS:,} characters.")
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            # A few aliases can stand for gigabytes.
            if isinstance(event, yaml.AliasEvent) or depth > MAX_YAML_DEPTH:
                raise first.error(f"{what} uses a YAML alias, or nests more than {MAX_YAML_DEPTH} deep.")
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = Place(first.file, first.line + min(mark.line if mark else 0, text.count("\n")))
        raise place.error(f"{what} is not valid YAML: {getattr(error, 'problem', None) or error}.") from None


def key_of(line: str, known: Sequence[str]) -> str | None:
    """The key that a line starts with. Only a key that has a meaning may have capitals."""
    found = _KEY.match(line)
    return found[1].lower() if found and (found[1].islower() or found[1].lower() in known) else None


def _checked(name: str, value: Any, place: Place) -> Any:
    if name in _FLAGS and not isinstance(value, bool):
        raise place.error(f"{name} is true or false, not {value!r}.")
    if name in _LISTS:
        names = value.split(",") if isinstance(value, str) else value
        if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
            raise place.error(f"{name} is a list of names, such as [Ann, Bo].")
        return [each.strip() for each in names]
    if name == "execution_mode":
        if str(value).lower() not in ("raw", "react", "playbook"):
            raise place.error(f"execution_mode is raw, react or playbook, not {value!r}.")
        return str(value).lower()
    return value


def entry(name: str, text: str, place: Place, known: Sequence[str], warnings: list[str]) -> tuple[dict[str, Any], bool]:
    """What one key with its indented lines says, and whether it is a setting and so no part of the prompt."""
    value = text.partition(":")[2]
    if name in known or (name == "metadata" and value.startswith("\n")):
        (given,) = read_yaml(f"key:{value}", place, f'The value of "{name}"').values()
        entries = given if name == "metadata" and isinstance(given, dict) else {name: given}
        for other in sorted(map(str, entries.keys() - {*known})):
            warnings.append(f'{place}: "{other}" has no effect.')
        return {str(k): _checked(k, v, place) if k in known else v for k, v in entries.items()}, True
    hint = suggestion(name, known, cutoff=0.8)
    if hint or name in (*_WITHOUT_EFFECT, *FOR_AGENTS, *FOR_PLAYBOOKS):
        warnings.append(f'{place}: "{name}" has no effect here, and is only shown to the model.{hint}')
    return {name: " ".join(value.split())}, False


def set_options(function: Playbook, options: dict[str, Any], warnings: list[str]) -> None:
    """Takes the arguments of its `@playbook`: its triggers, and any other as metadata."""
    for name, value in options.items():
        if name == "triggers":
            triggers = [value] if isinstance(value, str) else value or []
            if not isinstance(triggers, list | tuple) or not all(isinstance(each, str) for each in triggers):
                raise function.place.error(f"triggers is a text or a list of texts, not {value!r}.")
            function.triggers = list(triggers)
        else:
            function.metadata[name] = _checked(name, value, function.place)
            if name not in FOR_PLAYBOOKS:
                warnings.append(f'{function.place}: "{name}" has no effect.')
