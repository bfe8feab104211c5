"""The log of a whole app."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.log import LEVELS, Level, read_log
from retinue.console.rendering import Seq, caller, page
from retinue.errors import Refused
from retinue.server.sessions import READ, Sessions

router = APIRouter()


@router.get("/logs")
async def logs(
    request: Request, session: str = "", level: Level = "info", before: Seq = 0
) -> Response:
    host, principal = caller(request)
    principal.require(*READ)
    values: dict[str, object] = {
        "level": level,
        "levels": LEVELS,
        "lines": [],
        "older": None,
        "error": "",
    }
    try:
        top = await Sessions(host, principal).row(session.strip()) if session.strip() else None
    except Refused as error:
        return page(request, "logs", 404, **values | {"error": str(error)})
    lines, older = await host.journal.read(lambda tx: read_log(tx, principal, top, level, before))
    return page(request, "logs", **values | {"lines": lines, "older": older})
