"""The work in a session's worktree, and merging it."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.pages.session import session_page
from retinue.console.rendering import page
from retinue.console.submission import submitted
from retinue.server.parameters import caller_of
from retinue.service import operations
from retinue.service.table import perform

router = APIRouter(prefix="/sessions/{id}")


@router.get("/changes")
async def show_changes(request: Request, id: str, path: str = "") -> Response:
    caller = caller_of(request)
    whole = shown = await perform(caller, operations.GetChanges(id))
    if path:
        shown = await perform(caller, operations.GetChanges(id, [path]))
    return await session_page(request, id, "changes", changes=whole, shown=shown, path=path)


@router.post("/merge")
async def merge(request: Request, id: str) -> Response:
    caller, form = caller_of(request), await submitted(request)
    wanted = operations.MergeChanges(
        [id],
        squash=bool(form["squash"]),
        verify=form["verify"].strip() or None,
        message=form["message"].strip() or None,
        send_back=bool(form["send_back"]),
        seen=[form["seen"]],
    )
    (report,) = await perform(caller, wanted)
    return page(request, "merge_report", report=report)
