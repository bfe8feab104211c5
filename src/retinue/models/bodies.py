"""The body that a request was sent with, made again by the code that made it then."""

from typing import Any

import msgspec

from retinue.core.events import Item, Message, Reply
from retinue.core.prompts import ModelSpec
from retinue.definitions.models import ModelDefinition
from retinue.models import local_prompt
from retinue.models.caching import with_shared_part_first
from retinue.models.connection import unconnected
from retinue.models.families import family_of
from retinue.models.files import fit_files
from retinue.models.fitting import Fitting
from retinue.models.protocol import Request, present
from retinue.models.remote import codec_of


async def body_of(request: Request, model: ModelSpec, reply: Reply) -> dict[str, Any]:
    """In the provider's own format. The request's attachments must be loaded."""
    if not model.definition:
        return plain_body(request, model.name)
    definition = ModelDefinition.parse({"name": "model", **model.definition})
    request.settings = request.settings.over(definition.settings)
    if model.name.startswith("local:"):
        request.items = await fit_files(request.items, family_of(model.name), None, model.name)
        body = {
            "messages": local_prompt.messages(request),
            "grammar": local_prompt.grammar(request),
        }
        return {"model": model.name, **present(body), **request.settings.to_data()}
    connection = unconnected(definition, reply.origin)
    items = with_shared_part_first(request.items)
    items = await fit_files(items, connection.family, connection.provider, model.name)
    request.prefix.bindings.refused.update(reply.left_out)
    request.output_limit = reply.output_limit
    codec = codec_of(connection)
    payload = Fitting(
        request, items, connection, codec, set(reply.left_out), reply.batched
    ).payload()
    return msgspec.json.decode(payload, type=dict[str, Any])


def plain_body(request: Request, model: str) -> dict[str, Any]:
    """For a model that is a Python object, and so has no format."""
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    system = [{"role": "system", "content": request.system}] if request.system else []
    body = {
        "model": model,
        "messages": [*system, *map(_plain_message, request.items)],
        "tools": tools or None,
        "output_schema": request.output_schema,
    }
    return present(body) | request.settings.to_data()


def _plain_message(item: Item) -> dict[str, Any]:
    if isinstance(item, Reply):
        calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in item.calls]
        return present({"role": "assistant", "content": item.text, "tool_calls": calls or None})
    attached = [each.as_url() for each in item.attachments]
    said = present({"content": item.text, "attachments": attached or None})
    if isinstance(item, Message):
        return {"role": "user", **said}
    return {"role": "tool", "tool_call_id": item.call_id, **said}
