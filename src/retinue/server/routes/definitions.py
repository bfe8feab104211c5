"""Saved definitions of every kind, their relations and capabilities, and import and export."""

import asyncio
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import BaseModel

from retinue.core.views import ImportReport, Page, SavedDefinition, Verdict
from retinue.definitions.agents import Relation
from retinue.definitions.bundle import KINDS, noun
from retinue.definitions.capabilities import Capability
from retinue.definitions.yaml_writing import to_yaml
from retinue.errors import Refused, suggestion
from retinue.server.openapi import answers, json_of
from retinue.server.parameters import Cursor, Limit, as_json, caller_of, listed
from retinue.server.schemas import agent_schema
from retinue.service import configuration, operations
from retinue.service.table import perform

router = APIRouter(tags=["Definitions"])

Object = Annotated[dict[str, Any], Body()]
_YAML = {"content": {"application/yaml": {"schema": {"type": ["object", "string"]}}}}


class SavedRelation(BaseModel):
    id: str
    team: str
    source: str
    target: str
    handoff: bool


class SavedCapability(BaseModel):
    id: str
    type: str
    enabled: bool
    config: dict[str, Any]


async def _saved(
    request: Request, given: operations.Operation[SavedDefinition], status: int = 200
) -> Response:
    return as_json((await perform(caller_of(request), given)).to_data(), status)


def _add_routes(kind: operations.Kind) -> None:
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

    async def page(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Response:
        given = operations.ListDefinitions(kind, limit, cursor)
        found = await configuration.list_definitions(caller_of(request), given)
        return listed(Page([each.to_data() for each in found.items], found.next_cursor), request)

    async def create(request: Request, body: Object) -> Response:
        return await _saved(request, operations.CreateDefinition(kind, body), 201)

    async def get(request: Request, name: str) -> Response:
        return await _saved(request, operations.GetDefinition(kind, name))

    async def replace(request: Request, name: str, body: Object) -> Response:
        return await _saved(request, operations.ReplaceDefinition(kind, name, body))

    async def patch(request: Request, name: str, body: Object) -> Response:
        return await _saved(request, operations.PatchDefinition(kind, name, body))

    async def delete(request: Request, name: str, version: int | None = None) -> None:
        await perform(caller_of(request), operations.DeleteDefinition(kind, name, version))

    route("GET", "", "List")(page)
    route("POST", "", "Create", 201, "Body")(create)
    route("GET", "/{name}", "Read")(get)
    route("PUT", "/{name}", "Replace", body="Body")(replace)
    route("PATCH", "/{name}", "Patch", body="Patch")(patch)
    route("DELETE", "/{name}", "Delete", 204)(delete)


for _kind in get_args(operations.Kind):
    _add_routes(_kind)


def _relation(team: str, source: str, target: str, handoff: bool) -> SavedRelation:
    id = f"{source}.{target}"
    return SavedRelation(id=id, team=team, source=source, target=target, handoff=handoff)


@router.get("/teams/{name}/agent-relations")
async def list_relations(request: Request, name: str) -> list[SavedRelation]:
    team = await perform(caller_of(request), operations.GetDefinition("teams", name))
    return [_relation(name, **edge) for edge in team.fields["relations"]]


@router.post(
    "/teams/{name}/agent-relations",
    status_code=201,
    openapi_extra={"requestBody": json_of("Relation")},
)
async def add_relation(request: Request, name: str, body: Object) -> SavedRelation:
    """Let `source` delegate or hand off to `target`. Repeating a relation succeeds."""
    relation = Relation.parse(body)
    await perform(caller_of(request), operations.AddRelation(name, **dict(relation)))
    return _relation(name, **dict(relation))


@router.delete("/teams/{name}/agent-relations/{id}", status_code=204)
async def remove_relation(request: Request, name: str, id: str) -> None:
    """A relation's id is SOURCE.TARGET."""
    source, _, target = id.partition(".")
    await perform(caller_of(request), operations.RemoveRelation(name, source, target))


@router.get("/agents/{name}/capabilities")
async def list_capabilities(request: Request, name: str) -> list[SavedCapability]:
    agent = await perform(caller_of(request), operations.GetDefinition("agents", name))
    return [SavedCapability(id=each["type"], **each) for each in agent.fields["capabilities"]]


@router.post(
    "/agents/{name}/capabilities",
    status_code=201,
    openapi_extra={"requestBody": json_of("Capability")},
)
async def set_capability(request: Request, name: str, body: Object) -> SavedCapability:
    """Bind a capability, in place of any of the same type."""
    await perform(caller_of(request), operations.SetCapability(name, body))
    capability = Capability.parse(body)
    return SavedCapability(id=capability.type, **capability.model_dump())


@router.delete("/agents/{name}/capabilities/{type}", status_code=204)
async def remove_capability(request: Request, name: str, type: str) -> None:
    await perform(caller_of(request), operations.RemoveCapability(name, type))


@router.post("/models/{name}/verify", responses=answers(Verdict))
async def verify_model(request: Request, name: str) -> Response:
    """Send the model one small request."""
    return as_json(await perform(caller_of(request), operations.VerifyModel(name)))


@router.get("/agent-configuration/schema")
async def agent_configuration_schema() -> dict[str, Any]:
    """An agent's JSON Schema, with the options of each engine."""
    return agent_schema()


@router.post(
    "/config/import", responses=answers(ImportReport), openapi_extra={"requestBody": _YAML}
)
async def import_definitions(
    request: Request,
    dry_run: Annotated[bool, Query(description="Show the difference and save nothing.")] = False,
    allow_removals: Annotated[bool, Query(description="Accept the report's `removals`.")] = False,
) -> Response:
    """Create or replace all the definitions in a YAML file, or none."""
    known = ("dry_run", "allow_removals")
    for name in request.query_params.keys() - known:  # a misspelt dry run must not save
        raise Refused(f'unknown parameter "{name}".{suggestion(name, known)}')
    content = await request.body()
    given = operations.ImportDefinitions(content, dry_run=dry_run, allow_removals=allow_removals)
    return as_json(await perform(caller_of(request), given))


@router.get("/config/export", response_class=Response, responses={200: _YAML})
async def export_definitions(request: Request) -> Response:
    """The app's definitions, without secrets, as a file that can be imported."""
    data = await perform(caller_of(request), operations.ExportDefinitions())
    return Response(await asyncio.to_thread(to_yaml, data), media_type="application/yaml")
