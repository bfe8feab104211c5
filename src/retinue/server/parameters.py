"""What many routes take, and how they answer with a page."""

from typing import Annotated, Any, TypeVar

from fastapi import Header, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from retinue.server.auth import host_of
from retinue.server.paging import Page
from retinue.server.sessions import Sessions

T = TypeVar("T")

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


def sessions_of(request: Request) -> Sessions:
    """It checks the caller's scopes itself."""
    return Sessions(host_of(request), request.scope["principal"])


def listed(page: Page[T], request: Request, response: Response) -> list[T]:
    if page.next_cursor:
        url = request.url.include_query_params(cursor=page.next_cursor)
        response.headers["Link"] = f'<{url.path}?{url.query}>; rel="next"'
        response.headers["Next-Cursor"] = page.next_cursor
    return page.items
