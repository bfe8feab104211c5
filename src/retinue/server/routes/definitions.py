"""Saved definitions of every kind, their relations and capabilities, and import and export."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import BaseModel

from retinue.definitions.agents import Relation
from retinue.definitions.bundle import KINDS, noun
from retinue.definitions.capabilities import Capability
from retinue.definitions.files import read_text
from retinue.errors import Refused
from retinue.server import transfer, verification
from retinue.server.auth import host_of, needs
from retinue.server.configuration import Configuration, Data
from retinue.server.openapi import json_of
from retinue.server.parameters import Cursor, Limit, listed
from retinue.server.principals import Principal
from retinue.server.schemas import agent_schema

router = APIRouter(tags=["Definitions"])

Object = Annotated[dict[str, Any], Body()]
_YAML = {"content": {"application/yaml": {"schema": {"type": ["object", "string"]}}}}


class SavedRelation(BaseModel):
    id: str
    team: str
    source: str
    target: str


class SavedCapability(BaseModel):
    id: str
    type: str
    enabled: bool
    config: dict[str, Any]


def _configuration(request: Request) -> Configuration:
    return Configuration(host_of(request), request.scope["principal"])


def _add_routes(kind: str) -> None:
    path, schema = f"/{kind.replace('_', '-')}", KINDS[kind].__name__

    def route(method: str, tail: str, verb: str, status: int = 200, body: str = "") -> Any:
        answer = json_of(f"Saved{schema}", many=verb == "List") if status != 204 else {}
        return router.api_route(
            path + tail,
            methods=[method],
            status_code=status,
            summary=f"{verb} {noun(kind)}{'s' * (verb == 'List')}",
            operation_id=f"{verb.lower()}_{kind}",
            response_model=None,
            responses={status: answer},
            openapi_extra={"requestBody": json_of(body + schema)} if body else None,
        )

    async def page(
        request: Request, response: Response, limit: Limit = 100, cursor: Cursor = None
    ) -> list[Data]:
        return listed(await _configuration(request).page(kind, limit, cursor), request, response)

    async def create(request: Request, body: Object) -> Data:
        return await _configuration(request).create(kind, body)

    async def get(request: Request, name: str) -> Data:
        return await _configuration(request).get(kind, name)

    async def replace(request: Request, name: str, body: Object) -> Data:
        return await _configuration(request).replace(kind, name, body)

    async def patch(request: Request, name: str, body: Object) -> Data:
        return await _configuration(request).patch(kind, name, body)

    async def delete(request: Request, name: str, version: int | None = None) -> None:
        await _configuration(request).delete(kind, name, version)

    route("GET", "", "List")(page)
    route("POST", "", "Create", 201, "Body")(create)
    route("GET", "/{name}", "Read")(get)
    route("PUT", "/{name}", "Replace", body="Body")(replace)
    route("PATCH", "/{name}", "Patch", body="Patch")(patch)
    route("DELETE", "/{name}", "Delete", 204)(delete)


for _kind in KINDS:
    if _kind != "workflows":  # they are code, and are saved from Python or a file
        _add_routes(_kind)


def _relation(team: str, source: str, target: str) -> SavedRelation:
    return SavedRelation(id=f"{source}.{target}", team=team, source=source, target=target)


@router.get("/teams/{name}/agent-relations")
async def list_relations(request: Request, name: str) -> list[SavedRelation]:
    team = await _configuration(request).get("teams", name)
    return [_relation(name, **edge) for edge in team["relations"]]


@router.post(
    "/teams/{name}/agent-relations",
    status_code=201,
    openapi_extra={"requestBody": json_of("Relation")},
)
async def add_relation(request: Request, name: str, body: Object) -> SavedRelation:
    """Let `source` delegate to `target`. Repeating a relation succeeds, and a cycle is refused."""
    relation = Relation.parse(body)
    await _configuration(request).add_relation(name, relation)
    return _relation(name, relation.source, relation.target)


@router.delete("/teams/{name}/agent-relations/{id}", status_code=204)
async def remove_relation(request: Request, name: str, id: str) -> None:
    """A relation's id is SOURCE.TARGET."""
    source, _, target = id.partition(".")
    await _configuration(request).remove_relation(name, source, target)


@router.get("/agents/{name}/capabilities")
async def list_capabilities(request: Request, name: str) -> list[SavedCapability]:
    agent = await _configuration(request).get("agents", name)
    return [SavedCapability(id=each["type"], **each) for each in agent["capabilities"]]


@router.post(
    "/agents/{name}/capabilities",
    status_code=201,
    openapi_extra={"requestBody": json_of("Capability")},
)
async def set_capability(request: Request, name: str, body: Object) -> SavedCapability:
    """Bind a capability, in place of any of the same type."""
    capability = Capability.parse(body)
    await _configuration(request).set_capability(name, capability)
    return SavedCapability(id=capability.type, **capability.model_dump())


@router.delete("/agents/{name}/capabilities/{type}", status_code=204)
async def remove_capability(request: Request, name: str, type: str) -> None:
    await _configuration(request).remove_capability(name, type)


@router.post("/models/{name}/verify")
async def verify_model(request: Request, name: str) -> verification.Verdict:
    """Send the model one small request."""
    return await verification.verify(host_of(request), request.scope["principal"], name)


@router.get("/agent-configuration/schema")
async def agent_configuration_schema() -> dict[str, Any]:
    """An agent's JSON Schema, with the options of each engine."""
    return agent_schema()


@router.post("/config/import", openapi_extra={"requestBody": _YAML})
async def import_definitions(
    request: Request,
    principal: Annotated[Principal, needs("config")],
    dry_run: Annotated[bool, Query(description="Show the difference and save nothing.")] = False,
) -> transfer.Report:
    """Create or replace all the definitions in a YAML file, or none."""
    for name in request.query_params.keys() - {"dry_run"}:  # a misspelt dry run must not save
        raise Refused(f'unknown parameter "{name}". Did you mean "dry_run"?')
    loaded = await asyncio.to_thread(read_text, await request.body())
    return await transfer.import_definitions(host_of(request), principal, loaded, dry_run=dry_run)


@router.get("/config/export", response_class=Response, responses={200: _YAML})
async def export_definitions(request: Request) -> Response:
    """The app's definitions, without secrets, as a file that can be imported."""
    data = await transfer.export_definitions(host_of(request), request.scope["principal"])
    return Response(await asyncio.to_thread(transfer.to_yaml, data), media_type="application/yaml")
