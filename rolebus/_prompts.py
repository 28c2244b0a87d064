"""Renders prompt templates. Values stay text: only the template itself is read as Jinja2."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from rolebus.errors import UsageError

if TYPE_CHECKING:
    import jinja2


@functools.lru_cache(maxsize=256)
def _compiled(template: str) -> jinja2.Template:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    return SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True).from_string(template)


def render(template: str, /, **values: object) -> str:
    from jinja2 import TemplateError

    try:
        return _compiled(template).render(values).strip()
    except TemplateError as error:
        raise UsageError(
            f"The prompt template that starts {template[:40]!r} cannot be rendered: {error}. "
            f"It can use {', '.join(sorted(values))}."
        ) from error
