"""Repeating one request to a provider for as long as that may help."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from retinue.core.events import Event, Log
from retinue.models.endpoint import Endpoint
from retinue.models.protocol import ModelError
from retinue.models.providers import Connection

T = TypeVar("T")

LONGEST_WAIT = 300
"""A provider that asks for a longer pause than this has failed."""


async def with_retries(
    connection: Connection,
    endpoint: Endpoint,
    attempt: Callable[[], Awaitable[T]],
    admit: Callable[[], Awaitable[None]] | None = None,
    emit: Callable[[Event], None] | None = None,
) -> T:
    failures = 0
    while True:
        async with endpoint:
            if admit:
                await admit()
            try:
                return await attempt()
            except ModelError as error:
                failure = _named(connection, error)
            if failures >= connection.definition.retries or not failure.transient:
                raise failure
            pause = failure.wait or min(30, 0.5 * 2**failures) * random.uniform(0.5, 1)
            if pause > LONGEST_WAIT:
                raise ModelError(f"{failure} It asks to wait {pause:.0f} s.")
            if failure.wait is not None:
                endpoint.rest(pause)
        if emit:
            emit(Log("warning", f"{failure} Trying again in {pause:.1f} s."))
        await asyncio.sleep(pause)
        failures += 1


def _named(connection: Connection, error: ModelError) -> ModelError:
    """Providers quote the key in some errors, and those are stored."""
    text = str(error)
    for secret in connection.secrets:
        text = text.replace(secret, "[secret]")
    return type(error)(f"{connection.name}: {text}", transient=error.transient, wait=error.wait)
