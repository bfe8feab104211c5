"""The operations of the thin commands, for a command line that has RETINUE_URL set."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from msgspec import json

from retinue.journal.records import SessionRow
from retinue.journal.transaction import Transaction
from retinue.operations.caller import Caller
from retinue.operations.table import perform
from retinue.runtime.host import Host
from retinue.server.auth import host_of, needs
from retinue.server.principals import Principal, reach

router = APIRouter()


class TokenCaller(Caller):
    local = False

    def __init__(self, host: Host, token: Principal) -> None:
        super().__init__(host, token.app, token.label)
        self.principal, self._token = token.id, token

    def require(self, *any_of: str) -> None:
        self._token.require(*any_of)

    def find(self, tx: Transaction, id: str, *, write: bool = False) -> SessionRow:
        return reach(tx, self._token, id, write=write)

    def key(self, id: str) -> str:
        """A token that reaches only its own sessions cannot meet another's at an id."""
        return id if self._token.has("sessions:write") else f"{self._token.id}\0{id}"


@router.post("/operations/{name}", include_in_schema=False)
async def operate(
    name: str,
    data: Annotated[dict[str, Any], Body()],
    request: Request,
    principal: Annotated[Principal, needs()],
) -> Response:
    """A wait ends when its client goes. No turn does."""
    work = asyncio.create_task(perform(TokenCaller(host_of(request), principal), name, data))
    gone = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, gone], return_when="FIRST_COMPLETED")
        answer = work.result() if work.done() else None
        return Response(json.encode(answer), media_type="application/json")
    finally:
        work.cancel()
        gone.cancel()
