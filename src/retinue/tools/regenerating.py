"""A regenerated or edited message does not repeat a call that the turns it replaces have made.

The chat's fork does not have those turns, but what their tools did still stands.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

import msgspec

from retinue.core.events import Call, Reply, ToolResult, ToolStarted
from retinue.core.records import TurnRow
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tools.tool import Tool

Results = dict[tuple[str, bytes], deque[ToolResult]]

_CALLS_NAMED = 50
_ARGUMENTS_SHOWN = 300
_NOTE = (
    "An earlier answer to the next message was discarded. These calls had been made, and what they "
    "did still stands. Look things up again as you need, but repeat no action unless asked to:"
)


async def earlier_result(turn: Turn, tool: Tool, call: Call) -> ToolResult | None:
    """At any depth, each result is given once, to a call with the same tool and arguments.

    Calls that are safe to repeat run again, and so do edits and commands, which follow the files.
    """
    replaced, origin = turn.scope.replaces, turn.row.origin
    if not replaced or not origin.startswith(turn.row.root):
        return None
    if tool.read_only or tool.idempotent or tool.acts_on_tree or tool.effect or tool.waits:
        return None

    async def load() -> Results:
        return await turn.read(lambda tx: _results_left(tx, replaced, tx.turn(origin)))

    left = (await turn.once_for_tree(("replaced", origin), load)).get(_key_of(call))
    return left.popleft() if left else None


def note_of_calls(tx: Transaction, replaced: str) -> str:
    """What the root's model is told of its own calls. Empty if it made none."""
    own = (turn for turn in _discarded(tx, replaced) if not turn.parent)
    lines = (f"{c.name} {c.arguments[:_ARGUMENTS_SHOWN]}" for c, _ in _calls_made(tx, own))
    named = list(dict.fromkeys(lines))[-_CALLS_NAMED:]
    return "\n".join([_NOTE, *named]) if named else ""


def _discarded(tx: Transaction, replaced: str) -> list[TurnRow]:
    """That turn, the root's later ones, all that they caused, and what they had replaced."""
    found: list[TurnRow] = []
    pending = [replaced]
    while pending:
        if not (first := tx.find_turn(pending.pop())):  # its tree was erased
            continue
        turns = tx.turns.of_tree(first.root)
        own = {turn.id for turn in turns if not turn.parent and turn.number >= first.number}
        found += [turn for turn in turns if turn.id in own or turn.origin in own]
        inputs = (turn for turn in turns if turn.id in own and turn.origin == turn.id)
        pending += [turn.spec.scope.replaces for turn in inputs if turn.spec.scope.replaces]
    return sorted({turn.id: turn for turn in found}.values(), key=lambda turn: turn.created)


def _calls_made(tx: Transaction, turns: Iterable[TurnRow]) -> Iterator[tuple[Call, ToolResult]]:
    """Those that ran and did not fail, or were cut off and so may have run."""
    for turn in turns:
        calls: dict[str, Call] = {}
        started: set[str] = set()
        kinds, numbers = (Reply, ToolStarted, ToolResult), (turn.number, turn.number)
        for entry in tx.history.of_session(turn.session, *kinds, turns=numbers):
            event = entry.event
            if isinstance(event, Reply):
                calls.update((call.id, call) for call in event.calls)
            elif isinstance(event, ToolStarted):
                started.add(event.call_id)
            elif isinstance(event, ToolResult) and event.call_id in calls:
                was_given = event.reused and not event.interrupted
                if (was_given or event.call_id in started) and (
                    event.interrupted or not event.error
                ):
                    yield calls[event.call_id], event


def _results_left(tx: Transaction, replaced: str, cause: TurnRow) -> Results:
    results: Results = defaultdict(deque)
    seen: set[str] = set()
    for call, result in _calls_made(tx, _discarded(tx, replaced)):
        alike = results[_key_of(call)]
        is_copy = call.id in seen
        if not is_copy and (not result.reused or not alike):  # which stands for one that is there
            tx.blobs.load(result.attachments)
            alike.append(result)
        seen.add(call.id)
    own = (turn for turn in tx.turns.of_tree(cause.root) if turn.origin == cause.id)
    for call, result in _calls_made(tx, own):  # before a crash
        if result.reused and results[_key_of(call)]:
            results[_key_of(call)].popleft()
    return results


def _key_of(call: Call) -> tuple[str, bytes]:
    return call.name, msgspec.json.encode(msgspec.json.decode(call.arguments), order="sorted")
