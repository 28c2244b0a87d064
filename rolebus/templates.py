"""Renders prompt templates. Values stay text: only the template itself is read as Jinja2."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rolebus.errors import UsageError

if TYPE_CHECKING:
    import jinja2


@functools.lru_cache(maxsize=256)
def _compiled(template: str) -> jinja2.Template:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    return SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True).from_string(template)


def check_template(template: str, names: Iterable[str]) -> None:
    """Raises now what `render` would raise later for bad syntax or an unknown name."""
    from jinja2 import TemplateError, meta

    try:
        environment = _compiled(template).environment
    except TemplateError as error:
        raise _fault(template, error, names) from error
    used = meta.find_undeclared_variables(environment.parse(template))
    # A template may test for a name that it can do without.
    if (unknown := used - set(names)) and not re.search(r"\b(defined|undefined|default)\b", template):
        raise _fault(template, f"{min(unknown)!r} is undefined", names)


def _fault(template: str, cause: object, names: Iterable[str]) -> UsageError:
    return UsageError(
        f"The prompt template that starts {template[:40]!r} cannot be rendered: {cause}. "
        f"It can use {', '.join(sorted(names))}."
    )


def render(template: str, /, **values: object) -> str:
    from jinja2 import TemplateError

    try:
        return _compiled(template).render(values).strip()
    except TemplateError as error:
        raise _fault(template, error, values) from error
