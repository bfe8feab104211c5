"""Whether the server is well."""

from typing import Annotated, Literal

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from retinue.server.auth import host_of, needs
from retinue.server.principals import Principal

router = APIRouter(tags=["Monitoring"])


class Health(BaseModel):
    status: Literal["ok"]


@router.get("/health")
async def health(request: Request) -> Health:
    """Whether the server can read its store. It needs no token."""
    await host_of(request).journal.read(lambda tx: tx.value("SELECT version FROM format"))
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(
    request: Request, principal: Annotated[Principal, needs("sessions:read")]
) -> PlainTextResponse:
    """The app's metrics, in Prometheus's text format."""
    text = await request.app.state.metrics.text(principal.app)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
