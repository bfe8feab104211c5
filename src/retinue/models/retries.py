"""Repeating one request to a provider for as long as that may help."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from retinue.core.events import Delayed, Event
from retinue.models.connection import Connection
from retinue.models.endpoint import Endpoint
from retinue.models.protocol import Malformed, ModelError, Outage

T = TypeVar("T")

QUICK_RETRIES = 5
LONGEST_WAIT = 300
"""A longer pause that a provider asks for is no quick retry."""


async def with_retries(
    connection: Connection,
    endpoint: Endpoint,
    attempt: Callable[[], Awaitable[T]],
    admit: Callable[[], Awaitable[None]] | None = None,
    emit: Callable[[Event], None] | None = None,
    retries: int | None = None,
) -> T:
    """Unless the model's definition sets `retries`, a failure that lasts raises `Outage`."""
    failures = 0
    while True:
        async with endpoint:
            if admit:
                await admit()
            try:
                answer = await attempt()
            except ModelError as error:
                failure = _named(connection, error)
            else:
                endpoint.has_answered = True
                return answer
            if not failure.transient:
                raise failure
            pause = failure.wait or min(30, 0.5 * 2**failures) * random.uniform(0.5, 1)
            if pause > LONGEST_WAIT:
                failure.args = (f"{failure} It asks to wait {pause:.0f} s.",)
            chosen = connection.definition.retries
            allowed = next(count for count in (chosen, retries, QUICK_RETRIES) if count is not None)
            if failures >= allowed or pause > LONGEST_WAIT:
                is_final = chosen is not None or isinstance(failure, Malformed)
                raise failure if is_final else _outage(failure, endpoint)
            if failure.wait is not None:
                endpoint.rest(pause)
        if emit:
            emit(Delayed(f"{failure} Trying again in {pause:.1f} s.", time.time() + pause))
        await asyncio.sleep(pause)
        failures += 1


def _outage(failure: ModelError, endpoint: Endpoint) -> Outage:
    outage = Outage(str(failure), transient=True, wait=failure.wait)
    outage.has_answered = endpoint.has_answered
    return outage


def _named(connection: Connection, error: ModelError) -> ModelError:
    text = connection.redact(str(error))
    if text[-1:].isalnum():  # other sentences follow it
        text += "."
    return type(error)(f"{connection.name}: {text}", transient=error.transient, wait=error.wait)
