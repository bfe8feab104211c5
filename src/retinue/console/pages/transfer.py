"""Importing YAML, after a look at the difference, and exporting it."""

import asyncio

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.rendering import caller, page
from retinue.console.submission import submitted
from retinue.definitions.files import read_text
from retinue.errors import RetinueError
from retinue.server.problems import status_of
from retinue.server.transfer import export_definitions, import_definitions, to_yaml

router = APIRouter()


@router.get("/import")
async def import_page(request: Request) -> Response:
    caller(request)[1].require("config")
    return page(request, "import", text="", report=None, error="")


@router.post("/import")
async def import_text(request: Request) -> Response:
    host, principal = caller(request)
    principal.require("config")
    form = await submitted(request)
    text = form["text"]
    try:
        loaded = await asyncio.to_thread(read_text, text, "YAML")
        report = await import_definitions(host, principal, loaded, dry_run=not form["apply"])
    except RetinueError as error:
        return page(request, "import", status_of(error), text=text, report=None, error=str(error))
    return page(request, "import", text=text if report.dry_run else "", report=report, error="")


@router.get("/export")
async def export(request: Request) -> Response:
    text = await asyncio.to_thread(to_yaml, await export_definitions(*caller(request)))
    headers = {"content-disposition": 'attachment; filename="retinue.yaml"'}
    return Response(text, headers=headers, media_type="application/yaml")
