"""Which secrets go with a request, and the forms in which one may come back."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from retinue.definitions.bundle import Definitions
from retinue.definitions.resources import Vault
from retinue.errors import DefinitionError
from retinue.journal.secrets import reveal
from retinue.models.pool import ModelPool
from retinue.workspace.hosts import covers

_SECRET_NAME = re.compile("key|token|secret|passw|auth|credential|cookie", re.IGNORECASE)
_PLAIN_NAME = re.compile("(ur[il]|path|file|dir|name|email|type|mode|host)$", re.IGNORECASE)


@dataclass(frozen=True)
class Keyring:
    """Opened vaults. Opening one has its secrets removed from what tools and engines return."""

    _vaults: tuple[tuple[list[str], dict[str, str]], ...] = field(repr=False)

    @classmethod
    def open(
        cls,
        names: Iterable[str],
        definitions: Definitions,
        environ: Mapping[str, str],
        pool: ModelPool,
    ) -> "Keyring":
        opened = []
        for vault in filter(None, (definitions.find(Vault, name) for name in names)):
            headers = revealed_headers(vault.secrets, environ, f'the vault "{vault.name}"')
            pool.guard(*(form for value in headers.values() for form in forms(value)), shortest=1)
            opened.append((vault.hosts, headers))
        return cls(tuple(opened))

    def headers_for(self, url: str, own: Mapping[str, str] | None = None) -> dict[str, str]:
        """`own`, and over it the secrets that are bound to the address's host."""
        address = urlsplit(url)
        port = address.port or (443 if address.scheme == "https" else 80)
        names = (address.hostname or "", f"{address.hostname}:{port}")
        headers = {name.lower(): value for name, value in (own or {}).items()}
        for hosts, secrets in self._vaults:
            if any(covers(pattern, name) for pattern in hosts for name in names):
                headers |= {name.lower(): value for name, value in secrets.items()}
        return headers


def revealed_headers(
    headers: Mapping[str, str], environ: Mapping[str, str], who: str
) -> dict[str, str]:
    revealed = {name: reveal(value, environ, who).strip() for name, value in headers.items()}
    for name, value in revealed.items():
        if not (value.isprintable() and value.isascii()):
            raise DefinitionError(f"{name} of {who} holds a line break or a non-ASCII character.")
    return revealed


def guard_keys(pool: ModelPool, values: Mapping[str, str]) -> None:
    """Of headers or variables, those that are named like secrets. Others occur in plain text."""
    secrets = (
        value
        for name, value in values.items()
        if _SECRET_NAME.search(name) and not _PLAIN_NAME.search(name)
    )
    pool.guard(*(form for secret in secrets for form in forms(secret)))


def forms(value: str) -> Iterator[str]:
    """A header's value and the credential in it, each also as JSON and a URL would spell it."""
    scheme, _, credential = value.partition(" ")
    secrets = [value, credential] if scheme.isalpha() else [value]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(credential).decode().partition(":")
            secrets.append(password or user)
    for secret in filter(None, secrets):
        escaped = json.dumps(secret)[1:-1]
        yield from (secret, escaped, escaped.replace("/", r"\/"), quote(secret, safe=""))
