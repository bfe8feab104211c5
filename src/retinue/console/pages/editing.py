"""Listing and editing saved definitions of every kind."""

import os
from typing import Any

from fastapi import APIRouter, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response

from retinue.console.forms import Data, Form
from retinue.console.graph import graph
from retinue.console.rendering import SECTIONS, address, caller, go, page
from retinue.console.saved import readable_names, saved_definitions
from retinue.console.submission import Submission, submitted
from retinue.definitions.agents import Relation, Team
from retinue.definitions.bundle import noun
from retinue.errors import NotFound, RetinueError
from retinue.runtime.plan import Plan
from retinue.server.configuration import Configuration, scope_for
from retinue.server.problems import status_of
from retinue.server.verification import verify

router = APIRouter()

NEW = "+"
"""Stands for the name in the address of a definition that is not saved yet. No name has it."""
COLUMNS = {
    "teams": ("entry_agent",),
    "agents": ("engine", "model", "persona"),
    "orchestrations": ("strategy",),
    "models": ("model", "kind"),
    "mcp_servers": ("command", "url"),
    "http_tools": ("method", "url"),
    "personas": ("tools",),
    "environments": ("workspace", "network"),
    "vaults": ("hosts",),
}


def _kind(section: str) -> str:
    if (kind := section.replace("-", "_")) not in SECTIONS:
        raise HTTPException(404)
    return kind


@router.post("/persona-preview")
async def preview_persona(request: Request) -> Response:
    form = Form("personas", {}, (await submitted(request)).typed)
    return page(request, "persona_preview", persona=form.data({}))


@router.post("/models/{name}/verify")
async def verify_model(request: Request, name: str) -> Response:
    return await _editor(request, "models", name, verdict=await verify(*caller(request), name))


@router.post("/teams/{name}/members")
async def add_member(request: Request, name: str) -> Response:
    """Create an agent, and the relation that lets another delegate to it."""
    host, principal = caller(request)
    principal.require(scope_for("teams", "write"))
    configuration, sent = Configuration(host, principal), await submitted(request)
    await configuration.get("teams", name)
    form = Form("agents", await readable_names(host, principal), sent.typed)
    try:
        agent = await configuration.create("agents", form.data({}))
        try:
            relation = Relation.parse({"source": sent["parent"], "target": agent["name"]})
            await configuration.add_relation(name, relation)
        except RetinueError:
            await configuration.delete("agents", agent["name"])
            raise
    except RetinueError as error:
        form.refuse(error)
        return await _editor(request, "teams", name, status_of(error), member_form=form)
    return go(request, f"{address('teams', name)}?saved=1")


@router.post("/teams/{name}/members/{agent}")
async def switch_member(request: Request, name: str, agent: str) -> Response:
    enabled = bool((await submitted(request))["enabled"])
    await Configuration(*caller(request)).patch("agents", agent, {"enabled": enabled})
    return go(request, address("teams", name))


@router.get("/{section}")
async def list_definitions(request: Request, section: str, cursor: str = "") -> Response:
    kind = _kind(section)
    found = await Configuration(*caller(request)).page(kind, 200, cursor or None)
    values = {"kind": kind, "noun": noun(kind), "found": found, "columns": COLUMNS[kind]}
    return page(request, "definitions", **values)


@router.get("/{section}/{name}")
async def edit(request: Request, section: str, name: str) -> Response:
    return await _editor(request, _kind(section), name)


@router.post("/{section}/{name}")
async def save(request: Request, section: str, name: str) -> Response:
    host, principal = caller(request)
    kind, sent, configuration = (
        _kind(section),
        await submitted(request),
        Configuration(host, principal),
    )
    principal.require(scope_for(kind, "write"))
    form = Form(kind, await readable_names(host, principal), sent.typed)
    try:
        if name == NEW:
            saved = await configuration.create(kind, form.data({}))
        else:
            data = form.data(await configuration.get(kind, name)) | {"version": _version(sent)}
            saved = await configuration.replace(kind, name, data)
    except NotFound:
        form.errors[""] = [f'"{name}" was deleted while you edited it. Save to create it again.']
        return await _editor(request, kind, NEW, 409, form=form)
    except RetinueError as error:
        if error.code == "AGENT_VERSION_CONFLICT":
            return await _editor(request, kind, name, 409, form=form, conflict=True)
        form.refuse(error)
        return await _editor(
            request, kind, name, status_of(error), form=form, version=sent["version"]
        )
    if warnings := saved.get("warnings"):
        return await _editor(request, kind, saved["name"], warnings=warnings)
    return go(request, f"{address(kind, saved['name'])}?saved=1")


@router.post("/{section}/{name}/delete")
async def delete(request: Request, section: str, name: str) -> Response:
    kind, version = _kind(section), _version(await submitted(request))
    await Configuration(*caller(request)).delete(kind, name, version)
    return go(request, address(kind))


def _version(sent: Submission) -> int:
    """A form that lacks one is treated as out of date."""
    return int(sent["version"][:18]) if sent["version"].isdecimal() else 0


async def _editor(
    request: Request,
    kind: str,
    name: str,
    status: int = 200,
    form: Form | None = None,
    conflict: bool = False,
    **given: Any,
) -> Response:
    """Without a `form`, it shows what is saved."""
    host, principal = caller(request)
    principal.require(scope_for(kind, "write" if name == NEW else "read"))
    saved: Data = {} if name == NEW else await Configuration(host, principal).get(kind, name)
    names, definitions = (
        await readable_names(host, principal),
        await saved_definitions(host, principal),
    )
    if not form:
        form = Form(kind, names)
        form.fill(saved)
    values: dict[str, Any] = {
        "kind": kind,
        "noun": noun(kind),
        "saved": saved,
        "form": form,
        "action": address(kind, name),
        "version": saved.get("version", ""),
        "differences": list(form.differences(saved)) if conflict else None,
        "personas": [each.to_data() for each in definitions.personas if names["personas"]],
    }
    if kind == "personas":
        values["persona"] = form.data({})
    if kind == "teams" and (team := definitions.find(Team, name)):
        plan = Plan("", "", definitions, {}, os.environ, host.pools.of(principal.app))
        values["graph"] = graph(plan, team, detailed=principal.has("agents:read"))
        values["member_form"] = Form("agents", names, {"enabled": ["on"]})
    return page(request, "editor", status, **values | given)
