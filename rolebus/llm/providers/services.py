"""The providers that a model's name can begin with, and the choice of a model's server and key."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from rolebus.errors import UsageError
from rolebus.llm.providers.endpoint import checked_endpoint, origin
from rolebus.text import listing, suggestion


@dataclass(frozen=True)
class Service:
    """A provider's row. One without a name is any other server."""

    name: str = ""
    url: str = ""
    key_variables: tuple[str, ...] = ()
    # Gives another address, which gets `path` if it has none of its own.
    url_variable: str = ""
    path: str = ""
    api: str = "chat"
    # The names of what its own server is known to need; `refusals` learns the same names from any other.
    quirks: frozenset[str] = frozenset()


def _row(name: str, url: str, keys: str, quirks: str = "", **more: str) -> tuple[str, Service]:
    return name, Service(name, url, tuple(keys.split()), quirks=frozenset(quirks.split()), **more)


SERVICES = dict(
    [
        _row(
            "openai",
            "https://api.openai.com/v1",
            "OPENAI_API_KEY",
            "max_completion_tokens shows_schema strict_schemas",
            url_variable="OPENAI_BASE_URL",
        ),
        _row(
            "anthropic",
            "https://api.anthropic.com",
            "ANTHROPIC_API_KEY",
            "shows_schema",
            url_variable="ANTHROPIC_BASE_URL",
            api="anthropic",
        ),
        _row("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY GOOGLE_API_KEY"),
        _row("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY", "reasoning_required"),
        _row("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "random_seed stream_options turn_order"),
        _row("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
        _row("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "states_cost claude_cache"),
        _row(
            "azure",
            "",
            "AZURE_OPENAI_API_KEY",
            "max_completion_tokens shows_schema strict_schemas key_header",
            url_variable="AZURE_OPENAI_ENDPOINT",
            path="/openai/v1",
        ),
        _row("ollama", "http://127.0.0.1:11434/v1", "", url_variable="OLLAMA_HOST", path="/v1"),
    ]
)
OPENAI, ANTHROPIC, OLLAMA, _OTHER = SERVICES["openai"], SERVICES["anthropic"], SERVICES["ollama"], Service()
_MAKERS = {"claude": "anthropic", "gemini": "gemini", "deepseek": "deepseek", "mistral": "mistral"}
_BY_ORIGIN = {origin(service.url): service for service in SERVICES.values() if service.url}


class Route(NamedTuple):
    """Where requests for a model go."""

    service: Service
    url: str
    # The server's name for the model.
    model: str


def service_named(name: str) -> Service:
    if (service := SERVICES.get(str(name).lower())) is None:
        raise UsageError(
            f'There is no provider "{name}".{suggestion(str(name), SERVICES)} There are {listing(SERVICES)}. '
            "For any other server, give base_url=."
        )
    return service


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip() if name else ""


def usual_url(service: Service) -> str:
    """Its address by the environment, or else by its row."""
    if not (url := _variable(service.url_variable)):
        return service.url
    if service is OLLAMA and "://" not in url:
        # OLLAMA_HOST is also where Ollama listens, so it may lack the scheme and the port, or stand for any address.
        url = f"http://{url}" if url.rpartition(":")[2].isdecimal() else f"http://{url}:11434"
    url = url.replace("//0.0.0.0", "//127.0.0.1").replace("//:", "//127.0.0.1:")
    return url.rstrip("/") + service.path if service.path and not urlsplit(url).path.strip("/") else url


def route(model: str, base_url: str | None, provider: str | None, api: str | None) -> Route:
    prefix, _, rest = model.partition("/")
    named = SERVICES.get(prefix.lower()) if rest else None
    if provider is not None:
        service = service_named(provider)
        return Route(service, base_url or usual_url(service), rest if named is service else model)
    url = base_url or _variable(OPENAI.url_variable)
    if named is not None and not url:
        return Route(named, usual_url(named), rest)
    if api == "anthropic" and not base_url and (not url or _variable(ANTHROPIC.url_variable)):
        return Route(ANTHROPIC, usual_url(ANTHROPIC), model)
    url = url or OPENAI.url
    service = _BY_ORIGIN.get(origin(url), _OTHER)
    # Anthropic's server also speaks chat completions, which is what an address alone asks for.
    return Route(_OTHER if service is ANTHROPIC and api != "anthropic" else service, url, model)


def is_server_of(service: Service, url: str) -> bool:
    """Whether the environment's key and headers for the service are meant for this address."""
    return bool(usual := usual_url(service)) and origin(usual) == origin(url)


def key_for(to: Route, api: str, has_headers: bool) -> str | None:
    """The environment's key for this very server. Raises if it needs one, unless headers may stand for it."""
    service, url, model = to
    if not url:
        raise UsageError(f'The model "{model}" needs its address in {service.url_variable}.')
    checked_endpoint(url, None)
    for each in (service, ANTHROPIC if api == "anthropic" else OPENAI, OPENAI):
        key = next(filter(None, map(_variable, each.key_variables)), None)
        if key and is_server_of(each, url):
            return key
    hosted = origin(url) == origin(service.url) if service.url else is_server_of(service, url)
    if has_headers or not (hosted and service.key_variables):
        return None
    prefix, slash, _ = model.partition("/")
    if service is OPENAI and slash:
        raise UsageError(f'The model "{model}" needs OPENAI_API_KEY or OPENAI_BASE_URL.{suggestion(prefix, SERVICES)}')
    if service is OPENAI and (maker := _MAKERS.get(model.partition("-")[0])):
        raise UsageError(f'The model "{model}" would go to OpenAI, so name it "{maker}/{model}".')
    other = ", or the address of another server in OPENAI_BASE_URL" if service is OPENAI else ""
    raise UsageError(f'The model "{model}" needs a key in {service.key_variables[0]}{other}.')
