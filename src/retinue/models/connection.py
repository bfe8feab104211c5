"""A model's definition, completed with its provider's address and the caller's key."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from retinue.definitions.base import VARIABLE
from retinue.definitions.models import ModelDefinition
from retinue.errors import DefinitionError, install_command
from retinue.journal.secrets import reveal
from retinue.models.clouds import AwsAccount, GoogleAccount, account_of, region_of
from retinue.models.families import Family, family_of
from retinue.models.own_keys import own_keys
from retinue.models.providers import CLOUD_VARIABLES, PROVIDERS, Provider

FIRST_AZURE_RESPONSES = "2025-03-01"


@dataclass(frozen=True)
class Connection:
    definition: ModelDefinition
    provider: Provider
    family: Family
    name: str
    model: str
    base_url: str
    origin: str
    """Replies with the same origin may have their reasoning sent back."""
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    account: AwsAccount | GoogleAccount | None = field(repr=False)
    """Signs each request, when there is no key."""

    def redact(self, text: str) -> str:
        """Providers quote the key in some errors, and those are stored."""
        for secret in self.secrets:
            text = text.replace(secret, "[secret]")
        return text

    @cached_property
    def prefix(self) -> str:
        return self.name.partition(":")[0]


Vaulted = Callable[[str], dict[str, str]]
"""Gives the vaults' headers for an address, named in lower case."""


def connect(
    definition: ModelDefinition, environ: Mapping[str, str], vaulted: Vaulted | None = None
) -> Connection:
    prefix, _, model = definition.model.partition(":")
    family, who = family_of(definition.model), f"the model {definition.model}"
    provider = _provider(definition, family)
    if provider.cloud == "aws" and not find_spec("botocore"):
        raise DefinitionError(f"{definition.model} needs an extra: {install_command('bedrock')}")
    chosen = definition.base_url and reveal(definition.base_url, environ, who)
    given = chosen or environ.get(provider.url_variable) or _usual_address(provider, environ, who)
    base_url, query = _complete(prefix, given.strip(), definition, environ)
    if not base_url.startswith(("http://", "https://")):
        raise DefinitionError(f"the address of {who} must start with http:// or https://.")
    if definition.kind == "embedding":
        base_url += provider.embeddings or ""

    # A provider's variable is for the provider, so an address of the definition's own gets none.
    elsewhere = chosen and not _is_providers(_host(chosen), provider, environ)
    key = "" if elsewhere else next(filter(None, map(environ.get, provider.key_variables)), "")
    held = vaulted(base_url) if vaulted else {}
    if (own := own_keys(environ)) is not None:
        key = _own_key(definition, provider, own, bool(elsewhere))
        held = {name: v for name, v in held.items() if name != provider.key_header.lower()}
    elif definition.api_key:
        key = reveal(definition.api_key, environ, who)
    key, account = key.strip(), None
    if provider.cloud and not (key or elsewhere or "authorization" in held):
        account = account_of(provider.cloud, _host(base_url), environ, who)
    elif provider.price_list and not (key or elsewhere or definition.headers or held):
        raise DefinitionError(f"{who} needs a key. Set {provider.key_variables[0]}.")
    if isinstance(account, GoogleAccount) and "/projects/" not in base_url:
        base_url += account.path(who)

    extra = {name: reveal(value, environ, who) for name, value in definition.headers.items()}
    if own is not None:
        extra = {
            name: v for name, v in extra.items() if name.lower() != provider.key_header.lower()
        }
    headers = _headers(provider, definition, key) | extra
    headers = {name: v for name, v in headers.items() if name.lower() not in held} | held
    if not all(text.isprintable() for pair in headers.items() for text in pair):
        raise DefinitionError(f"the key or a header of {who} holds a line break. Remove it.")
    origin = _origin(prefix, provider, _host(base_url), model)
    secrets = (key, *extra.values(), *(account.secrets if account else ()))
    secrets = tuple(secret for secret in secrets if len(secret) >= 6)
    return Connection(
        definition,
        provider,
        family,
        definition.model,
        model,
        base_url,
        origin,
        query,
        headers,
        secrets,
        account,
    )


def unconnected(definition: ModelDefinition, origin: str) -> Connection:
    """Enough to encode a request, with no address or key to send it with."""
    family, model = family_of(definition.model), definition.model.partition(":")[2]
    provider = _provider(definition, family)
    return Connection(
        definition, provider, family, definition.model, model, "", origin, {}, {}, (), None
    )


