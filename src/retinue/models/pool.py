"""The models of one process, and the connections and endpoint limits that they share."""

import ssl
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from importlib.util import find_spec

import aiohttp

from retinue.definitions.bundle import Definitions
from retinue.definitions.models import ModelDefinition
from retinue.errors import DefinitionError, NotFound, install_command, suggestion
from retinue.models.connection import Connection, Vaulted, connect
from retinue.models.endpoint import Endpoint
from retinue.models.local import DEFAULT_LOCAL_MODEL, LocalModel
from retinue.models.protocol import Model
from retinue.models.remote import RemoteModel


@lru_cache(256)
def unnamed_model(id: str) -> ModelDefinition:
    """What `provider:model` stands for."""
    return ModelDefinition.parse({"name": "model", "model": id})


def model_definition(
    name: str | None, definitions: Definitions, environ: Mapping[str, str]
) -> ModelDefinition:
    """What `name` stands for, or, with none, the default. A key alone never selects a model."""
    if name := name or environ.get("RETINUE_MODEL"):
        if ":" in name:
            return unnamed_model(name)
        if not (saved := definitions.find(ModelDefinition, name)):
            hint = suggestion(name, definitions.names("models"))
            raise NotFound(f'no model named "{name}".{hint} Define it, or write provider:model.')
        return saved
    if default := next((m for m in definitions.models if m.default and m.kind == "chat"), None):
        return default
    if find_spec("mistralrs"):
        return unnamed_model(DEFAULT_LOCAL_MODEL)
    raise DefinitionError(
        'no model is chosen. Give the agent a "model", set RETINUE_MODEL to provider:model, or '
        f"install the embedded model with: {install_command('local')}"
    )


def certificates() -> ssl.SSLContext | bool:
    """On macOS they are in the keychain, where OpenSSL does not look."""
    if sys.platform == "darwin":
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return True


class ModelPools:
    """A pool for each app, so that one app's limits and secrets never act on another's work."""

    def __init__(self) -> None:
        self._http: aiohttp.ClientSession | None = None
        self._pools: dict[str, ModelPool] = {}

    def of(self, app: str) -> "ModelPool":
        return self._pools.get(app) or self._pools.setdefault(app, ModelPool(self.http))

    def http(self) -> aiohttp.ClientSession:
        """Keeps no cookies and sets no timeouts: each request brings its own."""
        if not self._http:
            self._http = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=certificates()),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._http

    async def close(self) -> None:
        if self._http:
            await self._http.close()


class ModelPool:
    def __init__(self, http: Callable[[], aiohttp.ClientSession]) -> None:
        self.http = http
        self._endpoints: dict[tuple[str, int, tuple[str, ...], object], Endpoint] = {}
        self._refused: dict[tuple[Endpoint, str], set[str]] = {}
        self._secrets: list[str] = []
        """The longest first, since one may hold another."""

    def model(
        self,
        definition: ModelDefinition,
        environ: Mapping[str, str],
        vaulted: Vaulted | None = None,
    ) -> Model:
        """Raises `DefinitionError` if its key or address is missing. Sends nothing."""
        if definition.model.startswith("local:"):
            return LocalModel(definition)
        connection, endpoint = self.connect(definition, environ, vaulted)
        refused = self._refused.setdefault((endpoint, connection.model), set())
        return RemoteModel(connection, endpoint, self.http, refused)

    def connect(
        self,
        definition: ModelDefinition,
        environ: Mapping[str, str],
        vaulted: Vaulted | None = None,
    ) -> tuple[Connection, Endpoint]:
        connection = connect(definition, environ, vaulted)
        self.guard(*connection.secrets)
        limit = definition.max_concurrency
        # A provider limits each key by itself, so one key's rest must not hold up another's.
        key = (connection.base_url, limit, tuple(connection.headers.values()), connection.account)
        if key not in self._endpoints:
            self._endpoints[key] = Endpoint(limit)
        return connection, self._endpoints[key]

    def guard(self, *secrets: str, shortest: int = 12) -> None:
        """Have `redact` remove these. Short ones are placeholders, and occur in ordinary text."""
        if new := {s for s in secrets if len(s) >= shortest and s not in self._secrets}:
            self._secrets = sorted([*self._secrets, *new], key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
