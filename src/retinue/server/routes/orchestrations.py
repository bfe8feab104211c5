"""Running orchestrations, and their history."""

from fastapi import APIRouter, Request, Response
from pydantic import Field

from retinue.core.views import RunDetails, RunSummary
from retinue.server.openapi import answers
from retinue.server.parameters import Body, Cursor, Label, Limit, as_json, caller_of, listed
from retinue.service import operations, runs

router = APIRouter(tags=["Orchestrations"])


class RunRequest(Body):
    input: str
    wait: bool = Field(True, description="Off: answer at once, with 202.")
    id: Label | None = Field(None, description="The same id again gives the same run.")
    user: Label | None = None
    batch: bool | None = None
    keys: dict[str, str] | None = None


@router.post("/orchestrations/{name}/run", responses=answers(RunSummary) | answers(RunSummary, 202))
async def run_orchestration(request: Request, name: str, body: RunRequest) -> Response:
    """Answer when the run ends, or when only a person can move it. A disconnect stops nothing."""
    given = operations.StartRun(name, body.input, body.wait, body.id, body.user)
    given.batch, given.keys = body.batch, body.keys
    return as_json(await runs.start_run(caller_of(request), given), 200 if body.wait else 202)


@router.get("/orchestration-runs", responses=answers(list[RunSummary]))
async def list_runs(
    request: Request, limit: Limit = 50, cursor: Cursor = None, orchestration: str | None = None
) -> Response:
    given = operations.ListRuns(limit, cursor, orchestration)
    return listed(await runs.list_runs(caller_of(request), given), request)


@router.get("/orchestration-runs/{id}", responses=answers(RunDetails))
async def read_run(request: Request, id: str) -> Response:
    return as_json(await runs.get_run(caller_of(request), operations.GetRun(id)))
