"""One session: what its tabs share, its chat and its log, and steering it."""

from collections.abc import Callable
from functools import partial
from mimetypes import guess_extension
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Path, Request
from starlette.responses import PlainTextResponse, Response

from retinue.console.cards import cards
from retinue.console.live import news
from retinue.console.pages.logs import log_values
from retinue.console.rendering import Seq, go, page
from retinue.console.standing import setback
from retinue.console.submission import submitted
from retinue.console.transcript import transcript
from retinue.core.attachments import IMAGE_TYPES
from retinue.core.events import Level, TurnEnded
from retinue.core.records import SessionRow
from retinue.errors import NotFound
from retinue.journal.transaction import Transaction
from retinue.server.parameters import caller_of
from retinue.server.sse import EventStream
from retinue.service import browsing, changes, costs, dispatching, erasing, operations, steering

router = APIRouter(prefix="/sessions/{id}")

Values = dict[str, Any]
Place = Annotated[int, Path(ge=0, lt=2**62)]


async def session_values(
    request: Request, id: str, read: Callable[[Transaction, SessionRow], Values]
) -> Values:
    """What `read` gives, and all that a session's heading and its interactions need."""
    caller = caller_of(request)

    def everything(tx: Transaction, session: SessionRow) -> Values:
        seq = tx.history.last_seq(session.root)  # first, so that no later change is taken as seen
        own = read(tx, session)
        status = browsing.status_of_session(tx, session, own.pop("view", None))
        earlier = tx.find_session(status.reused_from) if status.reused_from else None
        return {
            "seq": seq,
            "session": session,
            "view": status,
            "ancestors": [tx.session(each) for each in session.lineage[:-1]],
            "setback": setback(tx, session),
            "is_elsewhere": status.suspended and dispatching.is_left_by_a_program(tx, session),
            "has_changes": changes.has_worktree(tx, session),
            "earlier": earlier if earlier and caller.reaches(earlier) else None,
            "base": f"/console/sessions/{session.id}",
            "watched": session.id,
        } | own

    values = await caller.read_session(id, everything)
    session, batches = values["session"], []
    if session.has_work:
        batches = await costs.list_batches(caller, operations.ListBatches(session.id, 10))
    return values | {
        "cards": await cards(request, values["view"].pending_interactions),
        "batches": [each for each in batches if each.state != "ended"],
    }


async def session_page(
    request: Request,
    id: str,
    tab: str,
    read: Callable[[Transaction, SessionRow], Values] = lambda tx, session: {},
    /,
    **more: Any,
) -> Response:
    values = await session_values(request, id, read)
    return page(request, f"session_{tab}", tab=tab, **values | more)


@router.get("")
async def chat(request: Request, id: str, before: Seq = 0, since: Seq = 0) -> Response:
    """A page that gives the `seq` that it shows as `since` is sent only what has changed."""

    def read(tx: Transaction, session: SessionRow) -> Values:
        return {"transcript": transcript(tx, session, before), "since": since}

    return await session_page(request, id, "chat", read)


@router.get("/logs")
async def logs(request: Request, id: str, level: Level = "info", before: Seq = 0) -> Response:
    values = await log_values(request, id, level, before)
    return await session_page(request, id, "logs", **values)


@router.get("/live")
async def live(request: Request, id: str) -> Response:
    caller = caller_of(request)
    return EventStream(
        news(caller.host.journal, request.app.state.drafts, await caller.session(id))
    )


@router.get("/events/{seq}")
async def whole_text(request: Request, id: str, seq: Place) -> Response:
    """For what is too long to show in a page."""
    event = await caller_of(request).read_session(id, partial(browsing.event_at, seq=seq))
    if isinstance(event, TurnEnded):
        return PlainTextResponse(event.outcome.output)
    calls = [f"{call.name} {call.arguments}" for call in getattr(event, "calls", ())]
    texts = [getattr(event, name, "") for name in ("reasoning", "text", "payload", "summary")]
    return PlainTextResponse("\n\n".join(filter(None, [*texts, *calls])))


@router.get("/events/{seq}/images/{index}")
async def image(request: Request, id: str, seq: Place, index: Place) -> Response:
    found = await browsing.get_attachment(
        caller_of(request), operations.GetAttachment(id, seq, index)
    )
    if found.media_type not in IMAGE_TYPES:  # another kind, such as SVG, could run a script
        raise NotFound("no such image.")
    return Response(found.content, media_type=found.media_type)


@router.get("/events/{seq}/files/{index}")
async def file(request: Request, id: str, seq: Place, index: Place, name: str = "") -> Response:
    """Always a download, since a page or an SVG would run as the console."""
    found = await browsing.get_attachment(
        caller_of(request), operations.GetAttachment(id, seq, index)
    )
    name = name or f"file{guess_extension(found.media_type) or ''}"
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return Response(found.content, headers=headers, media_type="application/octet-stream")


@router.post("/send")
async def send(request: Request, id: str) -> Response:
    form = await submitted(request)
    message = operations.SendMessage(
        session=id, prompt=form["text"], files=form.files(), joins=True, id=form.once
    )
    await dispatching.send_message(caller_of(request), message)
    return _back(request, id)


@router.post("/stop")
async def stop(request: Request, id: str) -> Response:
    await steering.stop(caller_of(request), operations.Stop(id))
    return _back(request, id)


@router.post("/close")
async def close(request: Request, id: str) -> Response:
    await steering.close(caller_of(request), operations.Close(id))
    return _back(request, id)


@router.post("/delete")
async def delete(request: Request, id: str) -> Response:
    await erasing.delete(caller_of(request), operations.Delete(id))
    return go(request, "/console/sessions")


def _back(request: Request, id: str) -> Response:
    return go(request, f"/console/sessions/{id}")
