"""HTTP tools: one request to an address that an admin defined."""

import json
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from yarl import URL

from retinue.core.attachments import IMAGE_TYPES, Attachment
from retinue.core.records import Scope
from retinue.definitions.resources import URL_PARAMETER, HttpTool
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.journal.secrets import reveal
from retinue.models.remote import proxy_for
from retinue.tools.tool import Output, Tool, ToolContext, ToolError
from retinue.workspace.vaults import Keyring, guard_keys, revealed_headers

MAX_REPLY_BYTES = 10 * 2**20
MAX_REDIRECTS = 10


def http_tool(definition: HttpTool) -> Tool:
    schema: dict[str, Any] = {"type": "object", "properties": {}, **definition.parameters}
    # An argument that the admin did not describe is not sent. An empty registry fetches no `$ref`.
    strict = (
        {"additionalProperties": False, **schema}
        if "properties" in definition.parameters or not definition.parameters
        else schema
    )
    validator = validator_for(schema, Draft202012Validator)(strict, registry=Registry())

    def parse(text: str) -> Any:
        if fault := best_match(validator.iter_errors(arguments := json.loads(text))):
            raise ToolError(
                f"Invalid arguments. {fault.json_path}: {fault.message}. Call it again."
            )
        return arguments

    reads = definition.method == "GET"
    return Tool(
        definition.name,
        definition.description,
        schema,
        parse,
        partial(_call, definition),
        origin=f"http {definition.name}",
        idempotent=reads,
        read_only=reads,
    )


def access(plan: Plan, scope: Scope, definition: HttpTool) -> tuple[str, dict[str, str], Keyring]:
    """Its address, its own headers and its vaults. Raises `DefinitionError` if one is missing."""
    who, vault = f'the HTTP tool "{definition.name}"', definition.vault
    if vault and scope.vaults is not None and vault not in scope.vaults:
        raise DefinitionError(
            f'{who} needs the vault "{vault}". Add it to the vaults of its agent, and of each '
            "agent above that lists any."
        )
    guard_keys(plan.pool, own := revealed_headers(definition.headers, plan.environ, who))
    vaults = (*(scope.vaults or ()), vault) if vault else scope.vaults
    return reveal(definition.url, plan.environ, who), own, plan.keyring(vaults)


async def _call(definition: HttpTool, ctx: ToolContext, arguments: dict[str, Any]) -> Output:
    template, own, keyring = access(ctx.turn.plan, ctx.turn.scope, definition)
    first = url = URL(URL_PARAMETER.sub(lambda match: _part(match[1], arguments), template))
    used = URL_PARAMETER.findall(template)
    rest = {name: value for name, value in arguments.items() if name not in used}
    method, body = str(definition.method), None
    if method in ("GET", "DELETE"):
        url = url.extend_query(
            [
                (name, _text(item))
                for name, value in rest.items()
                for item in (value if isinstance(value, list) else [value])
                if item is not None and name not in first.query
            ]
        )
    else:
        body = rest
    try:
        for _ in range(MAX_REDIRECTS + 1):
            headers = keyring.headers_for(str(url), own if url.origin() == first.origin() else None)
            async with ctx.turn.plan.pool.http().request(
                method, url, json=body, headers=headers, proxy=proxy_for(url), allow_redirects=False
            ) as response:
                location = response.headers.get("Location")
                if response.status not in (301, 302, 303, 307, 308) or not location:
                    return await _output(response)
            previous, url = url, url.join(URL(location))
            if url.scheme not in ("https", previous.scheme):
                raise ToolError(f"{previous.host} redirected to {url.scheme}:, which is less safe.")
            if response.status == 303 or (response.status < 303 and method == "POST"):
                method, body = "GET", None
    except aiohttp.ClientError as error:
        sent = not isinstance(error, aiohttp.ClientConnectorError) and definition.method != "GET"
        unknown = " Its outcome is unknown." if sent else ""
        raise ToolError(f"The request to {url.host} failed: {error}.{unknown}") from None
    raise ToolError(f"{first.host} redirected more than {MAX_REDIRECTS} times.")


def _part(name: str, arguments: dict[str, Any]) -> str:
    if arguments.get(name) in (None, "", ".", ".."):
        raise ToolError(f'Invalid arguments. "{name}" needs a value other than "." or "..".')
    return quote(_text(arguments[name]), safe="")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


async def _output(response: aiohttp.ClientResponse) -> Output:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise ToolError(f"HTTP {response.status}, but the reply passed the limit of 10 MB.")
    if response.ok and response.content_type in IMAGE_TYPES:
        return Output("See the image.", (Attachment.of(bytes(content), response.content_type),))
    text = content.decode(response.charset or "utf-8", errors="replace")
    if "\0" in text:
        text = f"[{len(content):,} bytes of {response.content_type}, which cannot be shown]"
    if response.ok:
        return Output(text or f"HTTP {response.status}")
    return Output(f"HTTP {response.status} {response.reason}: {text}", error=True)
