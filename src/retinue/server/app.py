"""The ASGI application."""

from functools import partial
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules

from fastapi import FastAPI

from retinue.runtime.host import Host
from retinue.server import routes, tokens
from retinue.server.gate import PREFIX, Gate, Requests
from retinue.server.metrics import Metrics
from retinue.server.openapi import describe
from retinue.server.principals import Principal
from retinue.server.problems import report_problems


def create_app(host: Host) -> FastAPI:
    """`host` is open."""

    async def principal(token: str) -> Principal | None:
        return await host.journal.read(lambda tx: tokens.identify(tx, token))

    app = FastAPI(
        title="Retinue",
        version=version("retinue"),
        openapi_url=f"{PREFIX}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.host, app.state.identify, app.state.requests = host, principal, Requests()
    for module in iter_modules(routes.__path__):
        if router := getattr(import_module(f"{routes.__name__}.{module.name}"), "router", None):
            app.include_router(router, prefix=PREFIX)
    app.state.metrics = Metrics(host)
    app.openapi = partial(describe, app)  # type: ignore[method-assign]
    report_problems(app)
    app.add_middleware(Gate, identify=principal, requests=app.state.requests)
    return app
