"""Saved definitions."""

from typing import Any, Literal

from retinue.core import views
from retinue.service.operations.base import Count, Folder, Id, Label, Operation

Kind = Literal[
    "models",
    "mcp_servers",
    "http_tools",
    "environments",
    "vaults",
    "budgets",
    "personas",
    "agents",
    "teams",
    "orchestrations",
]
"""Workflows are code, and are saved from Python or a file."""


class ListDefinitions(Operation[views.Page[views.SavedDefinition]]):
    kind: Kind
    limit: Count = 100
    cursor: Label | None = None
    search: Label = ""
    """Words, each of which is in the name or in another field that is no secret."""


class ListCatalog(Operation[list[views.CatalogEntry]]):
    """The saved definitions of every kind that the caller may read."""


class GetDefinition(Operation[views.SavedDefinition]):
    kind: Kind
    name: Id


class CreateDefinition(Operation[views.SavedDefinition]):
    kind: Kind
    fields: dict[str, Any]


class DuplicateDefinition(Operation[views.SavedDefinition]):
    """Save a copy, with its secrets, under another name."""

    kind: Kind
    name: Id
    new_name: Label


class ReplaceDefinition(Operation[views.SavedDefinition]):
    """With a `version` among the fields, it is refused unless that is the saved one."""

    kind: Kind
    name: Id
    fields: dict[str, Any]


class PatchDefinition(Operation[views.SavedDefinition]):
    """A JSON merge patch: null removes a value, and a list is replaced whole."""

    kind: Kind
    name: Id
    fields: dict[str, Any]


class DeleteDefinition(Operation[None]):
    kind: Kind | Literal["workflows"]
    name: Id
    version: int | None = None


class AddRelation(Operation[views.SavedDefinition]):
    team: Id
    source: Id
    target: Id
    handoff: bool = False


class RemoveRelation(Operation[views.SavedDefinition]):
    team: Id
    source: Label
    target: Label


class SetCapability(Operation[views.SavedDefinition]):
    """An agent has one capability of each type, so this replaces any of the same."""

    agent: Id
    capability: dict[str, Any]


class RemoveCapability(Operation[views.SavedDefinition]):
    agent: Id
    type: Id


class SetVault(Operation[views.SavedDefinition]):
    """Create or change a vault. A secret or a sign-in of null removes it."""

    name: Id
    hosts: list[str] = []
    secrets: dict[str, str | None] = {}
    sign_ins: dict[str, str | None] = {}


class ImportDefinitions(Operation[views.ImportReport]):
    """Create or replace all the definitions in a YAML file, or none."""

    content: bytes = b""
    source: Label = "body"
    """What errors call the content."""
    path: Folder = ""
    """In place of `content`, a file or folder on this machine."""
    dry_run: bool = False
    allow_removals: bool = False
    replace: bool = False
    """With a `path`: also replace what was applied from another folder."""


class ExportDefinitions(Operation[dict[str, Any]]):
    """All that the caller may read, without the values of secrets."""


class VerifyModel(Operation[views.Verdict]):
    """Send a model one small request."""

    name: Id
    fields: dict[str, Any] | None = None
    """Try the model as saving these would leave it. Nothing is saved."""


class VerifyMcpServer(Operation[views.McpVerdict]):
    """Connect to an MCP server, and list its tools."""

    name: Id
    fields: dict[str, Any] | None = None
    """Try the server as saving these would leave it. Nothing is saved."""
