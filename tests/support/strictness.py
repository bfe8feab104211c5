"""What real providers reject, written from their docs and recorded rejections."""

import base64
import hashlib
import io
import json
import re

from PIL import Image

NAME = r"[A-Za-z0-9_-]{1,64}"


def walk(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from walk(item)


def signature(body, messages):
    """Binds thinking to all that came before it, as recent Claude models do."""
    text = json.dumps([body.get("system"), body.get("tools"), messages])
    text = text.replace(', "cache_control": {"type": "ephemeral"}', "")
    return "bound:" + hashlib.sha256(text.encode()).hexdigest()


def check_tool(name, schema):
    assert re.fullmatch(NAME, name), "a tool's name is invalid"
    assert schema.get("type") == "object", "a tool's schema must be an object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf"}, "alternatives at the top level"


def check_output(schema, all_required):
    assert schema.get("type") == "object", "the output must be an object"
    for part in walk(schema):
        assert "oneOf" not in part and ("$ref" not in part or len(part) == 1)
        if part.get("type") == "object":
            assert part["additionalProperties"] is False
            assert not all_required or part["required"] == list(part["properties"])


def check_messages(body, model):
    thinking = body.get("thinking", {})
    for tool in body.get("tools", []):
        if "input_schema" in tool:
            check_tool(tool["name"], tool["input_schema"])
    if format := body.get("output_config", {}).get("format"):
        check_output(format["schema"], False)
    if thinking.get("type") == "enabled":
        assert not re.search(r"-(4-[78]|[a-z]+-5)\b", model), "this model takes no budget"
        assert 1024 <= thinking["budget_tokens"] < body["max_tokens"]
        assert body.get("tool_choice", {}).get("type") not in ("any", "tool")
    if "-4-5" in model:
        assert thinking.get("type") != "adaptive", "this model has no adaptive thinking"
    if thinking or re.search(r"-(4-[78]|[a-z]+-5)\b", model):
        assert not body.keys() & {"temperature", "top_p"}
    assert sum("cache_control" in part for part in walk(body)) <= 4
    for position, message in enumerate(body["messages"]):
        assert message["content"], "a message is empty"
        for block in walk(message["content"]):
            if block.get("type") == "text" and "text" in block:
                assert block["text"].strip(), "a text block is empty"
            if block.get("signature", "").startswith("bound:"):
                assert block["signature"] == signature(body, body["messages"][:position])
            if block.get("type") == "image" and (data := block["source"].get("data")):
                assert len(data) <= 5 * 2**20, "the image exceeds 5 MB"
                with Image.open(io.BytesIO(base64.b64decode(data))) as image:
                    assert Image.MIME[image.format] == block["source"]["media_type"]
                    assert max(image.size) <= 8000


def check_gpt_sampling(body, model, effort):
    usual = "none" if re.match(r"gpt-5(\.[1-4]|-chat)", model) else "medium"
    if model.startswith("gpt-5") and (effort or usual) != "none":
        assert not body.keys() & {"temperature", "top_p"}, "not supported while it reasons"


def check_completions(body, model):
    check_gpt_sampling(body, model, body.get("reasoning_effort"))
    for tool in body.get("tools", []):
        if "function" in tool:
            check_tool(tool["function"]["name"], tool["function"]["parameters"])
    if format := body.get("response_format"):
        check_output(format["json_schema"]["schema"], True)
    assert "tool_choice" not in body or body.get("tools")
    for message in body["messages"]:
        if message["role"] == "assistant":
            assert message["content"] or message.get("tool_calls"), "an empty assistant message"


def check_responses(body, model):
    check_gpt_sampling(body, model, body.get("reasoning", {}).get("effort"))
    for tool in body.get("tools", []):
        if tool["type"] == "function":
            check_tool(tool["name"], tool["parameters"])
    if "text" in body:
        check_output(body["text"]["format"]["schema"], True)
    if model.startswith("gpt-4"):
        assert not body.keys() & {"include", "reasoning"}
    for item, after in zip(body["input"], [*body["input"][1:], {}], strict=True):
        if item.get("type") == "reasoning":
            assert after.get("type") in ("reasoning", "message", "function_call")


def check_gemini(body, model):
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    if "-pro" in model:
        assert thinking.get("thinkingBudget") != 0, "this model cannot stop thinking"
        assert thinking.get("thinkingLevel") != "MINIMAL", "this model has no such level"
    calls = []
    for content in body["contents"]:
        assert content["parts"] and all(part.get("text") != "" for part in content["parts"])
        results = [
            p["functionResponse"]["name"] for p in content["parts"] if "functionResponse" in p
        ]
        assert results == [part["functionCall"]["name"] for part in calls], "a call has no result"
        calls = [part for part in content["parts"] if "functionCall" in part]
        assert not calls or calls[0].get("thoughtSignature"), "a call has no signature"


def check_converse(body, model):
    from botocore.session import Session
    from botocore.validate import validate_parameters

    operation = Session().get_service_model("bedrock-runtime").operation_model("ConverseStream")
    validate_parameters(body | {"modelId": "m"}, operation.input_shape)
    roles = [message["role"] for message in body["messages"]]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
    assert "toolConfig" in body or not any("toolUse" in part for part in walk(body))
    assert all(part["text"].strip() for part in walk(body["messages"]) if "text" in part)
    if "amazon.nova" in model:
        own = body.get("additionalModelRequestFields", {})
        assert own.keys() <= ({"reasoningConfig"} if "nova-2" in model else set()), "an extra key"
        if own.get("reasoningConfig", {}).get("maxReasoningEffort") == "high":
            assert not body["inferenceConfig"].keys() & {"temperature", "topP"}
    if re.search(r"meta\.|mistral\.|writer\.", model):
        for message in body["messages"]:
            are_results = {"toolResult" in block for block in message["content"]}
            assert len(are_results) == 1, "tool results share a turn with other blocks"


def check_ollama(body, model):
    assert body["options"]["num_ctx"] and body["truncate"] is False, "it would cut the prompt"


CHECKS = {
    "messages": check_messages,
    "completions": check_completions,
    "responses": check_responses,
    "gemini": check_gemini,
    "converse": check_converse,
    "ollama": check_ollama,
}
