"""Where each provider is, and which variables hold its key and address."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from retinue.definitions.models import ModelDefinition
from retinue.errors import DefinitionError
from retinue.journal.secrets import reveal


@dataclass(frozen=True)
class Provider:
    format: Literal["chat", "responses", "messages"]
    base_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    price_list: str | None
    key_header: str = "Authorization"
    max_tokens_field: str = "max_tokens"


_OPENAI = ("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "openai")

PROVIDERS = {
    "openai": Provider("responses", *_OPENAI),
    "openai-chat": Provider("chat", *_OPENAI, max_tokens_field="max_completion_tokens"),
    "anthropic": Provider(
        "messages",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        "anthropic",
        key_header="x-api-key",
    ),
    "google": Provider(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "google",
    ),
    "azure": Provider(
        "chat",
        "",
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_API_KEY",),
        "azure",
        key_header="api-key",
        max_tokens_field="max_completion_tokens",
    ),
    "openrouter": Provider(
        "chat",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        "openrouter",
    ),
    "ollama": Provider("chat", "http://127.0.0.1:11434", "OLLAMA_HOST", ("OLLAMA_API_KEY",), None),
}

PROVIDER_VARIABLES = frozenset(
    {"RETINUE_MODEL", "OPENAI_API_VERSION"}
    | {name for each in PROVIDERS.values() for name in (each.url_variable, *each.key_variables)}
)


@dataclass(frozen=True)
class Connection:
    """A model definition with its address and key filled in."""

    definition: ModelDefinition
    provider: Provider
    name: str
    model: str
    base_url: str
    origin: str
    """Replies with the same origin may have their reasoning sent back."""
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)


Vaulted = Callable[[str], dict[str, str]]
"""Gives the vaults' headers for an address, named in lower case."""


def connect(
    definition: ModelDefinition, environ: Mapping[str, str], vaulted: Vaulted | None = None
) -> Connection:
    prefix, _, model = definition.model.partition(":")
    provider, who = PROVIDERS[prefix], f"the model {definition.model}"
    chosen = definition.base_url and reveal(definition.base_url, environ, who)
    base_url = chosen or environ.get(provider.url_variable) or provider.base_url
    if not base_url:
        raise DefinitionError(f"{who} needs an address. Set {provider.url_variable}.")
    base_url, query = _complete(prefix, base_url.strip().rstrip("/"), definition, environ)
    if not base_url.startswith(("http://", "https://")):
        raise DefinitionError(f"the address of {who} must start with http:// or https://.")

    # A provider's variable is for the provider, so an address of the definition's own gets none.
    elsewhere = chosen and _host(chosen) not in (
        _host(provider.base_url),
        _host(environ.get(provider.url_variable, "")),
    )
    key = "" if elsewhere else next(filter(None, map(environ.get, provider.key_variables)), "")
    if definition.api_key:
        key = reveal(definition.api_key, environ, who)
    held = vaulted(base_url) if vaulted else {}
    if (
        not (key := key.strip())
        and not elsewhere
        and provider.price_list
        and not (definition.headers or held)
    ):
        raise DefinitionError(f"{who} needs a key. Set {provider.key_variables[0]}.")
    extra = {name: reveal(value, environ, who) for name, value in definition.headers.items()}
    headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
    if key:
        bearer = provider.key_header == "Authorization"
        headers[provider.key_header] = f"Bearer {key}" if bearer else key
    if provider.format == "messages":
        headers["anthropic-version"] = definition.api_version or "2023-06-01"
    headers = {name: v for name, v in (headers | extra).items() if name.lower() not in held} | held
    if not all(text.isprintable() for pair in headers.items() for text in pair):
        raise DefinitionError(f"the key or a header of {who} holds a line break. Remove it.")
    origin = f"{prefix} {_host(base_url)}" + (f" {model}" if prefix == "openrouter" else "")
    secrets = tuple(secret for secret in (key, *extra.values()) if len(secret) >= 6)
    return Connection(
        definition, provider, definition.model, model, base_url, origin, query, headers, secrets
    )


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _complete(
    prefix: str, url: str, definition: ModelDefinition, environ: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """Add the path that a provider's usual variable leaves out."""
    if prefix == "anthropic":
        return url.removesuffix("/v1"), {}
    if prefix == "ollama" and "://" not in url:  # OLLAMA_HOST is often just host or host:port
        url = f"http://{url}" if ":" in url else f"http://{url}:11434"
    if urlsplit(url).path:
        return url, {}
    version = definition.api_version or environ.get("OPENAI_API_VERSION")
    if prefix == "azure" and version:
        deployment = definition.model.partition(":")[2]
        return f"{url}/openai/deployments/{deployment}", {"api-version": version}
    paths = {"azure": "/openai/v1", "google": "/v1beta/openai", "ollama": "/v1"}
    return url + paths.get(prefix, ""), {}
