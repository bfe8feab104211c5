"""The ASGI application."""

from functools import partial
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules

from fastapi import FastAPI

from retinue.host.host import Host
from retinue.server import routes
from retinue.server.gate import PREFIX, Gate, Requests
from retinue.server.metrics import Metrics
from retinue.server.openapi import describe
from retinue.server.problems import report_problems
from retinue.service import tokens


def create_app(host: Host) -> FastAPI:
    """`host` is open."""

    app = FastAPI(
        title="Retinue",
        version=version("retinue"),
        openapi_url=f"{PREFIX}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    identify = partial(tokens.identify, host)
    app.state.host, app.state.identify, app.state.requests = host, identify, Requests()
    for module in iter_modules(routes.__path__):
        if router := getattr(import_module(f"{routes.__name__}.{module.name}"), "router", None):
            app.include_router(router, prefix=PREFIX)
    app.state.metrics = Metrics()
    app.openapi = partial(describe, app)  # type: ignore[method-assign]
    report_problems(app)
    app.add_middleware(Gate, identify=identify, requests=app.state.requests)
    return app
