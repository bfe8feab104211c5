"""A plugin that traces each tree with OpenTelemetry, by the GenAI semantic conventions."""

import hashlib
import json
import os
from random import getrandbits
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from retinue import hooks
from retinue.core.events import Reply
from retinue.errors import DefinitionError, install_command

_PROVIDERS = {
    "openai-chat": "openai",
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "google": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


def instrument(provider: TracerProvider | None = None, *, content: bool = False) -> "Tracing":
    """Trace to a provider, by default the global one. `content` adds tasks, replies and results."""
    tracing = Tracing(provider, content)
    hooks.on(hooks.HookEvent)(tracing)
    return tracing


def export() -> None:
    """For `RETINUE_PLUGINS=retinue.otel:export`: send by OTLP, as the OTEL_ variables say."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk import trace as sdk
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise DefinitionError(
            f"exporting traces needs an extra: {install_command('otel')}"
        ) from None
    provider = sdk.TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    wanted = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    instrument(provider, content=wanted.lower() == "true")


class _Ids:
    """Ids follow from the tree's and the turn's, so every process adds to the same trace."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id or getrandbits(63) + 1

    def is_trace_id_random(self) -> bool:
        return False


class Tracing:
    def __init__(self, provider: TracerProvider | None, content: bool) -> None:
        self._provider, self._content = provider, content
        self._tracer: trace.Tracer | None = None
        self._ids = _Ids()
        self._spans: dict[str, Span] = {}

    def stop(self) -> None:
        hooks.off(self)

    def __call__(self, event: hooks.HookEvent) -> None:
        error: str | None
        match event:
            case hooks.TurnStarted():
                self._start_turn(event)
            case hooks.TurnEnded(outcome=outcome):
                error = None if outcome.kind in ("result", "pending") else outcome.kind
                ending = {None: "stop", "limit-reached": "length"}.get(error, "error")
                content = {"gen_ai.output.messages": _message("assistant", outcome.output, ending)}
                self._end(event.turn_id, error, {"retinue.outcome": outcome.kind}, content)
            case hooks.ModelCallStarted():
                provider, _, model = event.model.partition(":")
                facts = {
                    "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
                    "gen_ai.request.model": model or provider,
                }
                self._start(event, event.call_id, "chat", model or provider, facts, {})
            case hooks.ModelCallEnded(reply=None):
                self._end(event.turn_id + event.call_id, "no-reply", {}, {})
            case hooks.ModelCallEnded(reply=Reply() as reply):
                ending = "length" if reply.truncated else "tool_call" if reply.calls else "stop"
                content = {"gen_ai.output.messages": _message("assistant", reply.text, ending)}
                measured = {"gen_ai.response.finish_reasons": [ending], **_usage(reply)}
                self._end(event.turn_id + event.call_id, None, measured, content)
            case hooks.ToolCallStarted():
                facts = {"gen_ai.tool.name": event.tool, "gen_ai.tool.call.id": event.call_id}
                content = {"gen_ai.tool.call.arguments": event.arguments}
                self._start(event, event.call_id, "execute_tool", event.tool, facts, content)
            case hooks.ToolCallEnded():
                error = "tool-error" if event.error else None
                content = {"gen_ai.tool.call.result": event.output}
                self._end(event.turn_id + event.call_id, error, {}, content)
            case hooks.AgentHandoff() if span := self._spans.get(event.turn_id):
                facts = {"from": event.source or event.agent, "to": event.target}
                content = {"payload": event.payload} if self._content else {}
                span.add_event("retinue.handoff", facts | content)

    def _start_turn(self, event: hooks.TurnStarted) -> None:
        if event.engine in ("workflow", "orchestration"):
            operation, facts = "invoke_workflow", {"gen_ai.workflow.name": event.agent}
        else:
            operation, facts = "invoke_agent", {"gen_ai.agent.name": event.agent}
        content = {"gen_ai.input.messages": _message("user", event.task)}
        self._start(event, "", operation, event.agent, facts, content)

    def _start(
        self,
        event: hooks.HookEvent,
        call_id: str,
        operation: str,
        subject: str,
        facts: dict[str, str],
        content: dict[str, str],
    ) -> None:
        tracer, derives = self._find_tracer()
        first = isinstance(event, hooks.TurnStarted) and not event.resumed
        self._ids.trace_id = _derived(event.root_id, 16)
        self._ids.span_id = _derived(event.turn_id, 8) if first else 0
        above = event.turn_id if call_id else event.parent_turn_id
        parent = self._spans.get(above or "")
        if not parent and (above or not derives):  # in another process, or over already
            sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
            ids = (self._ids.trace_id, _derived(above or event.root_id, 8))
            parent = trace.NonRecordingSpan(trace.SpanContext(*ids, True, sampled))
        known = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": event.session_id}
        known |= facts | content if self._content else facts
        self._spans[event.turn_id + call_id] = tracer.start_span(
            f"{operation} {subject}",
            trace.set_span_in_context(parent, Context()) if parent else Context(),
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            known,
        )

    def _end(
        self, key: str, error: str | None, facts: dict[str, Any], content: dict[str, str]
    ) -> None:
        if span := self._spans.pop(key, None):
            span.set_attributes(facts | (content if self._content else {}))
            if error:  # its kind alone, since a message may quote content
                span.set_attribute("error.type", error)
                span.set_status(StatusCode.ERROR)
            span.end()

    def _find_tracer(self) -> tuple[trace.Tracer, bool]:
        """The global provider may be set late. Only the SDK's tracer lets us choose its ids."""
        if not self._tracer or isinstance(self._tracer, trace.ProxyTracer):
            self._tracer = trace.get_tracer("retinue", tracer_provider=self._provider)
        tracer: Any = self._tracer
        if derives := hasattr(tracer, "id_generator"):
            tracer.id_generator = self._ids
        return tracer, derives


def _derived(id: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(id.encode(), digest_size=size).digest())


def _usage(reply: Reply) -> dict[str, int]:
    if not (usage := reply.usage):
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": reply.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": reply.reasoning_tokens,
    }


def _message(role: str, text: str, finish_reason: str = "") -> str:
    ending = {"finish_reason": finish_reason} if finish_reason else {}
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} | ending])
