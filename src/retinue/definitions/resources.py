"""What agents work with: MCP servers, HTTP tools, environments and vaults."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from retinue.definitions.agents import Folder
from retinue.definitions.base import Definition, Name
from retinue.definitions.models import Address

URL_PARAMETER = re.compile(r"(?<!\$)\{([\w-]+)\}")


def _host(text: str) -> str:
    if not re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)*(:\d{1,5})?", text, re.ASCII):
        raise ValueError(
            'a host is written "example.com" or "*.example.com", with no scheme or path.'
        )
    return text.lower()


def _header_names(headers: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in headers):
        raise ValueError('a header is named with letters, digits and "-", as in X-Api-Key.')
    return headers


Headers = Annotated[dict[str, str], AfterValidator(_header_names)]


class McpServer(Definition):
    secret_fields = ("env", "headers")

    enabled: bool = True
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = Field(default={}, repr=False)
    url: Address | None = None
    sse: bool = Field(default=False, description="It speaks the older HTTP transport, with SSE.")
    headers: Headers = Field(default={}, repr=False)
    oauth_client_id: str | None = Field(
        default=None, description="If it does not register clients."
    )
    oauth_port: int | None = Field(
        default=None, ge=1, le=65535, description="That client's callback port."
    )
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
    parameters: dict[str, JsonValue] = Field(
        default={}, description="JSON Schema of the arguments."
    )
    headers: Headers = Field(default={}, repr=False)
    vault: Name | None = None

    @model_validator(mode="after")
    def _callable(self) -> "HttpTool":
        from jsonschema import Draft202012Validator, SchemaError
        from jsonschema.validators import validator_for

        try:
            validator_for(self.parameters, Draft202012Validator).check_schema(self.parameters)
        except SchemaError as error:
            raise ValueError(f"parameters is not a JSON Schema: {error.message}") from None
        keywords = {*Draft202012Validator.VALIDATORS, "$schema", "title", "description"}
        if self.parameters.get("type", "object") != "object" or (
            self.parameters and keywords.isdisjoint(self.parameters)
        ):
            raise ValueError("parameters is written {type: object, properties: {...}}.")
        if re.match(r"https?://[^/?]*(?<!\$)\{", self.url):
            raise ValueError("an argument may fill the path or the query, but not the host.")
        properties: Any = self.parameters.get("properties", {})
        for name in URL_PARAMETER.findall(self.url):
            if name not in properties:
                raise ValueError(
                    f'the url has {{{name}}}, so parameters needs a property "{name}".'
                )
        return self


class Environment(Definition):
    workspace: str | None = None
    sandbox: bool = False
    network: Literal["none", "unrestricted"] | list[str] | None = Field(
        default=None,
        description="Or the allowed hosts. Default: none in a sandbox, else unrestricted.",
    )
    readable: list[str] = Field(default=[], description="More folders that the sandbox may read.")
    folder: Folder = None

    @field_validator("network", mode="before")
    @classmethod
    def _policy(cls, network: Any) -> Any:
        if network in ("none", "unrestricted"):
            return network
        if not isinstance(network, list | tuple):
            raise ValueError("network is none, unrestricted or a list, as in [example.com].")
        hosts = [_host(str(each)) for each in network]
        if any(":" in host for host in hosts):
            raise ValueError("a host is allowed with all its ports. Leave the port out.")
        return hosts


class Vault(Definition):
    secret_fields = ("secrets", "sign_ins")

    hosts: list[Annotated[str, AfterValidator(_host)]] = Field(
        default=[],
        description="The only hosts that the secrets are sent to, each with a port or any.",
    )
    secrets: Headers = Field(default={}, repr=False, description="Header names and their values.")
    sign_ins: dict[str, str] = Field(
        default={},
        repr=False,
        description='By MCP server address, what "retinue vault login" stored.',
    )
