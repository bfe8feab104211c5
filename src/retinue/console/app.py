"""Adding the console to a server."""

from collections.abc import Iterable
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from retinue.console.guard import Guard, SignInLink
from retinue.console.live import Drafts
from retinue.console.pages import (
    access,
    changes,
    debugging,
    editing,
    logs,
    overview,
    runs,
    session,
    setup,
    transfer,
    trees,
    usage,
    waiting,
)
from retinue.console.rendering import failure
from retinue.errors import RetinueError
from retinue.server.problems import status_of


def mount(server: FastAPI, link: SignInLink, hosts: Iterable[str] = ()) -> None:
    """`hosts` are the names, besides localhost and IP addresses, that browsers reach it by."""
    console = FastAPI(openapi_url=None, redirect_slashes=False)
    console.state.host, console.state.identify = server.state.host, server.state.identify
    console.state.link, console.state.drafts = link, Drafts(server.state.host.journal)
    console.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    of_a_session = (session, trees, debugging, changes)
    others = (waiting, runs, logs, usage, setup, transfer)
    for module in (access, overview, *of_a_session, *others, editing):  # the last takes any path
        console.include_router(module.router)

    @console.exception_handler(RetinueError)
    async def refused(request: Request, error: RetinueError) -> Response:
        return failure(request, status_of(error), str(error))

    @console.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        detail = "there is no such page." if error.status_code == 404 else error.detail
        return failure(request, error.status_code, detail)

    @console.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        name = error.errors()[0]["loc"][-1]
        return failure(request, 422, f'this page cannot use the "{name}" in its address.')

    async def home(_: Request) -> Response:
        return RedirectResponse("/console/")

    for path in ("/", "/console"):
        server.add_route(path, home, include_in_schema=False)
    server.mount("/console", Guard(console, server.state.identify, hosts))
