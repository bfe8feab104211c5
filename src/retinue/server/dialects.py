"""The two wire formats of a turn: the AI SDK's UI message stream, and team chat's events."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from retinue.core.events import Answered, Asked, Delayed, Entry, Reply, ToolResult
from retinue.core.interactions import Interaction, PendingInteraction
from retinue.core.logs import log_text
from retinue.core.records import SessionRow
from retinue.server.narration import Ending, Frame, TextKind, reply_key
from retinue.server.sse import frame

_CUT_SHORT = "the stream was cut short, but not the turn. Resume it with Last-Event-ID."
_CHANGES = {"turn_queued", "turn_started", "turn_ended", "asked", "answered", "closed"}


def _part(type: str, **fields: Any) -> Frame:
    return Frame({"type": type, **fields})


class UiMessages:
    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    cut_short = frame(_part("error", errorText=_CUT_SHORT).data)
    ends_at_forms = False

    def __init__(self, reset_steps: bool = False) -> None:
        self._reset_steps = reset_steps

    def started(self, session: SessionRow, turn: int) -> Frame:
        metadata = {"session_id": session.id, "turn": turn}
        return _part("start", messageId=f"{session.id}.{turn}", messageMetadata=metadata)

    def reply_started(self) -> Frame:
        return _part("start-step")

    def text_started(self, id: str, kind: TextKind) -> Frame:
        return _part(f"{kind}-start", id=id)

    def text(self, id: str, kind: TextKind, text: str) -> Frame:
        return _part(f"{kind}-delta", id=id, delta=text)

    def withdrawn(self, id: str) -> Frame:
        if self._reset_steps:
            return _part("reset-step")
        return _part("data-reply-withdrawn", data={"id": id})

    def told(self, entry: Entry, own: bool) -> Iterator[Frame]:
        match event := entry.event:
            case Asked(interaction):
                data = _shown(interaction) | {"status": "pending"}
                yield _part("data-interaction", id=interaction.id, data=data)
            case Answered(id, answer):
                data = {"interaction_id": id, "status": "answered", "answer": answer.to_data()}
                yield _part("data-interaction", id=id, data=data)
            case Delayed():
                yield _part("data-outage", data=_outage(entry.session_id, event), transient=True)
            case Reply() if own:
                for kind in ("reasoning", "text"):
                    if getattr(event, kind):
                        yield _part(f"{kind}-end", id=str(reply_key(event.id)))
                for call in event.calls:
                    named = {"toolCallId": call.id, "toolName": call.name}
                    yield _part("tool-input-available", **named, input=_arguments(call.arguments))
                yield _part("finish-step")
            case ToolResult() if own and event.error:
                yield _part("tool-output-error", toolCallId=event.call_id, errorText=event.text)
            case ToolResult() if own:
                yield _part("tool-output-available", toolCallId=event.call_id, output=event.text)
        if not own and event.type in _CHANGES:
            changed = {"child_run_ids": [entry.session_id]}
            yield _part("data-child-runs-changed", data=changed, transient=True)

    def ended(self, ending: Ending) -> Iterator[Frame]:
        if ending.unsaid:
            yield self.text_started("result", "text")
            yield self.text("result", "text", ending.unsaid)
            yield _part("text-end", id="result")
        outcome = ending.outcome
        metadata = {"outcome": outcome and outcome.kind, "state": ending.session.state}
        if outcome and outcome.kind == "abandoned":
            yield _part("abort", reason=outcome.error)
        elif outcome and outcome.kind != "result":
            yield _part("error", errorText=f"{outcome.kind}: {outcome.error}")
            yield _part("finish", finishReason="error", messageMetadata=metadata)
        else:
            yield _part("finish", finishReason="stop", messageMetadata=metadata)
        yield Frame(b"[DONE]")


class TeamChat:
    headers: dict[str, str] = {}
    cut_short = frame({"code": "STREAM_CUT_SHORT", "message": _CUT_SHORT}, event="error")
    ends_at_forms = True

    def started(self, session: SessionRow, turn: int) -> Frame:
        return Frame({"session_id": session.id, "turn": turn, "agent": session.agent}, "session")

    def reply_started(self) -> None:
        return None

    def text_started(self, id: str, kind: TextKind) -> None:
        return None

    def text(self, id: str, kind: TextKind, text: str) -> Frame | None:
        return (
            Frame({"message_id": id, "content": text}, "message_delta") if kind == "text" else None
        )

    def withdrawn(self, id: str) -> Frame:
        return Frame({"message_id": id}, "message_withdrawn")

    def told(self, entry: Entry, own: bool) -> Iterator[Frame]:
        match event := entry.event:
            case Asked(Interaction(kind="form") as form):
                yield Frame(_shown(form) | {"interrupt_id": form.id}, "interrupt_request")
            case Asked(approval):
                yield Frame(_shown(approval), "confirmation")
            case Answered(id, answer):
                yield Frame({"interrupt_id": id} | answer.to_data(), "interrupt_resume")
            case Delayed():
                yield Frame(_outage(entry.session_id, event), "outage")
            case Reply() if own:
                if event.text:
                    said = {"message_id": str(reply_key(event.id)), "content": event.text}
                    yield Frame(said, "message")
                for call in event.calls:
                    named = {"tool": call.name, "call_id": call.id}
                    yield Frame(named | {"arguments": _arguments(call.arguments)}, "tool_call")
            case ToolResult() if own:
                result = {"content": event.text, "error": event.error, "data": event.data}
                yield Frame({"tool": event.tool, "call_id": event.call_id} | result, "tool_result")

    def ended(self, ending: Ending) -> Iterator[Frame]:
        session, outcome = ending.session, ending.outcome
        if ending.unsaid:
            yield Frame({"message_id": "result", "content": ending.unsaid}, "message")
        if outcome and outcome.kind != "result":
            yield Frame({"code": outcome.kind, "message": outcome.error}, "error")
        kind = outcome.kind if outcome else "pending" if session.busy else None
        done = {"session_id": session.id, "turn": ending.turn, "outcome": kind}
        yield Frame(done | {"state": session.state}, "done")


def _shown(interaction: Interaction) -> dict[str, Any]:
    return PendingInteraction.of(interaction).to_data()


def _outage(session_id: str, delay: Delayed) -> dict[str, Any]:
    return {"session_id": session_id, "message": log_text(delay), "retry_at": delay.until}


def _arguments(text: str) -> Raw:
    """A line break in JSON is only ever spacing, but would end an event's data."""
    return Raw(text.replace("\n", " ").replace("\r", " "))
