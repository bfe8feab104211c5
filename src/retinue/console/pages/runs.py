"""Orchestration runs. One is started like any other session."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.rendering import caller, page
from retinue.console.saved import readable_names
from retinue.journal.transaction import Transaction
from retinue.library.details import standstill
from retinue.runtime import interactions
from retinue.server.runs import Runs

router = APIRouter(prefix="/runs")


@router.get("")
async def list_runs(request: Request, orchestration: str = "", cursor: str = "") -> Response:
    host, principal = caller(request)
    found = await Runs(host, principal).page(50, cursor or None, orchestration or None)
    names = (await readable_names(host, principal))["orchestrations"]
    return page(request, "runs", runs=found, names=names, chosen=orchestration)


@router.get("/{id}")
async def show_run(request: Request, id: str) -> Response:
    host, principal = caller(request)
    run = await Runs(host, principal).get(id)

    def read(tx: Transaction) -> dict[str, object]:
        session = tx.session(id)
        reached = principal.reaches(session)
        pending = interactions.pending(tx, session.app, session) if reached else []
        values = {"session": session, "reached": reached, "pending": pending}
        return values | {"standstill": standstill(tx, session)}

    return page(request, "run", run=run, **await host.journal.read(read))
