"""Reading sessions and trees. Nothing here consumes or changes anything."""

from retinue.errors import NotFound, Refused
from retinue.journal.events import OutcomeKind, Usage, Value
from retinue.journal.records import SessionRow, State, TurnRow
from retinue.journal.transaction import Transaction
from retinue.runtime.dispatch import root_id
from retinue.runtime.lifecycle import operations

SUMMARY_CHARACTERS = 400


class SessionView(Value, omit_defaults=False):
    """A session and its latest turn. `usage` is its own, and `total` includes its subtree."""

    id: str
    parent_id: str | None
    root_id: str
    depth: int
    target: str
    agent: str
    kind: str
    engine: str
    title: str
    user: str | None
    state: State
    turns: int
    started_at: float
    ended_at: float | None
    outcome: OutcomeKind | None
    error: str | None
    summary: str
    usage: Usage
    total: Usage
    operations: tuple[str, ...] = ()


def find_session(tx: Transaction, app: str, id: str) -> SessionRow:
    """By session id, by the id that its run was given, or by a unique prefix of a session id."""
    found = tx.sessions("id = ? AND app = ?", root_id(app, id or "-"), app)
    if not found and id.isascii() and id.isalnum():
        found = tx.sessions("id >= ? AND id <= ? AND app = ? LIMIT 2", id, id.ljust(16, "f"), app)
    if len(found) > 1:
        raise Refused(f'several sessions start with "{id}". Give more of the id.')
    if not found:
        raise NotFound(f'no session "{id}" in the app "{app}". "retinue list" shows the ids.')
    return found[0]


def roots(tx: Transaction, app: str, *, limit: int, state: str | None = None) -> list[SessionView]:
    """The newest trees."""
    where, values = ("AND state = ?", [state]) if state else ("", [])
    order = "ORDER BY created DESC, id DESC LIMIT ?"
    rows = tx.sessions(f"parent IS NULL AND app = ? {where} {order}", app, *values, limit)
    return [summary(tx, row) for row in rows]


def summary(tx: Transaction, session: SessionRow) -> SessionView:
    turns = tx.turns("root = ? AND session = ? ORDER BY number", session.root, session.id)
    view = _view(session, turns)
    if session.children and session.parent:
        view.total = tree(tx, session)[0].total
    elif session.children:
        view.total = Usage(
            *_numbers(tx.one(f"SELECT {_SUMS} FROM turns WHERE root = ?", session.id))
        )
    return view


def tree(tx: Transaction, top: SessionRow) -> list[SessionView]:
    """A session and all below it, depth first, siblings in the order that they began."""
    turns: dict[str, list[TurnRow]] = {}
    for turn in tx.turns("root = ? ORDER BY created", top.root):
        turns.setdefault(turn.session, []).append(turn)
    rows = {row.id: row for row in tx.sessions("root = ?", top.root)}
    children: dict[str | None, list[SessionRow]] = {}
    for id in turns:
        children.setdefault(rows[id].parent, []).append(rows[id])
    views, pending = {}, [top]
    while pending:
        row = pending.pop()
        views[row.id] = _view(row, turns.get(row.id, []))
        pending += reversed(children.get(row.id, []))
    for view in reversed(views.values()):
        if view.parent_id in views:
            views[view.parent_id].total += view.total
    return list(views.values())


def turn_usage(tx: Transaction, turn: TurnRow) -> Usage:
    """What one input cost: this turn, its retries and wake-ups, and all that they dispatched."""
    row = tx.one(
        "WITH RECURSIVE caused (id) AS ("
        "SELECT id FROM turns WHERE root = ? AND session = ? AND chain = ? UNION ALL "
        "SELECT turns.id FROM turns JOIN caused ON turns.parent_turn = caused.id) "
        f"SELECT {_SUMS} FROM turns WHERE id IN (SELECT id FROM caused)",
        *(turn.root, turn.session, turn.chain),
    )
    return Usage(*_numbers(row))


def only_people_can_move(tx: Transaction, root: str) -> int | None:
    """If every turn of the tree waits and no timer will end that, the tree's last `seq`."""
    working = tx.one(
        "SELECT 1 FROM sessions WHERE root = ? AND "
        "((running > 0 AND waiting = 0) OR barrier_deadline IS NOT NULL) LIMIT 1",
        root,
    )
    return None if working else last_seq(tx, root)


def last_seq(tx: Transaction, root: str) -> int:
    return tx.value("SELECT max(seq) FROM events WHERE root = ?", root) or 0


_SUMS = "sum(input_tokens), sum(output_tokens), sum(cached_tokens), sum(requests), sum(usd)"


def _numbers(
    row: tuple[int, int, int, int, float | None],
) -> tuple[int, int, int, int, float | None]:
    return int(row[0] or 0), int(row[1] or 0), int(row[2] or 0), int(row[3] or 0), row[4]


def _view(session: SessionRow, turns: list[TurnRow]) -> SessionView:
    last = turns[-1] if turns else None
    outcome = last.outcome if last else None
    ended = session.updated if session.kind == "group" else last.ended if last else None
    usage = sum((turn.usage for turn in turns), Usage())
    return SessionView(
        id=session.id,
        parent_id=session.parent,
        root_id=session.root,
        depth=session.depth,
        target=session.target,
        agent=session.agent,
        kind=session.kind,
        engine=session.engine,
        title=session.title or (" ".join(turns[0].spec.task[:80].split()) if turns else ""),
        user=session.user_id,
        state=session.state,
        turns=session.turns,
        started_at=session.created,
        ended_at=None if session.busy else ended,
        outcome=outcome.kind if outcome else None,
        error=outcome.error if outcome else None,
        summary=outcome.output[:SUMMARY_CHARACTERS] if outcome else "",
        usage=usage,
        total=usage,
        operations=operations(session, last),
    )
