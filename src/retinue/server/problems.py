"""Errors as RFC 9457 problem documents."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from retinue.core.values import storable
from retinue.errors import (
    Conflict,
    DefinitionError,
    Forbidden,
    NotFound,
    Problem,
    RetinueError,
    StoreError,
    Unauthorized,
)

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    DefinitionError: 422,
    StoreError: 503,
}
_STATUSES_BY_CODE = {"SESSION_CLOSED": 409, "CAP_REACHED": 409, "MODEL_ERROR": 502}


class FieldError(BaseModel):
    path: list[str | int]
    message: str


class ProblemDocument(BaseModel):
    type: str
    title: str
    status: int
    code: str
    detail: str
    errors: list[FieldError] = []


def problem(
    status: int,
    code: str,
    detail: str,
    problems: Iterable[Problem] = (),
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    document = ProblemDocument(
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        code=code,
        detail=storable(detail[:4000]),
        errors=[
            FieldError(path=list(p.path), message=storable(p.message[:1000])) for p in problems
        ],
    )
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    body = document.model_dump(exclude_defaults=True)
    return JSONResponse(body, status, headers or challenge, MEDIA_TYPE)


def status_of(error: RetinueError) -> int:
    by_class = (status for cls, status in _STATUSES.items() if isinstance(error, cls))
    return _STATUSES_BY_CODE.get(error.code) or next(by_class, 422)


def problem_of(error: RetinueError) -> JSONResponse:
    problems = error.problems[:100] if isinstance(error, DefinitionError) else []
    return problem(status_of(error), error.code, str(error), problems)


def report_problems(app: FastAPI) -> None:
    @app.exception_handler(RetinueError)
    async def refused(_: Request, error: RetinueError) -> JSONResponse:
        return problem_of(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        problems = (Problem(tuple(each["loc"]), each["msg"]) for each in error.errors())
        return problem_of(DefinitionError(problems, code="INVALID_REQUEST"))

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> JSONResponse:
        code = HTTPStatus(error.status_code).name
        return problem(error.status_code, code, error.detail, headers=error.headers)

    @app.exception_handler(Exception)
    async def broken(_: Request, error: Exception) -> JSONResponse:
        return problem(500, "INTERNAL_ERROR", "the server failed. Its log has the cause.")
