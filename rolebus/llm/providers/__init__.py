"""The ways to reach a model. A new one subclasses `base.Provider`, and gets a line in `provider_for`.

A new protocol over HTTP is an `Api` in `http.APIS`, and a new company is a row in `services.SERVICES`.
"""

from collections.abc import Mapping

from rolebus.llm.providers.base import Provider, Settings
from rolebus.llm.providers.embedded.provider import EmbeddedProvider, is_local
from rolebus.llm.providers.http import HttpProvider


def provider_for(settings: Settings, api_key: str | None, headers: Mapping[str, str], images: bool) -> Provider:
    embedded = settings.base_url is None and settings.provider is None and is_local(settings.model or "")
    return (EmbeddedProvider if embedded else HttpProvider)(settings, api_key, headers, images)
