"""Turning what the OpenAI Agents SDK and Pydantic AI store into Chat Completions messages.

Reasoning is left out, since only the model that wrote it can take it back.
"""

from base64 import b64encode, urlsafe_b64decode
from collections.abc import Iterator
from typing import Any

from retinue.core.values import to_json
from retinue.errors import Refused

Data = dict[str, Any]


def as_chat(given: Any) -> list[Any]:
    """One item of a history, as the messages that it stands for."""
    if not isinstance(given, dict):
        return [given]
    try:
        if given.get("kind") == "request":
            return [*_pydantic_request(given["parts"])]
        if given.get("kind") == "response":
            return [_pydantic_response(given["parts"])]
        return [*_responses_item(given)]
    except KeyError as error:
        raise Refused(f"it lacks the field {error}.") from None
    except (TypeError, ValueError) as error:
        raise Refused(f"it is no message: {error}.") from None


def _responses_item(item: Data) -> Iterator[Data]:
    match item.get("type", "message"):
        case "function_call":
            calls = [_call(item["call_id"], item["name"], item["arguments"])]
            yield {"role": "assistant", "tool_calls": calls, "goes_on": True}
        case "function_call_output":
            yield _result(item["call_id"], _responses_content(item["output"]))
        case "message":
            content = _responses_content(item.get("content"))
            yield {**item, "content": content, "goes_on": "type" in item}
        case other if other != "reasoning":
            raise _unknown("an item", other)


def _responses_content(content: Any) -> Any:
    return [*map(_responses_part, content)] if isinstance(content, list) else content


def _responses_part(part: Any) -> Any:
    match part:
        case {"type": "input_text" | "output_text", "text": text} | {"refusal": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image"}:
            return {"type": "image_url", "image_url": {"url": part["image_url"]}}
        case {"type": "input_file"}:
            return {"type": "file", "file": part}
    return part


def _pydantic_request(parts: list[Data]) -> Iterator[Data]:
    for part in parts:
        kind, content = part["part_kind"], part.get("content")
        if kind == "system-prompt":
            yield {"role": "system", "content": content}
        elif kind == "user-prompt":
            given = [*map(_pydantic_content, content)] if isinstance(content, list) else content
            yield {"role": "user", "content": given}
        elif kind not in ("tool-return", "retry-prompt"):
            raise _unknown("a part", kind)
        elif part.get("tool_name"):
            yield _result(part["tool_call_id"], _as_text(content))
        else:
            yield {"role": "system", "content": _as_text(content)}


def _pydantic_content(part: Any) -> Data:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part["kind"] == "image-url":
        return {"type": "image_url", "image_url": {"url": part["url"]}}
    if part["kind"] != "binary":
        raise _unknown("content", part["kind"])
    data = b64encode(urlsafe_b64decode(part["data"])).decode()
    return {"type": "file", "file": {"file_data": f"data:{part['media_type']};base64,{data}"}}


def _pydantic_response(parts: list[Data]) -> Data:
    texts, calls = [], []
    for part in parts:
        kind = part["part_kind"]
        if kind == "text":
            texts.append(part["content"])
        elif kind == "tool-call":
            arguments = _as_text(part.get("args") or {})
            calls.append(_call(part["tool_call_id"], part["tool_name"], arguments))
        elif kind != "thinking":
            raise _unknown("a part", kind)
    return {"role": "assistant", "content": "\n\n".join(texts), "tool_calls": calls}


def _call(id: str, name: str, arguments: str) -> Data:
    return {"id": id, "function": {"name": name, "arguments": arguments}}


def _result(id: str, content: Any) -> Data:
    return {"role": "tool", "tool_call_id": id, "content": content}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def _unknown(what: str, kind: object) -> Refused:
    return Refused(f'{what} of the type "{str(kind)[:80]}" cannot be imported. Leave it out.')
