"""The embedded model: llama.cpp's server on loopback, over weights that are fetched once.

Importing this needs none of the `local` extra's packages; `serve` loads them when it has work for them.
"""

from __future__ import annotations

from importlib.util import find_spec

from rolebus.errors import UsageError
from rolebus.llm.local.names import is_local as is_local
from rolebus.llm.local.names import parse
from rolebus.llm.local.server import CONTEXT_WINDOW as CONTEXT_WINDOW
from rolebus.llm.local.server import SLOTS as SLOTS
from rolebus.llm.local.server import Endpoint, endpoint_for

_PACKAGES = ("filelock", "gguf", "huggingface_hub", "ml_dtypes", "numpy", "safetensors", "xllamacpp")


def installed() -> bool:
    """Whether the `local` extra is installed."""
    return all(find_spec(package) for package in _PACKAGES)


def serve(model: str) -> Endpoint:
    """Return where `model` is served, first downloading, converting and starting it as needed.

    Blocks, and is safe to call from several threads. A server that died is replaced, at a new address.
    Raises `UsageError` for a name or file that cannot work, and `ModelError` if fetching or loading fails.
    """
    if not installed():
        raise UsageError(
            f'The model "{model}" needs the `local` extra. In a checkout of rolebus, run: pip install ".[local]"'
        )
    return endpoint_for(parse(model))
