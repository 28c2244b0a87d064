"""Teams over HTTP: a web page, an API, and an OpenAI-compatible gateway."""

from typing import TYPE_CHECKING

from rolebus.importing import on_first_use

if TYPE_CHECKING:
    from rolebus.serve.app import create_app
else:
    # Late, since the page needs no extra.
    __getattr__ = on_first_use(__name__, "app", extra=("serve", "Serving"))

__all__ = ["create_app"]
