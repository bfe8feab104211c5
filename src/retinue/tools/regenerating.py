"""A regenerated or edited message does not repeat a call that the turns it replaces have made."""

from collections import defaultdict, deque
from collections.abc import Iterator

import msgspec

from retinue.core.events import Call, ToolResult
from retinue.core.records import TurnRow, turn_id
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tools.tool import Tool
from retinue.tree import rewinds

Results = dict[tuple[str, bytes], deque[ToolResult]]


async def earlier_result(turn: Turn, tool: Tool, call: Call) -> ToolResult | None:
    """At any depth, each result is given once, to a call with the same tool and arguments.

    Calls that are safe to repeat run again, and so do edits and commands, which follow the files.
    """
    root, origin = turn.row.root, turn.row.origin
    if origin == turn_id(root, 1) or (origin == turn.row.id and not turn.row.spec.replaces):
        return None
    if tool.read_only or tool.idempotent or tool.acts_on_tree or tool.effect or tool.waits:
        return None

    async def load() -> Results:
        return await turn.read(lambda tx: _results_left(tx, tx.turn(origin)))

    left = (await turn.once_for_tree(("replaced", origin), load)).get(_key_of(call))
    return left.popleft() if left else None


def _results_left(tx: Transaction, cause: TurnRow) -> Results:
    results: Results = defaultdict(deque)
    if not cause.spec.replaces:
        return results
    first, last = rewinds.replaced_numbers(tx, cause)
    turns = tx.turns.of_tree(cause.root)

    def made_for(origin: str) -> Iterator[tuple[Call, ToolResult]]:
        for turn in (each for each in turns if each.origin == origin):
            yield from rewinds.calls_made(tx, turn.session, (turn.number, turn.number))

    for number in range(first, last + 1):
        for call, result in made_for(turn_id(cause.session, number)):
            alike = results[_key_of(call)]
            if not result.reused or not alike:  # a reused one stands for one that is there
                tx.blobs.load(result.attachments)
                alike.append(result)
    for call, result in made_for(cause.id):  # before a crash
        if result.reused and results[_key_of(call)]:
            results[_key_of(call)].popleft()
    return results


def _key_of(call: Call) -> tuple[str, bytes]:
    return call.name, msgspec.json.encode(msgspec.json.decode(call.arguments), order="sorted")
