"""Whether the server is well."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from retinue.server.auth import host_of

router = APIRouter(tags=["Monitoring"])


class Health(BaseModel):
    status: Literal["ok"]


@router.get("/health")
async def health(request: Request) -> Health:
    """Whether the server can read its store. It needs no token."""
    await host_of(request).journal.read(lambda tx: tx.value("SELECT version FROM format"))
    return Health(status="ok")
