"""Every operation by its own name. A command line that has RETINUE_URL set calls these."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response

from retinue.server.openapi import answers, takes
from retinue.server.parameters import as_json, caller_of
from retinue.service.operations import answer_type
from retinue.service.table import OPERATIONS, parse_request, perform

router = APIRouter(tags=["Operations"])


def _add_route(name: str) -> None:
    async def operate(request: Request, data: Annotated[dict[str, Any], Body()]) -> Response:
        """A wait ends when its client goes. No turn does."""
        work = asyncio.create_task(perform(caller_of(request), parse_request(name, data)))
        gone = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([work, gone], return_when="FIRST_COMPLETED")
            return as_json(work.result() if work.done() else None)
        finally:
            work.cancel()
            gone.cancel()

    operation = OPERATIONS[name]
    router.add_api_route(
        f"/operations/{name}",
        operate,
        methods=["POST"],
        summary=name,
        description=operation.__doc__ or name,
        operation_id=name,
        responses=answers(answer_type(operation)),
        openapi_extra=takes(operation),
    )


for _name in OPERATIONS:
    _add_route(_name)
