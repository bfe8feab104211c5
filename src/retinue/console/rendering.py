"""Turning a request into a caller and a form, and a template into a response."""

from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Query
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from retinue.console import wording
from retinue.console.diffs import diff_lines
from retinue.console.markdown import markdown
from retinue.console.outline import rows_html
from retinue.core.logs import duration, log_text
from retinue.core.values import storable, to_json
from retinue.service.scopes import scope_of_kind

Seq = Annotated[int, Query(ge=0, lt=2**62)]

SECTIONS = {
    "teams": "Teams",
    "agents": "Agents",
    "personas": "Personas",
    "orchestrations": "Orchestrations",
    "models": "Models",
    "mcp_servers": "MCP servers",
    "http_tools": "HTTP tools",
    "environments": "Environments",
    "vaults": "Vaults",
    "budgets": "Budgets",
}
"""The kinds of definition that can be edited."""


def address(kind: str, name: str = "") -> str:
    return f"/console/{kind.replace('_', '-')}/{name}".rstrip("/")


def _changed(request: Request, **parameters: Any) -> str:
    """This page's address, with other values for some parameters."""
    query = {**request.query_params, "since": None, "asks": None, **parameters}
    return f"{request.url.path}?{urlencode({k: v for k, v in query.items() if v})}"


templates = Environment(
    loader=PackageLoader("retinue.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {"SECTIONS": SECTIONS, "STATES": wording.STATES, "badge": wording.badge}
templates.globals |= {"OUTCOMES": wording.OUTCOMES, "diff_lines": diff_lines}
templates.globals |= {"address": address, "changed": _changed, "scope_of_kind": scope_of_kind}
templates.filters |= {
    function.__name__: function
    for function in (
        *(markdown, wording.state, wording.outcome, duration, wording.elapsed),
        *(wording.moment, wording.money, wording.sentence, wording.literal),
        *(wording.dollars, log_text, to_json, rows_html),
    )
} | {"amount": wording.count}


def is_scripted(request: Request) -> bool:
    """Whether the console's script sent it, and so stays on its page."""
    return "x-console" in request.headers


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    context = {"request": request, "viewer": request.scope.get("caller"), **values}
    return HTMLResponse(
        storable(templates.get_template(f"{template}.html").render(context)), status
    )


def failure(request: Request, status: int, message: str) -> Response:
    if is_scripted(request):
        return PlainTextResponse(storable(wording.sentence(message)), status)
    return page(request, "failure", status, title=HTTPStatus(status).phrase, message=message)


def go(request: Request, location: str) -> Response:
    """The answer to a form that succeeded."""
    if is_scripted(request):
        return Response(status_code=204, headers={"location": location})
    return RedirectResponse(location, 303)
