"""Orchestration runs. One is started like any other session."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from retinue.console.pages.session import Values, session_values
from retinue.console.rendering import page
from retinue.server.parameters import caller_of
from retinue.service import operations, runs
from retinue.service.configuration import readable_names

router = APIRouter(prefix="/runs")


@router.get("")
async def list_runs(request: Request, orchestration: str = "", cursor: str = "") -> Response:
    caller = caller_of(request)
    wanted = operations.ListRuns(cursor=cursor or None, orchestration=orchestration or None)
    found = await runs.list_runs(caller, wanted)
    names = (await readable_names(caller))["orchestrations"]
    return page(request, "runs", runs=found, names=names, chosen=orchestration)


@router.get("/{id}")
async def show_run(request: Request, id: str) -> Response:
    caller = caller_of(request)
    run = await runs.get_run(caller, operations.GetRun(id))
    session = await caller.read(lambda tx: tx.session(run.run_id))
    values: Values = {"view": None}  # for one who may read the run, and not its sessions
    if caller.reaches(session):
        values = await session_values(request, session.id, lambda tx, session: {})
    return page(request, "run", run=run, **values)
