"""Listing and editing saved definitions of every kind."""

import os
from contextlib import suppress
from typing import Any, cast

import msgspec
from fastapi import APIRouter, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response

from retinue.console.forms import Data, Form
from retinue.console.graph import graph
from retinue.console.rendering import SECTIONS, address, go, page
from retinue.console.stages import stages
from retinue.console.submission import Submission, submitted
from retinue.core.views import Page
from retinue.definitions.agents import Team
from retinue.definitions.bundle import noun
from retinue.definitions.orchestrations import OrchestrationDefinition
from retinue.errors import Conflict, DefinitionError, NotFound, RetinueError
from retinue.host.plan import Plan
from retinue.server.parameters import caller_of
from retinue.server.problems import status_of
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.service.configuration import memberships, readable_names
from retinue.service.scopes import scope_of_kind
from retinue.service.table import perform

router = APIRouter()

NEW = "+"
"""Stands for the name in the address of a definition that is not saved yet. No name has it."""
UNNAMED = "not-saved-yet"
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
    "budgets": ("per", "period", "usd", "tokens"),
}


def _kind(section: str) -> operations.Kind:
    if (kind := section.replace("-", "_")) not in SECTIONS:
        raise HTTPException(404)
    return cast(operations.Kind, kind)


@router.post("/persona-preview")
async def preview_persona(request: Request) -> Response:
    form = Form("personas", {}, (await submitted(request)).typed)
    return page(request, "persona_preview", persona=form.data({}))


@router.post("/orchestration-preview")
async def preview_orchestration(request: Request) -> Response:
    form = Form("orchestrations", {}, (await submitted(request)).typed)
    return page(request, "orchestration_preview", **_diagram(form))


def _diagram(form: Form) -> Data:
    """Its stages or, once it has participants, what keeps the form from having any."""
    try:
        definition = OrchestrationDefinition.parse(form.data({}) | {"name": UNNAMED})
    except DefinitionError as error:
        has_begun = form.rows(form.controls["participants"])
        return {"stages": [], "obstacle": error.problems[0].message if has_begun else ""}
    return {"stages": stages(definition), "obstacle": ""}


@router.post("/{section}/{name}/verify")
async def verify(request: Request, section: str, name: str) -> Response:
    """Try what the form holds, without saving it. With no form, try what is saved."""
    caller, kind, sent = caller_of(request), _kind(section), await submitted(request)
    if kind not in ("models", "mcp_servers"):
        raise HTTPException(404)
    form, name = Form(kind, {}, sent.typed), UNNAMED if name == NEW else name
    try:
        fields = form.data(_base(sent) or {}) if sent.typed else None
        operation = operations.VerifyModel if kind == "models" else operations.VerifyMcpServer
        verdict: Any = await perform(caller, operation(name, fields))
    except DefinitionError as error:
        form.refuse(error)
        return page(request, "verdict", verdict=None, form=form)
    error_text = (verdict.error or "").replace(f' "{UNNAMED}"', "")
    return page(request, "verdict", verdict=verdict, error=error_text, kind=kind)


@router.post("/{section}/{name}/duplicate")
async def duplicate(request: Request, section: str, name: str) -> Response:
    kind, new_name = _kind(section), (await submitted(request))["new_name"].strip()
    await perform(caller_of(request), operations.DuplicateDefinition(kind, name, new_name))
    return go(request, f"{address(kind, new_name)}?saved=1")


@router.post("/teams/{name}/members")
async def add_member(request: Request, name: str) -> Response:
    """Create an agent, and the relation that lets another delegate to it."""
    caller, sent = caller_of(request), await submitted(request)
    caller.require(scope_of_kind("teams", "write"))  # before an agent is made that would be unmade
    await perform(caller, operations.GetDefinition("teams", name))
    form = Form("agents", await readable_names(caller), sent.typed)
    try:
        made = await perform(caller, operations.CreateDefinition("agents", form.data({})))
        agent = made.fields["name"]
        try:
            await perform(caller, operations.AddRelation(name, sent["parent"], agent))
        except RetinueError:
            await perform(caller, operations.DeleteDefinition("agents", agent))
            raise
    except RetinueError as error:
        form.refuse(error)
        return await _editor(request, "teams", name, status_of(error), member_form=form)
    return go(request, f"{address('teams', name)}?saved=1")


