"""What many routes take, and how they answer with the service's values."""

from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends, Header, Query, Request, Response
from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field

from retinue.core.views import Page
from retinue.service import chats
from retinue.service.callers import TokenCaller

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(max_length=100, description="A page's Next-Cursor header.")]
Seq = Annotated[int, Query(ge=0, le=2**62)]
LastEventId = Annotated[str | None, Header(description="Go on after the event with this id.")]
Label = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]

_EVENT = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("id", "event", "data")},
}
STREAM: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"schema": _EVENT}}}
}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Accepted(Struct, omit_defaults=True):
    status: Literal["accepted"]
    warning: str | None = None


def caller_of(request: Request) -> TokenCaller:
    caller: TokenCaller = request.scope["caller"]
    return caller


Exact = Annotated[bool, Query(description="That very session, even if a fork carries its chat.")]


async def _session_id(request: Request, id: str, exact: Exact = False) -> str:
    return id if exact else await chats.newest(caller_of(request), id)


SessionId = Annotated[str, Depends(_session_id)]


def as_json(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def listed(page: Page[Any], request: Request) -> Response:
    """A page is an array, with the next one's cursor in headers."""
    response = as_json(page.items)
    if page.next_cursor:
        url = request.url.include_query_params(cursor=page.next_cursor)
        response.headers["Link"] = f'<{url.path}?{url.query}>; rel="next"'
        response.headers["Next-Cursor"] = page.next_cursor
    return response
