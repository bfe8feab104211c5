"""The work in a session's worktree, and merging it."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.pages.session import session_page
from retinue.console.rendering import page
from retinue.console.submission import submitted
from retinue.core.changes import Changes
from retinue.core.values import to_json
from retinue.errors import Conflict
from retinue.server.parameters import caller_of
from retinue.service import operations
from retinue.service.table import perform
from retinue.tree.repeats import key_digest

router = APIRouter(prefix="/sessions/{id}")


@router.get("/changes")
async def show_changes(request: Request, id: str, path: str = "") -> Response:
    caller = caller_of(request)
    whole = shown = await perform(caller, operations.GetChanges(id))
    if path:
        shown = await perform(caller, operations.GetChanges(id, [path]))
    values = {"changes": whole, "shown": shown, "path": path, "seen": _digest(whole)}
    return await session_page(request, id, "changes", **values)


@router.post("/merge")
async def merge(request: Request, id: str) -> Response:
    caller, form = caller_of(request), await submitted(request)
    caller.require("sessions:write")
    if form["seen"] != _digest(await perform(caller, operations.GetChanges(id))):
        raise Conflict("nothing was merged, since the changes are not those you saw. Reload them.")
    wanted = operations.MergeChanges(
        [id],
        squash=bool(form["squash"]),
        verify=form["verify"].strip() or None,
        send_back=bool(form["send_back"]),
    )
    (report,) = await perform(caller, wanted)
    return page(request, "merge_report", report=report)


def _digest(changes: Changes) -> str:
    return key_digest(to_json([changes.into, changes.files, changes.patch]))
