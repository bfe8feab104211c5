"""Whether the server is well."""

from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from retinue.journal.transaction import Transaction
from retinue.server.parameters import caller_of

router = APIRouter(tags=["Monitoring"])


class Health(BaseModel):
    status: Literal["ok"]


@router.get("/health")
async def health(request: Request) -> Health:
    """Whether the server can read its store. It needs no token."""
    await request.app.state.host.journal.read(Transaction.format_version)
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> PlainTextResponse:
    """The app's metrics, in Prometheus's text format."""
    text = await request.app.state.metrics.text(caller_of(request))
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
