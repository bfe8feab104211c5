"""Oversized results: the model sees the start of each, and `read_result` pages through the rest."""

from collections.abc import Sequence
from functools import cache

from pydantic import Field

from retinue.journal.events import Message, ToolResult
from retinue.runtime.turn import Turn
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in

MAX_RESULT_BYTES = 50_000
MAX_BATCH_BYTES = 400_000
MIN_RESULT_BYTES = 300


def size(text: str) -> int:
    """In UTF-8 bytes, which track tokens across scripts better than characters do."""
    return len(text) if text.isascii() else len(text.encode())


def batch_bytes(window: int | None) -> int:
    """At about four bytes a token, one step's results take at most a quarter of the context."""
    return min(MAX_BATCH_BYTES, window or MAX_BATCH_BYTES)


def fair_share(sizes: Sequence[int], total: int) -> int:
    """The most that any one may take so that all fit. Small ones leave their room to the large."""
    remaining = len(sizes)
    for each in sorted(sizes):
        if each * remaining > total:
            return max(MIN_RESULT_BYTES, total // remaining)
        total, remaining = total - each, remaining - 1
    return max(sizes, default=0)


def head(text: str, limit: int) -> str:
    return text[:limit].encode()[:limit].decode(errors="ignore")


def page(turn: Turn, text: str, offset: int) -> str:
    limit = min(MAX_RESULT_BYTES, batch_bytes(turn.window))
    shown = head(text[offset : offset + limit], max(100, limit - 100))
    end = offset + len(shown)
    return shown + (
        f"\n[{len(text) - end} more characters at offset {end}]" if end < len(text) else ""
    )


def reference(item: Message | ToolResult) -> str:
    return item.call_id if isinstance(item, ToolResult) else item.sender or ""


class _Arguments(Arguments):
    """Read more of a result that was cut short."""

    id: str
    offset: int = Field(0, ge=0)


@cache
def read_result() -> Tool:
    return built_in("read_result", _Arguments, _call, idempotent=True, read_only=True)


async def _call(ctx: ToolContext, arguments: _Arguments) -> Output:
    for event in reversed(ctx.turn.events):
        if isinstance(event, Message | ToolResult) and reference(event) == arguments.id:
            return Output(page(ctx.turn, event.text, arguments.offset))
    raise ToolError(f'No result has the id "{arguments.id}". Use the id in its "Cut" note.')
