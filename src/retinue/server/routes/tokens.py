"""Making, listing and revoking tokens."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response

from retinue.core.views import NewToken, Token
from retinue.server.openapi import answers, takes
from retinue.server.parameters import as_json, caller_of
from retinue.service import operations, tokens
from retinue.service.table import parse_request, perform

router = APIRouter(tags=["Tokens"])


@router.post(
    "/tokens",
    status_code=201,
    responses=answers(NewToken, 201),
    openapi_extra=takes(operations.CreateToken),
)
async def create_token(request: Request, body: Annotated[dict[str, Any], Body()]) -> Response:
    """Make a token that acts as `user`, with no more than the caller's own scopes."""
    given = parse_request("create-token", body)
    return as_json(await perform(caller_of(request), given), 201)


@router.get("/tokens", responses=answers(list[Token]))
async def list_tokens(request: Request) -> Response:
    """An admin sees all the app's, and others those that they made."""
    return as_json(await tokens.list_tokens(caller_of(request), operations.ListTokens()))


@router.delete("/tokens/{id}", status_code=204)
async def revoke_token(request: Request, id: str) -> None:
    await tokens.revoke_token(caller_of(request), operations.RevokeToken(id))
