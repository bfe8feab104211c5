"""The fake provider's Gemini, Bedrock Converse and Ollama formats."""

import json
import struct
from zlib import crc32

from support.strictness import walk


def read_gemini(seen):
    seen.tools = [
        f["name"] for t in seen.body.get("tools", []) for f in t.get("functionDeclarations", [])
    ]
    for content in seen.body["contents"]:
        seen.steps += content["role"] == "model"
        for part in content["parts"] if content["role"] == "user" else ():
            seen.said += [part["text"]] if "text" in part else []
            seen.results += part.get("functionResponse", {}).get("response", {}).values()


def read_converse(seen):
    seen.tools = [part["toolSpec"]["name"] for part in walk(seen.body) if "toolSpec" in part]
    for message in seen.messages:
        seen.steps += message["role"] == "assistant"
        for block in message["content"] if message["role"] == "user" else ():
            seen.said += [block["text"]] if "text" in block else []
            seen.results += [c["text"] for c in block.get("toolResult", {}).get("content", [])]


def read_ollama(seen):
    seen.tools = [tool["function"]["name"] for tool in seen.body.get("tools", [])]
    seen.steps = sum(message["role"] == "assistant" for message in seen.messages)
    seen.said = [m["content"] for m in seen.messages if m["role"] == "user"]
    seen.results = [m["content"] for m in seen.messages if m["role"] == "tool"]


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}} | fields]}


def gemini_events(text, calls, tokens):
    yield from (candidate({"text": piece}) for piece in (text[:3], text[3:]) if piece)
    for position, (_, name, arguments) in enumerate(calls):
        signed = {} if position else {"thoughtSignature": "SIGNED"}
        yield candidate({"functionCall": {"name": name, "args": json.loads(arguments)}} | signed)
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 4, "thoughtsTokenCount": 6}
    yield candidate({"text": ""}, finishReason="STOP") | {"usageMetadata": usage}


def aws_frame(kind, payload, header=":event-type"):
    headers = (
        bytes([len(header)]) + header.encode() + struct.pack(">BH", 7, len(kind)) + kind.encode()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + body
    return message + struct.pack(">I", crc32(message))


def converse_events(text, calls, tokens, stop="end_turn"):
    def delta(index, **delta):
        return aws_frame("contentBlockDelta", {"contentBlockIndex": index, "delta": delta})

    yield aws_frame("messageStart", {"role": "assistant"})
    yield delta(0, reasoningContent={"text": "Hm."})
    yield delta(0, reasoningContent={"signature": "SIGNED"})
    yield from (delta(1, text=piece) for piece in (text[:3], text[3:]) if piece)
    for index, (id, name, arguments) in enumerate(calls, 2):
        start = {"toolUse": {"toolUseId": id, "name": name}}
        yield aws_frame("contentBlockStart", {"contentBlockIndex": index, "start": start})
        yield from (delta(index, toolUse={"input": p}) for p in (arguments[:3], arguments[3:]))
    yield aws_frame("messageStop", {"stopReason": stop})
    yield aws_frame("metadata", {"usage": {"inputTokens": tokens, "outputTokens": 10}})


def ollama_events(text, calls, tokens):
    made = [{"function": {"name": name, "arguments": json.loads(a)}} for _, name, a in calls]
    last = {"done": True, "done_reason": "stop", "prompt_eval_count": tokens, "eval_count": 10}
    for event in ({"message": {"content": text, "tool_calls": made}}, last):
        yield json.dumps(event).encode() + b"\n"


READERS = {"gemini": read_gemini, "converse": read_converse, "ollama": read_ollama}
WRITERS = {"gemini": gemini_events, "converse": converse_events, "ollama": ollama_events}
