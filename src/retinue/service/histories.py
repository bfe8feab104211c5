"""Reading a conversation that is given as data, in the form of Chat Completions or a peer's."""

from collections.abc import Sequence
from random import getrandbits
from typing import Any, Literal

import msgspec
from msgspec import Struct

from retinue.core.attachments import Attachment
from retinue.core.events import Call, Item, Message, Reply, ToolResult
from retinue.core.values import storable
from retinue.errors import Refused
from retinue.models.protocol import is_json_object
from retinue.service.history_forms import as_chat
from retinue.tools.tool import valid_name
from retinue.tree.dispatch import MAX_TASK_CHARACTERS


class _Image(Struct):
    url: str


class _File(Struct):
    file_data: str
    filename: str = ""


class _Part(Struct):
    type: Literal["text", "image_url", "file"]
    text: str = ""
    image_url: _Image | None = None
    file: _File | None = None


class _Function(Struct):
    name: str
    arguments: str = "{}"


class _ToolCall(Struct):
    id: str
    function: _Function


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str = ""
    goes_on: bool = False
    """Set by `as_chat` on what may belong to the reply before it."""


def read_history(messages: Sequence[dict[str, Any]]) -> list[Item]:
    """Each call must have its result, since no provider takes a history without."""
    items: list[Item] = []
    unanswered: dict[str, Call] = {}
    for place, given in enumerate(messages):
        try:
            for message in as_chat(given):
                _add(items, msgspec.convert(message, _Message), unanswered)
        except (msgspec.ValidationError, Refused) as error:
            cause = str(error).replace("$.", "")
            raise Refused(f"history[{place}]: {cause}", code="INVALID_REQUEST") from None
    if unanswered:
        raise Refused(f"history: {_no_result(unanswered)}", code="INVALID_REQUEST")
    if sum(len(item.text) for item in items) > MAX_TASK_CHARACTERS:
        raise Refused(f"the history passes the limit of {MAX_TASK_CHARACTERS:,} characters.")
    return items


def _add(items: list[Item], message: _Message, unanswered: dict[str, Call]) -> None:
    """The Responses form gives each call of one reply as an item of its own."""
    last = items[-1] if items else None
    is_in_step = message.role == "assistant" and bool(unanswered or message.tool_calls)
    if is_in_step and message.goes_on and isinstance(last, Reply):
        text = "\n".join(filter(None, (last.text, _content(message)[0])))
        items[-1] = _reply(last.id, text, message, unanswered)
    else:
        items.append(_item(message, unanswered))


def _item(message: _Message, unanswered: dict[str, Call]) -> Item:
    text, attachments = _content(message)
    if message.role == "tool":
        if not (call := unanswered.pop(message.tool_call_id, None)):
            raise Refused(f'no open call has the id "{message.tool_call_id[:80]}".')
        return ToolResult(call.id, call.name, text, attachments)
    if unanswered:
        raise Refused(_no_result(unanswered))
    if message.role != "assistant":
        return Message(text, attachments, "user" if message.role == "user" else "runtime")
    if attachments:
        raise Refused("an assistant's message holds only text.")
    return _reply(f"{getrandbits(48):012x}", text, message, unanswered)


def _reply(id: str, text: str, message: _Message, unanswered: dict[str, Call]) -> Reply:
    for place, given in enumerate(message.tool_calls or (), len(unanswered)):
        arguments = given.function.arguments.strip() or "{}"
        if not is_json_object(storable(arguments)):
            raise Refused(f'the arguments of "{given.id[:80]}" are not a JSON object.')
        if given.id in unanswered:
            raise Refused(f'two calls have the id "{given.id[:80]}".')
        name = valid_name(storable(given.function.name))
        unanswered[given.id] = Call(f"call_{id}_{place}", name, storable(arguments))
    return Reply(id, text, tuple(unanswered.values()))


def _content(message: _Message) -> tuple[str, tuple[Attachment, ...]]:
    if not isinstance(message.content, list):
        return storable(message.content or message.refusal or ""), ()
    texts, attachments = [], []
    for part in message.content:
        if part.type == "text":
            texts.append(part.text)
        elif part.image_url:
            attachments.append(Attachment.from_url(part.image_url.url))
        elif part.file:
            file = Attachment.from_data_url(part.file.file_data)
            name = part.file.filename or file.name
            attachments.append(Attachment.of(file.content, file.media_type, name))
        else:
            raise Refused(f'a part of the type "{part.type}" needs that field.')
    return storable("\n".join(texts)), tuple(attachments)


def _no_result(unanswered: dict[str, Call]) -> str:
    return f'the call "{next(iter(unanswered))[:80]}" has no result. Add a "tool" message for it.'