def _own_key(
    definition: ModelDefinition, provider: Provider, own: Mapping[str, str], elsewhere: bool
) -> str:
    """In a tree with its own keys, no other is used: not even one saved with the model."""
    names = [match[1] for match in VARIABLE.finditer(definition.api_key or "")]
    names += () if elsewhere else provider.key_variables
    if key := next(filter(None, map(own.get, names)), ""):
        return key
    has_account = provider.cloud and CLOUD_VARIABLES[provider.cloud][0] in own
    if definition.api_key or (provider.price_list and not elsewhere and not has_account):
        remedy = f"Give {names[0]} in keys." if names else "Give its api_key as ${NAME}."
        raise DefinitionError(
            f"this tree runs on its own keys, and has none for {definition.model}. {remedy}"
        )
    return ""


def _provider(definition: ModelDefinition, family: Family) -> Provider:
    prefix = definition.model.partition(":")[0]
    provider = PROVIDERS[prefix]
    if definition.kind == "embedding" and provider.embeddings is None:
        raise DefinitionError(f"Retinue has no embedding models from {prefix}. Choose another.")
    if definition.kind == "embedding" and prefix == "google":
        return replace(provider, key_header="Authorization")
    if prefix == "vertex" and family.maker == "anthropic":
        return replace(provider, format="messages", image_urls=False)
    return provider


def _usual_address(provider: Provider, environ: Mapping[str, str], who: str) -> str:
    if not provider.base_url:
        raise DefinitionError(f"{who} needs an address. Set {provider.url_variable}.")
    if not provider.cloud:
        return provider.base_url
    region = region_of(provider.cloud, environ, who)
    if provider.cloud == "google":
        region = "" if region == "global" else f"{region}-"
    return provider.base_url.format(region=region)


def _is_providers(host: str, provider: Provider, environ: Mapping[str, str]) -> bool:
    usual = re.escape(_host(provider.base_url)).replace(r"\{region\}", r"(?:[a-z]+-[a-z0-9-]+)?")
    return bool(re.fullmatch(usual, host)) or host == _host(environ.get(provider.url_variable, ""))


def _headers(provider: Provider, definition: ModelDefinition, key: str) -> dict[str, str]:
    headers = {"Content-Type": "application/json"}
    if provider.format not in ("converse", "ollama"):
        headers["Accept"] = "text/event-stream"
    if key:
        bearer = provider.key_header == "Authorization"
        headers[provider.key_header] = f"Bearer {key}" if bearer else key
    if provider.format == "messages" and not provider.cloud:
        headers["anthropic-version"] = definition.api_version or "2023-06-01"
    return headers


def _origin(prefix: str, provider: Provider, host: str, model: str) -> str:
    """Stored replies hold it, so it changes whenever the form of their `opaque` does."""
    if prefix in ("openai", "openai-chat", "anthropic"):
        return f"{prefix} {host}"
    if prefix == "openrouter":
        return f"{prefix} {host} {model}"
    return f"{prefix}/{provider.format} {host} {model}"


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _complete(
    prefix: str, address: str, definition: ModelDefinition, environ: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """The address with the path that a provider's usual variable leaves out, and its query."""
    url, _, pairs = address.partition("?")
    url, query = url.rstrip("/"), dict(parse_qsl(pairs))
    if prefix == "ollama" and "://" not in url:  # OLLAMA_HOST is often just host or host:port
        url = f"http://{url}" if ":" in url else f"http://{url}:11434"
    if prefix in ("anthropic", "ollama"):
        return url.removesuffix("/v1"), query
    if prefix in ("google", "vertex"):
        url = url.removesuffix("/openai")
        version = definition.api_version or ("v1beta" if prefix == "google" else "v1")
        return url if re.search(r"/v\d", urlsplit(url).path) else f"{url}/{version}", query
    if prefix.startswith("azure"):
        named = query.pop("api-version", None)
        version = definition.api_version or named or environ.get("OPENAI_API_VERSION", "")
        return _azure(url, query, version, definition)
    return url, query


def _azure(
    url: str, query: dict[str, str], version: str, definition: ModelDefinition
) -> tuple[str, dict[str, str]]:
    """People paste anything from a resource's address to a deployment's whole target URI."""
    prefix, _, deployment = definition.model.partition(":")
    parts = urlsplit(url)
    root = f"{parts.scheme}://{parts.netloc}"
    if found := re.match(r"(.*/v1)(/|$)", parts.path):
        return root + found[1], query
    root += re.sub(r"/openai(/.*)?$", "", parts.path) + "/openai"
    if version[:1].isdigit():
        dated = query | {"api-version": version}
        if prefix == "azure-chat" or definition.kind == "embedding":
            return f"{root}/deployments/{deployment}", dated
        if version >= FIRST_AZURE_RESPONSES:
            return root, dated
    return f"{root}/v1", query
