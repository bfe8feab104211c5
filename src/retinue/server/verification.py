"""Trying a saved model with one small request."""

import asyncio
import os
import time
from dataclasses import dataclass

from retinue.definitions.models import ModelDefinition, ModelSettings
from retinue.errors import RetinueError
from retinue.journal import catalog
from retinue.journal.events import Message
from retinue.models.embeddings import Embedder
from retinue.models.pool import ModelPool
from retinue.models.protocol import Request
from retinue.runtime.host import Host
from retinue.server.principals import Principal

SECONDS = 60


@dataclass(frozen=True)
class Verdict:
    ok: bool
    model: str
    duration_ms: int
    error: str | None = None
    embedding_dim: int | None = None


async def verify(host: Host, principal: Principal, name: str) -> Verdict:
    principal.require("models:write")
    saved = await host.journal.read(lambda tx: catalog.current(tx, principal.app))
    definition = saved.get(ModelDefinition, name).model_copy(update={"retries": 0})
    pool = host.pools.of(principal.app)
    started, error, dimensions = time.monotonic(), None, None
    try:
        async with asyncio.timeout(SECONDS):
            dimensions = await _try(pool, definition)
    except TimeoutError:
        error = f"no answer within {SECONDS} s."
    except (RetinueError, ValueError) as failure:  # the HTTP client may refuse a header
        error = pool.redact(str(failure))
    milliseconds = round((time.monotonic() - started) * 1000)
    return Verdict(error is None, definition.model, milliseconds, error, dimensions)


async def _try(pool: ModelPool, definition: ModelDefinition) -> int | None:
    if definition.kind == "embedding":
        vectors, _ = await Embedder(pool, definition, os.environ).embed(["OK"])
        return len(vectors[0])
    short = ModelSettings() if definition.settings.thinking_tokens else ModelSettings(max_tokens=16)
    request = Request("", [Message("Reply with OK.")], settings=short)
    await pool.model(definition, os.environ).reply(request)
    return None
