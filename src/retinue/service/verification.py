"""Trying a saved model with one small request."""

import asyncio
import os
import time

from retinue.core.events import Message
from retinue.core.views import Verdict
from retinue.definitions.models import ModelDefinition, ModelSettings
from retinue.errors import RetinueError
from retinue.models.embeddings import Embedder
from retinue.models.pool import ModelPool
from retinue.models.protocol import Request
from retinue.service import operations
from retinue.service.callers import Caller

SECONDS = 60


async def verify_model(caller: Caller, request: operations.VerifyModel) -> Verdict:
    caller.require("models:write")
    saved = await caller.saved_definitions()
    definition = saved.get(ModelDefinition, request.name).model_copy(update={"retries": 0})
    pool = caller.host.shared.pools.of(caller.app)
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
