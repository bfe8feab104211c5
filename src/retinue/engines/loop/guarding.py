"""A model request, as it passes through middleware."""

import copy
import dataclasses
from collections.abc import Awaitable
from typing import Any

from msgspec.structs import replace

from retinue.core.events import Delta, Reply
from retinue.core.values import storable
from retinue.engines.loop.answers import reworded
from retinue.engines.loop.request_log import RequestLog
from retinue.host.middleware import Chain, wrapped
from retinue.host.turn import Turn
from retinue.models.protocol import Request, new_reply_id


def guarded_reply(turn: Turn, request: Request, log: RequestLog) -> Awaitable[Reply]:
    chain = turn.middleware
    return _through(chain, turn, request, log) if chain and chain.models else log.reply(request)


async def _through(chain: Chain, turn: Turn, request: Request, log: RequestLog) -> Reply:
    """The log charges each reply once, whatever middleware does with it."""
    received: dict[str, Reply] = {}

    def discard() -> None:
        while received:
            turn.emit(Delta(received.popitem()[0], kind="reset"))

    async def proceed(given: Request) -> Reply:
        discard()
        log.put_aside()  # so that the budget is checked against earlier attempts
        reply = await log.reply(given)
        received[reply.id] = reply
        return copy.copy(reply)

    # Middleware may change these in place, and the history must not change with them.
    items, tools = [*map(copy.copy, request.items)], [*map(copy.copy, request.tools)]
    context = await turn.context()
    outermost = wrapped(chain.models, context, proceed, _as_reply)
    try:
        with turn.sponsor(context):
            reply: Reply = await outermost(dataclasses.replace(request, items=items, tools=tools))
        original = received.pop(reply.id, None)
    except Exception:
        log.put_aside()
        raise
    finally:
        discard()
    if not original:
        return _as_new(reply)
    if (reply.text, reply.calls) == (original.text, original.calls):
        return replace(reply, usage=original.usage)
    turn.emit(Delta(reply.id, kind="reset"))
    return reworded(replace(reply, usage=original.usage), reply.text)


def _as_reply(returned: Any) -> Reply:
    if isinstance(returned, str):
        return Reply("", returned)
    if not isinstance(returned, Reply):
        raise TypeError(f"around_model must return a reply or text, not {type(returned).__name__}.")
    return returned


def _as_new(reply: Reply) -> Reply:
    """One that middleware made or kept costs nothing, and may not repeat an earlier one's ids."""
    id = new_reply_id()
    calls = tuple(
        replace(call, id=f"call_{id}_{place}", provider_id=None)
        for place, call in enumerate(reply.calls)
    )
    return Reply(id, storable(reply.text), calls, truncated=reply.truncated)
