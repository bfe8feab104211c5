"""Running orchestrations, and their history."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from retinue.journal.events import OutcomeKind
from retinue.server.auth import host_of
from retinue.server.parameters import Body, Cursor, Label, Limit, listed
from retinue.server.runs import Runs
from retinue.server.shapes import Usage

router = APIRouter(tags=["Orchestrations"])


class RunRequest(Body):
    input: str
    wait: bool = Field(True, description="Off: answer at once, with 202.")
    id: Label | None = Field(None, description="The same id again gives the same run.")
    user: Label | None = None


class RunSummary(BaseModel):
    run_id: str = Field(description="Also the id of the run's session.")
    orchestration: str
    status: Literal["running", "needs_input", "completed", "failed"]
    outcome: OutcomeKind | None
    strategy: str | None
    input: str
    output: str
    error: str | None
    started_at: float
    ended_at: float | None
    duration_ms: int
    usage: Usage


class Handoff(BaseModel):
    source: str | None = Field(alias="from", description="Null for the run's input.")
    to: str
    payload: str
    time: float


class Contribution(BaseModel):
    agent: str
    role: str
    session_id: str
    outcome: OutcomeKind
    output: str
    error: str | None
    time: float


class Run(RunSummary):
    handoffs: list[Handoff]
    contributions: list[Contribution]


def _runs(request: Request) -> Runs:
    return Runs(host_of(request), request.scope["principal"])


@router.post(
    "/orchestrations/{name}/run", response_model=RunSummary, responses={202: {"model": RunSummary}}
)
async def run_orchestration(
    request: Request, response: Response, name: str, body: RunRequest
) -> Any:
    """Answer when the run ends, or when only a person can move it. A disconnect stops nothing."""
    response.status_code = 200 if body.wait else 202
    return await _runs(request).start(name, body.input, wait=body.wait, key=body.id, user=body.user)


@router.get("/orchestration-runs", response_model=list[RunSummary])
async def list_runs(
    request: Request,
    response: Response,
    limit: Limit = 50,
    cursor: Cursor = None,
    orchestration: str | None = None,
) -> Any:
    return listed(await _runs(request).page(limit, cursor, orchestration), request, response)


@router.get("/orchestration-runs/{id}", response_model=Run)
async def read_run(request: Request, id: str) -> Any:
    return await _runs(request).get(id)
