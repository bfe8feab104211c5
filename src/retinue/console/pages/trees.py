"""A session's tree and its timeline."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from retinue.console.outline import ONLY, Choice, Only, Order, outline
from retinue.console.pages.session import Values, session_page
from retinue.console.rendering import Seq
from retinue.console.timeline import KINDS, Window, timeline
from retinue.console.transcript import transcript
from retinue.core.records import SessionRow
from retinue.errors import NotFound
from retinue.journal.transaction import Transaction
from retinue.service.changes import has_worktree
from retinue.tree import summaries
from retinue.tree.working_time import seconds_by_session

router = APIRouter(prefix="/sessions/{id}")

Second = Annotated[float, Query(ge=0, lt=10**10)]

BARS = 200
"""The timeline of a larger tree starts with its most telling sessions."""


@router.get("/agents")
async def agents(
    request: Request,
    id: str,
    child: str = "",
    sort: Order = "",
    only: Only = "",
    q: str = "",
    folded: bool = False,
    toggled: str = "",
    before: Seq = 0,
    since: Seq = 0,
) -> Response:
    choice = Choice(sort, only, q, folded, frozenset(toggled.split(",")))

    def read(tx: Transaction, session: SessionRow) -> Values:
        views, root = summaries.subtree(tx, session), tx.session(session.root)
        seconds = seconds_by_session(tx, root)
        values: Values = {
            "view": views[0],
            "rows": outline(views, seconds, choice),
            "size": len(views) - 1,
            "is_deep": any(view.depth > session.depth + 1 for view in views),
            "child": None,
            "fresh": _changed_since(tx, session, since) if since else None,
        }
        if child:
            if not (found := next((view for view in views[1:] if view.id == child), None)):
                raise NotFound("this session has no such child.")
            row = tx.session(child)
            values |= {"child": found, "child_row": row, "watched": child}
            values["child_has_changes"] = has_worktree(tx, row)
            values["transcript"] = transcript(tx, row, before)
        return values

    return await session_page(request, id, "agents", read, choice=choice, states=ONLY, since=since)


def _changed_since(tx: Transaction, session: SessionRow, since: int) -> set[str]:
    """An event also changes the totals, and perhaps the state, of each session above its own."""
    changed = tx.history.sessions_changed(session.root, since)
    return {id for each in changed for id in tx.session(each).lineage}


@router.get("/timeline")
async def timeline_tab(
    request: Request, id: str, all: bool = False, start: Second = 0, end: Second = 0
) -> Response:
    def read(tx: Transaction, session: SessionRow) -> Values:
        found = timeline(tx, session)
        window = Window.within(found.seconds, start, end)
        is_zoomed = window.seconds < found.seconds
        inside = [bar for bar in found.bars if not is_zoomed or window.shows(bar)]
        slowest = sorted(found.bars, key=lambda bar: -bar.critical_seconds)
        costliest = sorted(
            found.bars, key=lambda bar: (-(bar.view.usage.usd or 0), -bar.view.usage.tokens)
        )
        bars = inside
        if not all and len(inside) > BARS:
            ids, telling = {bar.view.id for bar in inside}, set[str]()
            for ranked in (slowest, costliest):
                for bar in [bar for bar in ranked if bar.view.id in ids][: BARS // 2]:
                    telling.update(tx.session(bar.view.id).lineage)
            bars = [bar for bar in inside if bar.view.id in telling]
        return {
            "view": found.bars[0].view,
            "timeline": found,
            "window": window,
            "is_zoomed": is_zoomed,
            "bars": bars,
            "inside": len(inside),
            "slowest": slowest[0],
            "costliest": costliest[0],
        }

    return await session_page(request, id, "timeline", read, kinds=KINDS)
