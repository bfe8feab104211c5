"""What agents work with: MCP servers, HTTP tools, environments and vaults."""

from typing import Literal

from pydantic import Field, JsonValue, model_validator

from retinue.definitions.agents import Folder
from retinue.definitions.base import Definition, Name
from retinue.definitions.models import Address


class McpServer(Definition):
    secret_fields = ("env", "headers")

    enabled: bool = True
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = Field({}, repr=False)
    url: Address | None = None
    headers: dict[str, str] = Field({}, repr=False)
    folder: Folder = None

    @model_validator(mode="after")
    def _one_transport(self) -> "McpServer":
        if bool(self.command) == bool(self.url):
            raise ValueError('an MCP server needs either "command" or "url".')
        return self


class HttpTool(Definition):
    secret_fields = ("headers",)

    enabled: bool = True
    url: Address
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    parameters: dict[str, JsonValue] = Field({}, description="JSON Schema of the arguments.")
    headers: dict[str, str] = Field({}, repr=False)
    vault: Name | None = None


class Environment(Definition):
    workspace: str | None = None
    sandbox: bool = False
    network: Literal["none", "unrestricted"] | list[str] | None = None
    readable: list[str] = Field([], description="More folders that the sandbox may read.")
    folder: Folder = None


class Vault(Definition):
    secret_fields = ("secrets",)

    hosts: list[str] = Field([], description="The only hosts that the secrets are sent to.")
    secrets: dict[str, str] = Field({}, repr=False, description="Header names and their values.")
