"""Sessions, their child runs, their events and their interactions."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import Field

from retinue.core.outcomes import OutcomeKind, Usage
from retinue.core.records import State
from retinue.core.views import Forgotten, MessageView, SessionStatus, SessionView, View
from retinue.errors import Conflict
from retinue.server.openapi import answers
from retinue.server.parameters import (
    STREAM,
    Accepted,
    Body,
    Cursor,
    Exact,
    Limit,
    Seq,
    SessionId,
    as_json,
    caller_of,
    listed,
)
from retinue.server.sse import EventStream, frame
from retinue.service import browsing, erasing, operations, people, steering, watching

router = APIRouter(tags=["Sessions"])


class Decision(Body):
    decision: Literal["approve", "reject"]
    comment: str = Field("", max_length=10_000)
    arguments: dict[str, Any] | None = Field(None, description="In place of the model's.")
    always: bool | list[str] = Field(False, description="Also allow its like, or these rules.")


class FormValue(Body):
    question_id: str
    value: str | list[str] | None


class Answers(Body):
    answers: list[FormValue]


class InteractionResponse(Body):
    interaction_id: str
    answer: Decision | Answers


class ChildRun(View):
    """A session, in the words of the child-runs routes."""

    child_run_id: str
    parent_child_run_id: str | None
    depth: int
    agent: str
    engine: str
    status: State
    outcome: OutcomeKind | None
    error: str | None
    outage: str | None
    description: str
    summary: str
    usage: Usage
    operations: tuple[Literal["stop"], ...]
    started_at: float
    ended_at: float | None

    @classmethod
    def of(cls, view: SessionView, top: SessionView) -> "ChildRun":
        return cls(
            child_run_id=view.id,
            parent_child_run_id=None if view.parent_id == top.id else view.parent_id,
            depth=view.depth - top.depth,
            agent=view.agent,
            engine=view.engine,
            status=view.state,
            outcome=view.outcome,
            error=view.error,
            outage=view.outage,
            description=view.title,
            summary=view.summary,
            usage=view.usage,
            operations=view.operations,
            started_at=view.started_at,
            ended_at=view.ended_at,
        )


class ChildRuns(View):
    session_id: str
    child_runs: list[ChildRun]


@router.get("/sessions", responses=answers(list[SessionView]))
async def list_sessions(
    request: Request,
    limit: Limit = 50,
    cursor: Cursor = None,
    state: State | None = None,
    target: str | None = None,
    user: str | None = None,
    exact: Exact = False,
) -> Response:
    """Root sessions, newest first. Without `exact`, a chat is listed as its newest fork."""
    given = operations.ListSessions(limit, cursor, state, target, user, one_per_chat=not exact)
    return listed(await browsing.list_sessions(caller_of(request), given), request)


@router.get("/sessions/{id}", responses=answers(SessionStatus))
async def read_session(request: Request, session: SessionId) -> Response:
    return as_json(await browsing.get_session(caller_of(request), operations.GetSession(session)))


@router.delete("/sessions/{id}", status_code=204)
async def close_session(
    request: Request, session: SessionId, erase: bool = False, exact: Exact = False
) -> None:
    """Stop the session and its child runs for good. Without `erase`, its history stays readable."""
    if erase:
        await erasing.delete(caller_of(request), operations.Delete(session, whole_chat=not exact))
    else:
        await steering.close(caller_of(request), operations.Close(session))


@router.delete("/users/{user:path}", responses=answers(Forgotten))
async def forget_user(request: Request, user: str) -> Response:
    """Erase all of one user's trees, memories and room posts."""
    return as_json(await erasing.forget(caller_of(request), operations.Forget(user)))


@router.get("/sessions/{id}/messages", responses=answers(list[MessageView]))
async def list_messages(
    request: Request, session: SessionId, limit: Limit = 1000, cursor: Seq = 0
) -> Response:
    given = operations.ListMessages(session, None, limit, cursor)
    return listed(await browsing.list_messages(caller_of(request), given), request)


@router.post("/sessions/{id}/interrupt", responses=answers(Accepted))
async def interrupt(request: Request, session: SessionId) -> Response:
    """Abandon the running and queued turns and all child runs. The session takes further input."""
    await steering.stop(caller_of(request), operations.Stop(session))
    return as_json(Accepted("accepted"))


@router.post("/sessions/{id}/interaction-respond", responses=answers(Accepted))
async def respond(request: Request, session: SessionId, body: InteractionResponse) -> Response:
    """Answer an interaction of this session or of any child run.

    `warning` says why the turn does not go on, if no process runs it.
    """
    given = operations.Respond(body.interaction_id, body.answer.model_dump(), session)
    responded = await people.respond(caller_of(request), given)
    return as_json(Accepted("accepted", responded.suspended))


@router.get("/sessions/{id}/child-runs", responses=answers(ChildRuns))
async def list_child_runs(request: Request, session: SessionId) -> Response:
    """Every session below this one, depth first."""
    top, *below = await browsing.get_tree(caller_of(request), operations.GetTree(session))
    return as_json(ChildRuns(top.id, [ChildRun.of(view, top) for view in below]))


@router.get("/sessions/{id}/child-runs/{child}/messages", responses=answers(list[MessageView]))
async def list_child_messages(
    request: Request, session: SessionId, child: str, limit: Limit = 1000, cursor: Seq = 0
) -> Response:
    given = operations.ListMessages(child, session, limit, cursor)
    return listed(await browsing.list_messages(caller_of(request), given), request)


@router.post("/sessions/{id}/child-runs/{child}/stop", responses=answers(Accepted))
async def stop_child_run(request: Request, session: SessionId, child: str) -> Response:
    """Its parent is told, and goes on."""
    done = await steering.stop(caller_of(request), operations.Stop(child, below=session))
    if not done.stopped:
        message = f"child run {done.session_id} has no work to stop."
        raise Conflict(message, code="CHILD_RUN_ALREADY_TERMINAL")
    return as_json(Accepted("accepted"))


@router.get("/sessions/{id}/events", response_class=Response, responses=STREAM)
async def stream_events(
    request: Request,
    session: SessionId,
    after: Seq = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**62)] = None,
    until: Annotated[
        watching.Until,
        Query(description="quiet: end once no work is live. now: end after what is stored."),
    ] = "finished",
    deltas: Annotated[bool, Query(description="Add token deltas, which have no id.")] = False,
) -> Response:
    """Every event of the session and its child runs. An event's id is its `seq`."""
    caller = caller_of(request)
    top = await caller.session(session)  # a refusal must come before the stream begins

    async def frames() -> AsyncGenerator[bytes, None]:
        start = after if last_event_id is None else last_event_id
        async with aclosing(watching.follow_events(caller, top.id, start, until)) as events:
            async for each in events:
                if each.seq or deltas:
                    yield frame(each.to_data(), str(each.seq or ""), each.event.type)

    return EventStream(frames())
