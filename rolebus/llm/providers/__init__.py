"""The ways to reach a model. A new one subclasses `base.Provider`, and gets a line in `provider_for`."""

from rolebus.llm.providers.base import Provider, Settings
from rolebus.llm.providers.chat.provider import ChatProvider
from rolebus.llm.providers.embedded.provider import EmbeddedProvider, is_local


def provider_for(settings: Settings, api_key: str | None, images: bool) -> Provider:
    if settings.base_url is None and is_local(settings.model or ""):
        return EmbeddedProvider(settings, api_key, images)
    return ChatProvider(settings, api_key, images)
