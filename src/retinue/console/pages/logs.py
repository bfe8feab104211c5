"""The log of a whole app."""

from typing import Any

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from retinue.console.rendering import Seq, page
from retinue.core.events import Level
from retinue.core.logs import LEVELS
from retinue.errors import Forbidden, Refused
from retinue.server.parameters import caller_of
from retinue.service import operations, watching

router = APIRouter()


async def log_values(
    request: Request, session: str | None, level: Level, before: int
) -> dict[str, Any]:
    wanted = operations.ListLogs(session, level, cursor=before)
    found = await watching.list_logs(caller_of(request), wanted)
    return {"lines": found.items, "older": found.next_cursor, "level": level, "levels": LEVELS}


@router.get("/logs")
async def logs(
    request: Request, session: str = "", level: Level = "info", before: Seq = 0
) -> Response:
    try:
        values = await log_values(request, session.strip() or None, level, before)
    except Forbidden:
        raise
    except Refused as error:  # about the id that was typed
        return page(request, "logs", 404, level=level, levels=LEVELS, error=str(error))
    return page(request, "logs", error="", **values)
