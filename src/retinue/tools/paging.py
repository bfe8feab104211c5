"""Oversized results: the model sees the start of each, and `read_result` pages through the rest."""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace
from pydantic import Field

from retinue.core.attachments import content_hash
from retinue.core.events import Event, Message, ToolResult
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in

MAX_RESULT_BYTES = 50_000
MAX_BATCH_BYTES = 400_000
MIN_RESULT_BYTES = 300
LABELLED_CHARACTERS = 1000
"""A shorter result is cheap to retype, so it is shown with no id."""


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
    """A child may report many times, so a report is named by its text as well.

    The child's id is left out of that, so that the name differs only by the id in a rerun.
    """
    if isinstance(item, ToolResult):
        return item.call_id
    text = item.text.replace(item.sender, "") if item.sender else item.text
    return f"{item.sender}-{content_hash(text.encode())[:8]}"


def length(item: Message | ToolResult) -> int:
    """In characters, of the whole text, of which the item may hold only the start."""
    return item.whole.characters if isinstance(item, ToolResult) and item.whole else len(item.text)


def _named(events: Sequence[Event], id: str) -> Message | ToolResult | None:
    items = (event for event in reversed(events) if isinstance(event, Message | ToolResult))
    return next((item for item in items if id and id in _ids(item)), None)


def _ids(item: Message | ToolResult) -> tuple[str | None, ...]:
    """A child's id stands for its latest report."""
    if isinstance(item, Message):
        return reference(item), item.sender if item.source == "child" else None
    return reference(item), item.label


def is_worth_attaching(result: ToolResult) -> bool:
    return not result.error and (
        len(result.text) >= LABELLED_CHARACTERS or bool(result.attachments)
    )


def label_of(result: ToolResult) -> str:
    """It comes from the content, so that a run which is repeated sends the same requests."""
    parts = (result.text, *(each.hash or each.url for each in result.attachments))
    return "r" + content_hash("".join(parts).encode())[:7]


def labelled(result: ToolResult) -> ToolResult:
    return replace(result, text=f"{result.text}\n[id: {result.label}]") if result.label else result


async def whole_item(turn: Turn, id: str) -> Message | ToolResult | None:
    """With all of its text. It is read from the store if it is from before the last compaction."""

    def find(tx: Transaction) -> Message | ToolResult | None:
        item = _named(turn.events, id)
        if item is None:
            stored = tx.history.of_session(turn.session.id, Message, ToolResult)
            item = _named([entry.event for entry in stored], id)
        if isinstance(item, ToolResult):
            return replace(item, text=tx.history.whole_text(item))
        return item

    return await turn.read(find)


class _Arguments(Arguments):
    """Read more of a result that was cut short."""

    id: str
    offset: int = Field(0, ge=0)


@cache
def read_result() -> Tool:
    return built_in(
        "read_result", _Arguments, _call, idempotent=True, read_only=True, internal=True
    )


async def _call(ctx: ToolContext, arguments: _Arguments) -> Output:
    if item := await whole_item(ctx.turn, arguments.id):
        return Output(page(ctx.turn, item.text, arguments.offset))
    raise ToolError(f'No result has the id "{arguments.id}". Use the id in its "Cut" note.')
