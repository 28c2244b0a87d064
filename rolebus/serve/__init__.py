"""Teams over HTTP: a web page, an API, and an OpenAI-compatible gateway."""

from rolebus.importing import needing_extra

with needing_extra("serve", "Serving"):
    from rolebus.serve.app import create_app

__all__ = ["create_app"]
