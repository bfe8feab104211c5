"""Replacing a chat's turns, as regenerating or editing a message does.

A chat's client holds one session id, so the session is rewound in place rather than forked. The
model forgets the replaced turns, but what their tools did still stands, and must not be done twice.
"""

from collections.abc import Iterator

from retinue.core.events import Call, Message, Reply, Rewound, ToolResult, ToolStarted, TurnStarted
from retinue.core.records import TurnRow, turn_id
from retinue.journal.transaction import Transaction

_CALLS_NAMED = 50
_ARGUMENTS_SHOWN = 300
_NOTE = (
    "An earlier answer to the next message was discarded. These calls had been made, and what they "
    "did still stands. Look things up again as you need, but repeat no action unless asked to:"
)


def rewind(tx: Transaction, turn: TurnRow) -> None:
    """At the start of a turn that replaces others."""
    replaced = (turn.spec.replaces, turn.number - 1)
    begun = tx.history.of_session(turn.session, TurnStarted, turns=replaced)
    tx.append(turn.root, turn.session, turn.number, Rewound(len(begun)))
    made = [call for call, _ in calls_made(tx, turn.session, replaced_numbers(tx, turn))]
    lines = list(dict.fromkeys(f"{c.name} {c.arguments[:_ARGUMENTS_SHOWN]}" for c in made))
    if lines:
        note = Message("\n".join([_NOTE, *lines[-_CALLS_NAMED:]]), source="runtime")
        tx.append(turn.root, turn.session, turn.number, note)


def replaced_numbers(tx: Transaction, turn: TurnRow) -> tuple[int, int]:
    """The first and last turn that it replaces, with those that they had replaced."""
    first, number = turn.spec.replaces, turn.number - 1
    while number >= first:
        first = min(first, tx.turn(turn_id(turn.session, number)).spec.replaces or first)
        number -= 1
    return first, turn.number - 1


def calls_made(
    tx: Transaction, session: str, turns: tuple[int, int]
) -> Iterator[tuple[Call, ToolResult]]:
    """Those that ran in these turns and did not fail, or were cut off and so may have run."""
    calls: dict[str, Call] = {}
    started: set[str] = set()
    for entry in tx.history.of_session(session, Reply, ToolStarted, ToolResult, turns=turns):
        event = entry.event
        if isinstance(event, Reply):
            calls.update((call.id, call) for call in event.calls)
        elif isinstance(event, ToolStarted):
            started.add(event.call_id)
        elif isinstance(event, ToolResult) and event.call_id in calls:
            has_run = event.reused or event.call_id in started
            if has_run and (event.interrupted or not event.error):
                yield calls[event.call_id], event
