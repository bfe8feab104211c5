"""What a route asks for: the host, and a caller with a scope."""

from typing import Any

from fastapi import Depends, Request

from retinue.runtime.host import Host
from retinue.server.principals import Principal


def host_of(request: Request) -> Host:
    host: Host = request.app.state.host
    return host


def needs(*any_of: str) -> Any:
    """Use it as `principal: Annotated[Principal, needs("chat")]`. With none, any token will do."""

    async def caller(request: Request) -> Principal:
        principal: Principal = request.scope["principal"]
        if any_of:
            principal.require(*any_of)
        return principal

    return Depends(caller)
