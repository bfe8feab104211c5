"""What FastAPI cannot see for itself: the service's types, the token and problem documents."""

from typing import Any

import msgspec
from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from retinue.definitions.bundle import KINDS
from retinue.server.gate import PUBLIC
from retinue.server.problems import MEDIA_TYPE, ProblemDocument
from retinue.server.schemas import AsWritten

_REF = "#/components/schemas/"
_ADDED = {
    "id": {"type": "string"},
    "version": {"type": "integer", "description": "Send it back to refuse a stale change."},
    "updated_at": {"type": "number"},
    "warnings": {"type": "array", "items": {"type": "string"}},
    "unknown_tools": {"type": "array", "items": {"type": "string"}},
}
_CAN_SPAWN = {"type": "array", "items": {"type": "string"}, "description": "Read-only."}


def json_of(schema: str, *, many: bool = False) -> dict[str, Any]:
    """Content of a definition's class name, with `Saved`, `Patch` or `Body` in front."""
    one = {"$ref": _REF + schema}
    return {
        "content": {
            "application/json": {"schema": {"type": "array", "items": one} if many else one}
        }
    }


_types: list[Any] = []
"""Those that routes name. Their schemas are made when the document is first asked for."""


def answers(type: Any, status: int = 200) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route that answers with one of the service's types."""
    return {status: _content(type)}


def takes(type: Any) -> dict[str, Any]:
    """The `openapi_extra` of a route whose body is one of the service's requests."""
    return {"requestBody": _content(type)}


def _content(type: Any) -> dict[str, Any]:
    _types.append(type)
    return {"content": {"application/json": {"schema": {"x-type": len(_types) - 1}}}}


def _add_service_types(document: dict[str, Any]) -> None:
    """Their names get a prefix, since a definition or a route's body may have the same."""
    own, shared = msgspec.json.schema_components(_types, ref_template=_REF + "Service.{name}")
    document["components"]["schemas"] |= {f"Service.{name}": shared[name] for name in shared}
    for operation in (each for path in document["paths"].values() for each in path.values()):
        for part in (operation.get("requestBody", {}), *operation["responses"].values()):
            content = part.get("content", {}).get("application/json", {})
            if "x-type" in content.get("schema", {}):
                content["schema"] = own[content["schema"]["x-type"]]


def describe(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema:
        return app.openapi_schema
    document = FastAPI.openapi(app)
    _add_service_types(document)
    schemas = document["components"]["schemas"]
    _, described = models_json_schema(
        [(ProblemDocument, "validation"), *((cls, "validation") for cls in KINDS.values())],
        ref_template=_REF + "{model}",
        schema_generator=AsWritten,
    )
    schemas |= described["$defs"]
    for kind, cls in KINDS.items():
        own = schemas[cls.__name__]
        added = _ADDED | ({"can_spawn": _CAN_SPAWN} if kind == "agents" else {})
        whole = own | {"properties": own["properties"] | added}
        nullable = {k: {"anyOf": [v, {"type": "null"}]} for k, v in whole["properties"].items()}
        schemas[f"Body{cls.__name__}"] = whole
        schemas[f"Patch{cls.__name__}"] = whole | {"properties": nullable, "required": []}
        schemas[f"Saved{cls.__name__}"] = whole | {"required": [*own["required"], "id", "version"]}
    del schemas["HTTPValidationError"], schemas["ValidationError"]

    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    content = {MEDIA_TYPE: {"schema": {"$ref": _REF + "ProblemDocument"}}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in PUBLIC else [{"token": []}]
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = {"description": "Refused.", "content": content}
            operation["responses"]["503"] = {"description": "Try again.", "content": content}
    return document
