"""Adding the console to a server."""

from collections.abc import Iterable
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from retinue.console.guard import Guard, SignInLink
from retinue.console.pages import access, editing, logs, overview, runs, session, setup, transfer
from retinue.console.rendering import failure
from retinue.errors import RetinueError
from retinue.server.problems import status_of


def mount(server: FastAPI, link: SignInLink, hosts: Iterable[str] = ()) -> None:
    """`hosts` are the names, besides localhost and IP addresses, that browsers reach it by."""
    console = FastAPI(openapi_url=None, redirect_slashes=False)
    console.state.host, console.state.identify = server.state.host, server.state.identify
    console.state.link = link
    console.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for module in (access, overview, session, runs, logs, setup, transfer, editing):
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
        first = error.errors()[0]
        return failure(request, 422, f"{first['loc'][-1]}: {first['msg']}.")

    async def home(_: Request) -> Response:
        return RedirectResponse("/console/")

    for path in ("/", "/console"):
        server.add_route(path, home, include_in_schema=False)
    server.mount("/console", Guard(console, server.state.identify, hosts))
