"""Ollama's window. It is set by the server, differs from the model's, and what does not fit is dropped in silence."""

from __future__ import annotations

from rolebus.llm.providers.endpoint import Endpoint
from rolebus.llm.providers.wire import at, count

# Its least default, for a server that does not tell.
SMALLEST_WINDOW = 2048
ADVICE = "To raise it, start Ollama with OLLAMA_CONTEXT_LENGTH set."


async def window_of(endpoint: Endpoint, model: str, timeout: float | None) -> int | None:
    """Has the model loaded, since only then is it known. 0 if the server does not tell, None if it has no answer."""
    import httpx2

    from rolebus.llm.providers.connection import http_client

    root = endpoint.base_url.rstrip("/").removesuffix("/v1")
    headers = {"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}
    try:
        async with http_client(endpoint) as client:
            client.headers, client.timeout = httpx2.Headers(headers | dict(endpoint.headers)), httpx2.Timeout(timeout)
            loading = await client.post(f"{root}/api/generate", json={"model": model})
            listed = await client.get(f"{root}/api/ps")
    except httpx2.HTTPError:
        return None
    loaded = at(listed.json(), "models") if listed.is_success and listed.text.startswith("{") else None
    for each in loaded or ():
        if str(at(each, "name")).lower() in (model.lower(), f"{model.lower()}:latest"):
            return count(each, "context_length")
    return 0 if loading.is_success or loaded is None else None
