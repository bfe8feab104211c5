"""One session: its chat, its tree and its timeline, and steering it."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request
from starlette.responses import PlainTextResponse, Response

from retinue.console.live import news
from retinue.console.pages.logs import log_values
from retinue.console.rendering import Seq, go, page
from retinue.console.submission import submitted
from retinue.console.timeline import KINDS, timeline
from retinue.console.transcript import transcript
from retinue.core.attachments import IMAGE_TYPES
from retinue.core.events import Level, TurnEnded
from retinue.core.records import SessionRow
from retinue.errors import NotFound
from retinue.journal.transaction import Transaction
from retinue.server.parameters import caller_of
from retinue.server.sse import EventStream
from retinue.service import browsing, dispatching, erasing, operations, people, steering
from retinue.tree import summaries

router = APIRouter(prefix="/sessions/{id}")

Values = dict[str, Any]
Place = Annotated[int, Path(ge=0, lt=2**62)]

BARS = 200
"""The timeline of a larger tree starts with its most telling sessions."""
ASKS = 20


async def session_page(
    request: Request, id: str, tab: str, read: Callable[[Transaction, SessionRow], Values]
) -> Response:
    """A tab, under the heading and the interactions that every tab has."""

    def everything(tx: Transaction, session: SessionRow) -> Values:
        seq = tx.history.last_seq(session.root)  # first, so that no later change is taken as seen
        own = read(tx, session)
        status = browsing.status_of_session(tx, session, own.pop("view", None))
        return {
            "seq": seq,
            "session": session,
            "view": status,
            "ancestors": [tx.session(each) for each in session.lineage[:-1]],
            "pending": status.pending_interactions[:ASKS],
            "pending_count": len(status.pending_interactions),
            "base": f"/console/sessions/{session.id}",
            "watched": session.id,
        } | own

    values = await caller_of(request).read_session(id, everything)
    return page(request, f"session_{tab}", tab=tab, **values)


@router.get("")
async def chat(request: Request, id: str, before: Seq = 0, since: Seq = 0) -> Response:
    """A page that gives the `seq` that it shows as `since` is sent only what has changed."""

    def read(tx: Transaction, session: SessionRow) -> Values:
        return {"transcript": transcript(tx, session, before), "since": since}

    return await session_page(request, id, "chat", read)


@router.get("/agents")
async def agents(
    request: Request, id: str, child: str = "", before: Seq = 0, since: Seq = 0
) -> Response:
    def read(tx: Transaction, session: SessionRow) -> Values:
        top, *below = summaries.subtree(tx, session)
        values: Values = {"view": top, "below": below, "child": None, "since": since}
        values["fresh"] = _changed_since(tx, session, since) if since else None
        if child:
            if not (found := next((view for view in below if view.id == child), None)):
                raise NotFound(f'session {session.id} has no child "{child[:80]}".')
            row = tx.session(child)
            values |= {"child": found, "child_row": row, "watched": child}
            values["transcript"] = transcript(tx, row, before)
        return values

    return await session_page(request, id, "agents", read)


def _changed_since(tx: Transaction, session: SessionRow, since: int) -> set[str]:
    """An event also changes the totals, and perhaps the state, of each session above its own."""
    changed = tx.history.sessions_changed(session.root, since)
    return {id for each in changed for id in tx.session(each).lineage}


@router.get("/timeline")
async def timeline_tab(request: Request, id: str, all: bool = False) -> Response:
    def read(tx: Transaction, session: SessionRow) -> Values:
        found = timeline(tx, session)
        slowest = sorted(found.bars, key=lambda bar: -bar.critical_seconds)
        costliest = sorted(
            found.bars, key=lambda bar: (-(bar.view.usage.usd or 0), -bar.view.usage.tokens)
        )
        telling = {
            id
            for bar in (*slowest[: BARS // 2], *costliest[: BARS // 2])
            for id in tx.session(bar.view.id).lineage
        }
        whole = all or len(found.bars) <= BARS
        return {
            "view": found.bars[0].view,
            "timeline": found,
            "bars": [bar for bar in found.bars if whole or bar.view.id in telling],
            "slowest": slowest[0],
            "costliest": costliest[0],
            "kinds": KINDS,
        }

    return await session_page(request, id, "timeline", read)


@router.get("/logs")
async def logs(request: Request, id: str, level: Level = "info", before: Seq = 0) -> Response:
    values = await log_values(request, id, level, before)
    return await session_page(request, id, "logs", lambda tx, session: dict(values))


@router.get("/live")
async def live(request: Request, id: str) -> Response:
    caller = caller_of(request)
    return EventStream(news(caller.host.journal, await caller.session(id)))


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


@router.post("/send")
async def send(request: Request, id: str) -> Response:
    form = await submitted(request)
    message = operations.SendMessage(
        session=id, prompt=form["text"], files=form.files(), joins=True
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


@router.post("/interactions/{interaction}")
async def respond(request: Request, id: str, interaction: str) -> Response:
    form = await submitted(request)
    answer: Any = {"decision": form["decision"], "comment": form["comment"]}
    if form["decision"] == "approve" and form["arguments"]:
        answer["arguments"] = form["arguments"]
    elif form["decision"] == "decline":
        answer = False
    elif form["decision"] == "answer":
        answers = []
        for index, question in enumerate(form.typed.get("question", [])):
            value = form.typed.get(f"many.{index}") or form[f"one.{index}"]
            answers.append({"question_id": question, "value": value})
        answer = {"answers": answers}
    await people.respond(caller_of(request), operations.Respond(interaction, answer, id))
    return _back(request, id)


def _back(request: Request, id: str) -> Response:
    return go(request, f"/console/sessions/{id}")
