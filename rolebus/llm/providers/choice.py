"""Which provider an `LLM` gets."""

from collections.abc import Mapping

from rolebus.errors import UsageError
from rolebus.llm.providers.base import Provider, Settings
from rolebus.llm.providers.embedded.provider import EmbeddedProvider, is_local
from rolebus.llm.providers.http import APIS, HttpProvider
from rolebus.llm.providers.services import service_named


def provider_for(settings: Settings, api_key: str | None, headers: Mapping[str, str], images: bool) -> Provider:
    if settings.api not in (None, *APIS):
        raise UsageError(f'api is "chat", "responses" or "anthropic"; got {settings.api!r}.')
    if settings.provider is not None:
        service_named(settings.provider)
    embedded = settings.base_url is None and settings.provider is None and is_local(settings.model or "")
    return (EmbeddedProvider if embedded else HttpProvider)(settings, api_key, headers, images)
