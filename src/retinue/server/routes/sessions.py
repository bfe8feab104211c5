"""Sessions, their child runs, their events and their interactions."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import Field

from retinue.journal.events import Entry
from retinue.journal.records import State
from retinue.journal.transaction import Transaction
from retinue.runtime.stream import follow
from retinue.server import shapes
from retinue.server.auth import host_of
from retinue.server.parameters import STREAM, Body, Cursor, Limit, Seq, listed, sessions_of
from retinue.server.sse import EventStream, frame

router = APIRouter(tags=["Sessions"])


class Decision(Body):
    decision: Literal["approve", "reject"]
    comment: str = Field("", max_length=10_000)


class Value(Body):
    question_id: str
    value: str | list[str] | None


class Answers(Body):
    answers: list[Value]


class InteractionResponse(Body):
    interaction_id: str
    answer: Decision | Answers


@router.get("/sessions", response_model=list[shapes.SessionSummary])
async def list_sessions(
    request: Request,
    response: Response,
    limit: Limit = 50,
    cursor: Cursor = None,
    state: State | None = None,
    target: str | None = None,
    user: str | None = None,
) -> Any:
    """Root sessions, newest first."""
    page = await sessions_of(request).page(limit, cursor, state=state, target=target, user_id=user)
    return listed(page, request, response)


@router.get("/sessions/{id}", response_model=shapes.Session)
async def read_session(request: Request, id: str) -> Any:
    return await sessions_of(request).get(id)


@router.delete("/sessions/{id}", status_code=204)
async def close_session(request: Request, id: str) -> None:
    """Stop the session and its child runs for good. Its history stays readable."""
    await sessions_of(request).close(id)


@router.get(
    "/sessions/{id}/messages",
    response_model=list[shapes.Message],
    response_model_exclude_unset=True,
)
async def list_messages(
    request: Request, response: Response, id: str, limit: Limit = 1000, cursor: Seq = 0
) -> Any:
    return listed(await sessions_of(request).messages(id, None, limit, cursor), request, response)


@router.post("/sessions/{id}/interrupt")
async def interrupt(request: Request, id: str) -> shapes.Accepted:
    """Abandon the running and queued turns and all child runs. The session takes further input."""
    await sessions_of(request).interrupt(id)
    return shapes.ACCEPTED


@router.post("/sessions/{id}/interaction-respond")
async def respond(request: Request, id: str, body: InteractionResponse) -> shapes.Accepted:
    """Answer an interaction of this session or of any child run."""
    await sessions_of(request).respond(id, body.interaction_id, body.answer.model_dump())
    return shapes.ACCEPTED


@router.get("/sessions/{id}/child-runs", response_model=shapes.ChildRuns)
async def list_child_runs(request: Request, id: str) -> Any:
    """Every session below this one, depth first."""
    return await sessions_of(request).child_runs(id)


@router.get(
    "/sessions/{id}/child-runs/{child}/messages",
    response_model=list[shapes.Message],
    response_model_exclude_unset=True,
)
async def list_child_messages(
    request: Request, response: Response, id: str, child: str, limit: Limit = 1000, cursor: Seq = 0
) -> Any:
    return listed(await sessions_of(request).messages(id, child, limit, cursor), request, response)


@router.post("/sessions/{id}/child-runs/{child}/stop")
async def stop_child_run(request: Request, id: str, child: str) -> shapes.Accepted:
    """Its parent is told, and goes on."""
    await sessions_of(request).stop_child(id, child)
    return shapes.ACCEPTED


@router.get("/sessions/{id}/events", response_class=Response, responses=STREAM)
async def stream_events(
    request: Request,
    id: str,
    after: Seq = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**62)] = None,
    until: Annotated[
        Literal["finished", "quiet", "now"],
        Query(description="quiet: end once no work is live. now: end after what is stored."),
    ] = "finished",
    deltas: Annotated[bool, Query(description="Add token deltas, which have no id.")] = False,
) -> Response:
    """Every event of the session and its child runs. An event's id is its `seq`."""
    top = await sessions_of(request).row(id)

    def over(tx: Transaction) -> bool:
        session = tx.session(top.id)
        quiet = not session.busy and session.state != "WAITING"
        return until == "now" or (quiet and (until == "quiet" or session.state != "AWAITING"))

    async def frames() -> AsyncGenerator[bytes, None]:
        start = after if last_event_id is None else last_event_id
        entries = follow(host_of(request).journal, top, after=start, until=over)
        async with aclosing(entries):
            async for entry in entries:
                if entry.seq or deltas:
                    yield frame(_data(entry), str(entry.seq or ""), entry.event.type)

    return EventStream(frames())


def _data(entry: Entry) -> dict[str, Any]:
    data = entry.event.to_data()
    data.pop("opaque", None)
    return {
        "seq": entry.seq,
        "session_id": entry.session_id,
        "turn": entry.turn,
        "time": entry.time,
    } | data