@router.post("/teams/{name}/members/{agent}")
async def switch_member(request: Request, name: str, agent: str) -> Response:
    enabled = bool((await submitted(request))["enabled"])
    await perform(
        caller_of(request), operations.PatchDefinition("agents", agent, {"enabled": enabled})
    )
    return go(request, address("teams", name))


@router.get("/{section}")
async def list_definitions(
    request: Request, section: str, cursor: str = "", q: str = ""
) -> Response:
    kind = _kind(section)
    wanted = operations.ListDefinitions(kind, 200, cursor or None, q)
    found = await perform(caller_of(request), wanted)
    shown = Page([each.to_data() for each in found.items], found.next_cursor)
    values = {"kind": kind, "noun": noun(kind), "found": shown, "columns": COLUMNS[kind]}
    return page(request, "definitions", **values)


@router.get("/{section}/{name}")
async def edit(request: Request, section: str, name: str) -> Response:
    return await _editor(request, _kind(section), name)


@router.post("/{section}/{name}")
async def save(request: Request, section: str, name: str) -> Response:
    caller, kind, sent = caller_of(request), _kind(section), await submitted(request)
    form = Form(kind, await readable_names(caller), sent.typed)
    base, version = _base(sent), _version(sent)
    try:
        if name == NEW:
            saved = await _create(caller, kind, form)
        else:
            now = await perform(caller, operations.GetDefinition(kind, name))
            if base is not None and now.version != version:
                form.data(base)  # a control that cannot be read is reported first
                if clashes := form.rebase(base, now.fields):
                    return await _editor(request, kind, name, 409, form=form, clashes=clashes)
                base, version = now.fields, now.version
            data = form.data(now.fields) | {"version": version}
            saved = await perform(caller, operations.ReplaceDefinition(kind, name, data))
    except NotFound:
        form.errors[""] = [f'"{name}" was deleted while you edited it. Save to create it again.']
        return await _editor(request, kind, NEW, 409, form=form)
    except RetinueError as error:
        form.refuse(error)
        status = status_of(error)
        return await _editor(request, kind, name, status, form=form, version=version, base=base)
    location = address(kind, saved.fields["name"])
    if saved.warnings:
        response = await _editor(request, kind, saved.fields["name"], warnings=saved.warnings)
        response.headers["content-location"] = location
        return response
    return go(request, f"{location}?saved=1")


async def _create(caller: Caller, kind: operations.Kind, form: Form) -> Any:
    """Finding just this saved is a success, as when the answer to an earlier try was lost."""
    data = form.data({})
    try:
        return await perform(caller, operations.CreateDefinition(kind, data))
    except Conflict:
        with suppress(NotFound):
            found = await perform(caller, operations.GetDefinition(kind, data["name"]))
            if form.shows(found.fields):
                return found
        raise


@router.post("/{section}/{name}/delete")
async def delete(request: Request, section: str, name: str) -> Response:
    kind, version = _kind(section), _version(await submitted(request))
    await perform(caller_of(request), operations.DeleteDefinition(kind, name, version))
    return go(request, address(kind))


def _base(sent: Submission) -> Data | None:
    """What the form was filled from, without secrets."""
    try:
        return msgspec.json.decode(sent["base"], type=Data)
    except msgspec.DecodeError:
        return None


def _version(sent: Submission) -> int:
    """A form that lacks one is treated as out of date."""
    return int(sent["version"][:18]) if sent["version"].isdecimal() else 0


async def _editor(
    request: Request,
    kind: operations.Kind,
    name: str,
    status: int = 200,
    form: Form | None = None,
    **given: Any,
) -> Response:
    """Without a `form`, it shows what is saved."""
    caller = caller_of(request)
    caller.require(scope_of_kind(kind, "write" if name == NEW else "read"))
    saved: Data = {}
    if name != NEW:
        saved = (await perform(caller, operations.GetDefinition(kind, name))).to_data()
    names, definitions = await readable_names(caller), await caller.saved_definitions()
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
        "base": saved or None,
        "clashes": [],
        "memberships": await memberships(caller),
        "personas": [each.to_data() for each in definitions.personas if names["personas"]],
    }
    if kind == "personas":
        values["persona"] = form.data({})
    if kind == "orchestrations":
        values |= _diagram(form)
    if kind == "teams" and (team := definitions.find(Team, name)):
        plan = Plan("", "", definitions, {}, os.environ, caller.host.shared.pools.of(caller.app))
        values["graph"] = graph(plan, team, detailed=caller.has("agents:read"))
        values["member_form"] = Form("agents", names, {"enabled": ["on"]})
    return page(request, "editor", status, **values | given)
