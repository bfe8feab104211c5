"""The list of sessions, and starting one."""

from datetime import UTC, date, datetime, time
from typing import Literal
from zoneinfo import ZoneInfo

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from retinue.console.rendering import SECTIONS, address, go, page
from retinue.console.submission import submitted
from retinue.core.interactions import PendingInteraction
from retinue.core.outcomes import OutcomeKind
from retinue.core.records import State
from retinue.journal.transaction import Transaction
from retinue.server.parameters import caller_of
from retinue.service import browsing, dispatching, operations, people
from retinue.service.configuration import readable_names
from retinue.service.scopes import READ, WRITE, scope_of_kind
from retinue.tree import summaries
from retinue.tree.owners import is_suspended
from retinue.tree.repeats import RETRYABLE

router = APIRouter()

PAGE = 50


@router.get("/")
async def home(request: Request) -> Response:
    caller = caller_of(request)
    if not caller.has(*READ):
        places = ["/console/waiting"] if caller.has("approve") else []
        places += [address(kind) for kind in SECTIONS if caller.has(scope_of_kind(kind, "read"))]
        places += ["/console/import"] if caller.has("config") else []
        return go(request, [*places, "/console/sessions"][0])
    newest = await browsing.list_sessions(caller, operations.ListSessions(1))
    is_new = not newest.items and not (await readable_names(caller))["agents"]
    return go(request, "/console/setup" if is_new and caller.has("admin") else "/console/sessions")


@router.get("/sessions")
async def list_sessions(
    request: Request,
    q: str = "",
    state: State | Literal[""] = "",
    agent: str = "",
    outcome: OutcomeKind | Literal["", "wrong"] = "",
    user: str = "",
    first: date | Literal[""] = "",
    last: date | Literal[""] = "",
    zone: str = "",
    cursor: str = "",
) -> Response:
    """`first` and `last` are days in the reader's time `zone`."""
    caller = caller_of(request)
    wanted = operations.ListSessions(
        limit=PAGE,
        cursor=cursor or None,
        state=state or None,
        agent=agent.strip() or None,
        search=q.strip() or None,
        user=user.strip() or None,
        outcomes=RETRYABLE if outcome == "wrong" else (outcome,) if outcome else (),
        since=_moment(first, time.min, zone) if first else None,
        until=_moment(last, time.max, zone) if last else None,
    )
    filtered = wanted != operations.ListSessions(PAGE, wanted.cursor)
    found = await browsing.list_sessions(caller, wanted)
    views = {view.id: view for view in found.items}
    asks: dict[str, list[PendingInteraction]] = {}
    for each in await people.list_pending(caller, operations.ListPending()):
        if each.root_id in views or not (filtered or cursor):
            asks.setdefault(each.root_id, []).append(each)
    waiting = list(asks)[:PAGE]

    def read(tx: Transaction) -> dict[str, object]:
        return {
            "waiting": [
                (views.get(id) or summaries.summary(tx, tx.session(id)), asks[id]) for id in waiting
            ],
            "suspended": {id for id in views if is_suspended(tx, tx.session(id))},
        }

    return page(
        request,
        "sessions",
        names=await readable_names(caller),
        waiting_count=len(asks),
        others=[view for view in found.items if view.id not in waiting],
        next=found.next_cursor,
        filtered=filtered,
        **await caller.read(read),
    )


def _moment(day: date, at: time, zone: str) -> float:
    try:
        return datetime.combine(day, at, ZoneInfo(zone)).timestamp()
    except (KeyError, ValueError, OSError):
        return datetime.combine(day, at, UTC).timestamp()


@router.get("/sessions/new")
async def new_session(request: Request, target: str = "") -> Response:
    caller = caller_of(request)
    caller.require(*WRITE)
    return page(request, "new_session", names=await readable_names(caller), target=target)


@router.post("/sessions")
async def start_session(request: Request) -> Response:
    caller, form = caller_of(request), await submitted(request)
    given = operations.StartSession(
        target=form["target"].strip(),
        prompt=form["text"],
        files=form.files(),
        chat=True,
        id=form.once,
    )
    session = await caller.session((await dispatching.start_session(caller, given)).session_id)
    section = "runs" if session.kind == "orchestration" else "sessions"
    return go(request, f"/console/{section}/{session.id}")
