"""A page of one session's conversation, with each tool call beside its result."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from retinue.core.events import (
    Call,
    Compacted,
    Delayed,
    Entry,
    Handoff,
    Log,
    Merged,
    Message,
    Reply,
    Resumed,
    SetAside,
    ToolResult,
    TurnEnded,
    Withdrawn,
)
from retinue.core.records import SessionRow
from retinue.journal.queries.history import LAST
from retinue.journal.transaction import Transaction
from retinue.service.browsing import unread_messages
from retinue.tree import handoffs

PAGE = 60
_SHOWN = (Message, Reply, TurnEnded, Compacted, SetAside, Withdrawn, Handoff)
_NOTES = (Delayed, Log, Resumed, Merged)


@dataclass
class ToolUse:
    call: Call
    result: Entry | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return msgspec.json.decode(self.call.arguments, type=dict[str, Any])

    @property
    def data(self) -> dict[str, Any]:
        data = getattr(self.result.event, "data", None) if self.result else None
        return data if isinstance(data, dict) else {}


@dataclass
class Item:
    entry: Entry
    changed: int
    """The `seq` of the last event that it shows."""
    uses: list[ToolUse] = field(default_factory=list)
    agent: str = ""
    repeats: int = 1
    """How many waits for the provider came in a row. It shows the first."""
    output: str = ""
    """Of a turn, without what its last reply has said."""


@dataclass
class Transcript:
    items: list[Item]
    earlier: int | None
    """What to give as `before` for the previous page."""
    unread: list[Message]


def transcript(tx: Transaction, session: SessionRow, before: int = 0) -> Transcript:
    """The last page, or the one that ends at `before`."""
    found = tx.history.of_session(
        session.id, *_SHOWN, *_NOTES, before=before or LAST, newest_first=True, limit=PAGE + 1
    )
    entries = found[:PAGE][::-1]
    calls = sum(len(each.event.calls) for each in entries if isinstance(each.event, Reply))
    results = {
        each.event.call_id: each
        for each in tx.history.of_session(
            session.id, ToolResult, after=entries[0].seq if entries else 0, limit=2 * calls + PAGE
        )
        if isinstance(each.event, ToolResult)
    }
    items: list[Item] = []
    said = None
    for entry in entries:
        match event := entry.event:
            case Reply():
                uses = [ToolUse(call, results.get(call.id)) for call in event.calls]
                changed = max([entry.seq, *(use.result.seq for use in uses if use.result)])
                items.append(Item(entry, changed, uses))
                said = event.text.strip()
            case TurnEnded(outcome) if outcome.kind == "result" and (
                outcome.output.strip() in (said, "") or (not items and len(found) > PAGE)
            ):
                pass  # its last reply has said it
            case TurnEnded(outcome):
                items.append(Item(entry, entry.seq, output=_beyond(said, outcome.output)))
            case Log(level="debug"):
                pass
            case Delayed() if items and isinstance(items[-1].entry.event, Delayed):
                items[-1].changed = entry.seq
                items[-1].repeats += 1
            case _:
                items.append(Item(entry, entry.seq))
    for item in items:
        item.agent = handoffs.as_of(tx, session, item.entry.seq).agent
    unread = [] if before else unread_messages(tx, session)
    return Transcript(items, entries[0].seq if len(found) > PAGE else None, unread)


def _beyond(said: str | None, output: str) -> str:
    """A worktree's output is the last reply, and then a paragraph about the branch."""
    before, found, rest = output.partition(said) if said else ("", "", "")
    is_repeated = found and not before.strip() and not rest.partition("\n")[0].strip()
    return rest.strip() if is_repeated else output
