"""Importing YAML, after a look at the difference, and exporting it."""

import asyncio

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from retinue.console.rendering import page
from retinue.console.submission import submitted
from retinue.core.values import storable
from retinue.definitions.yaml_text import decoded
from retinue.definitions.yaml_writing import to_yaml
from retinue.errors import RetinueError
from retinue.server.parameters import caller_of
from retinue.server.problems import status_of
from retinue.service import operations, transfer

router = APIRouter()


@router.get("/import")
async def import_page(request: Request) -> Response:
    caller_of(request).require("config")
    return page(request, "import", text="", report=None, error="")


@router.post("/import")
async def import_text(request: Request) -> Response:
    form = await submitted(request)
    text = form["text"]
    given = operations.ImportDefinitions(
        storable(text).encode(),
        "YAML",
        dry_run=not form["apply"],
        allow_removals=bool(form["removals"]),
    )
    try:
        report = await transfer.import_definitions(caller_of(request), given)
    except RetinueError as error:
        return page(request, "import", status_of(error), text=text, report=None, error=str(error))
    return page(request, "import", text=text if report.dry_run else "", report=report, error="")


@router.post("/import/read")
async def read_file(request: Request) -> Response:
    """A chosen file as text for the box, decoded as every other reader of definitions does."""
    caller_of(request).require("config")
    uploads = (await submitted(request)).uploads
    return PlainTextResponse("".join(decoded(each.content, each.name) for each in uploads[:1]))


@router.get("/export")
async def export(request: Request) -> Response:
    data = await transfer.export_definitions(caller_of(request), operations.ExportDefinitions())
    headers = {"content-disposition": 'attachment; filename="retinue.yaml"'}
    text = await asyncio.to_thread(to_yaml, data)
    return Response(text, headers=headers, media_type="application/yaml")
