"""What `retinue doctor --live` asks of a real model: four things that no test can show."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from retinue.cli.diagnosis import Finding
from retinue.core.events import Delta, Event, Item, Message, Reply, ToolResult
from retinue.core.outcomes import Usage
from retinue.engines.final_value import final_json
from retinue.errors import RetinueError
from retinue.library.runtime import Runtime
from retinue.models.pool import model_definition
from retinue.models.protocol import FittedTool, Model, ModelError, Request

SECONDS = 60
_SCHEMA = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
_TOOL = FittedTool("get_code", "Gives today's code.", {"type": "object", "properties": {}})
_CACHED_LINES = 700
"""About 6,000 tokens. Some models cache nothing under 4,096."""


@dataclass
class _Probe:
    model: Model
    usage: Usage

    async def ask(self, request: Request) -> Reply:
        request.seconds, request.retries = SECONDS, 1
        reply = await self.model.reply(request)
        self.usage += reply.usage or Usage()
        return reply

    async def streaming(self) -> Finding:
        events: list[Event] = []
        await self.ask(Request("", [Message("Count from 1 to 30.")], emit=events.append))
        pieces = sum(isinstance(event, Delta) and event.kind == "text" for event in events)
        if pieces > 1:
            return Finding("ok", "streaming", f"The reply came in {pieces} pieces.")
        if pieces:
            return Finding("absent", "streaming", "The reply came whole. A proxy may buffer it.")
        return Finding("problem", "streaming", "The reply was empty.")

    async def tools(self) -> Finding:
        items: list[Item] = [Message("Call get_code, then tell me the code.")]
        reply = await self.ask(Request("", items, [_TOOL]))
        if not reply.calls:
            return Finding("problem", "tools", "The model did not call the tool.")
        code = os.urandom(3).hex()
        results = [ToolResult(call.id, call.name, code) for call in reply.calls]
        answer = await self.ask(Request("", [*items, reply, *results], [_TOOL]))
        if code not in answer.text:
            return Finding("problem", "tools", "The model did not use the tool's result.")
        return Finding("ok", "tools", "It called a tool and used the result.")

    async def typed(self) -> Finding:
        task = Message('Add 2 and 3. Answer with JSON alone, as {"sum": N}.')
        reply = await self.ask(Request("", [task], [_TOOL], output_schema=_SCHEMA))
        try:
            is_right = final_json(reply.text)[1] == {"sum": 5}
        except ValueError:
            is_right = False
        if is_right:
            return Finding("ok", "typed", "The answer fitted its schema.")
        return Finding("problem", "typed", f"The answer was: {reply.text[:200]!r}")

    async def cache(self) -> Finding:
        system = "\n".join(f"Shelf {n} holds {n * 7} books." for n in range(_CACHED_LINES))
        for _ in range(2):
            reply = await self.ask(Request(system, [Message("Reply with OK.")]))
        if reply.usage and (cached := reply.usage.cached_tokens):
            return Finding("ok", "cache", f"{cached:,} tokens were read from the cache.")
        return Finding("absent", "cache", "A repeated prompt was not reported as cached.")


async def check_live(name: str | None, announce: Callable[[str], None]) -> list[Finding]:
    try:
        async with Runtime() as runtime:
            definition = model_definition(name, await runtime.saved(), os.environ)
            model = runtime.host.shared.pools.of(runtime.app).model(definition, os.environ)
            announce(f"Sending {model.name} six requests, about 15,000 tokens, which you pay for.")
            return await _findings(_Probe(model, Usage()))
    except RetinueError as error:
        return [Finding("problem", "live", str(error))]


async def _findings(probe: _Probe) -> list[Finding]:
    findings = []
    checks: list[Callable[[], Awaitable[Finding]]] = [
        probe.streaming,
        probe.tools,
        probe.typed,
        probe.cache,
    ]
    for check in checks:
        try:
            findings.append(await check())
        except (ModelError, TimeoutError) as error:
            cause = str(error) or f"No reply within {SECONDS} s."
            findings.append(Finding("problem", check.__name__, cause))
            if not probe.usage.requests:  # the rest would fail in the same way
                return findings
    cost = "" if probe.usage.usd is None else f", ${probe.usage.usd:.4f}"
    return [*findings, Finding("ok", "spent", f"{probe.usage.tokens:,} tokens{cost}.")]
