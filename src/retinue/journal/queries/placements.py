"""Where the turns that workers run are, on PostgreSQL."""

from typing import Any, Literal, NamedTuple

from retinue.core.records import SessionRow
from retinue.journal.statements import Notice, Queries


class Placement(NamedTuple):
    turn: str
    ticket: str
    """Names this offer of the turn. One that moves gets a new ticket."""
    root: str
    queue: str
    epoch: int
    """Whoever takes the turn may write for as long as it has this epoch."""
    state: Literal["offered", "directed", "parked", "taken"]
    """Its job waits in a queue; it is for one worker; all have declined it; or a worker has it."""
    worker: int | None = None
    declined: tuple[int, ...] = ()
    """The workers that lack something that it needs."""
    reason: str = ""
    """What the last of them lacked."""


_COLUMNS = ", ".join(f"placements.{name}" for name in Placement._fields)
_PUT = (
    f"INSERT INTO placements ({', '.join(Placement._fields)}) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?::bigint[], ?) ON CONFLICT (turn) DO UPDATE SET since = now(), "
    + ", ".join(f"{name} = excluded.{name}" for name in Placement._fields)
)


def _placement(row: Any) -> Placement:
    return Placement(*row)._replace(declined=tuple(row[-2]))


class PlacementQueries(Queries):
    def put(self, placement: Placement) -> None:
        """The job of one that is offered is made in the same commit."""
        tx = self._tx
        tx.execute(_PUT, *placement[:-2], list(placement.declined), placement.reason)
        if placement.state == "offered":
            tx.offers.append((placement.queue, placement.ticket))
        session, _, number = placement.turn.rpartition(".")
        tx.notices.append(Notice(placement.root, session, int(number), placement.state))

    def take(self, worker: int, tickets: list[str]) -> list[Placement]:
        """Those of these offers that still stand, and all that are directed to this worker."""
        rows = self._tx.execute(
            "UPDATE placements SET state = 'taken', worker = ? WHERE "
            "(state = 'offered' AND ticket = ANY(?::text[])) "
            f"OR (state = 'directed' AND worker = ?) RETURNING {_COLUMNS}",
            *(worker, tickets, worker),
        )
        return list(map(_placement, rows.fetchall()))

    def remove(self, placement: Placement) -> None:
        sql = "DELETE FROM placements WHERE turn = ? AND ticket = ?"
        self._tx.execute(sql, placement.turn, placement.ticket)

    def remove_if_unchanged(self, placement: Placement) -> bool:
        sql = "DELETE FROM placements WHERE turn = ? AND ticket = ? AND state = ? RETURNING 1"
        values = (placement.turn, placement.ticket, placement.state)
        return bool(self._tx.execute(sql, *values).fetchall())

    def worker_of(self, turn: str) -> int | None:
        worker: int | None = self._tx.value("SELECT worker FROM placements WHERE turn = ?", turn)
        return worker

    def under(self, top: SessionRow) -> list[tuple[Placement, str]]:
        """From the top down, each with its agent's name."""
        rows = self._tx.all(
            f"SELECT {_COLUMNS}, agent FROM sessions "
            "JOIN placements ON turn = sessions.id || '.' || running "
            "WHERE sessions.root = ? AND running > 0 AND path LIKE ? "
            "ORDER BY length(path), created",
            *(top.root, f"{top.path}%"),
        )
        return [(_placement(row[:-1]), row[-1]) for row in rows]

    def any_directed_to(self, worker: int) -> bool:
        return bool(self._where("state = 'directed' AND worker = ? LIMIT 1", worker))

    def taken_by(self, worker: int, *, besides: list[str]) -> list[Placement]:
        where = "state = 'taken' AND worker = ? AND ticket != ALL(?::text[])"
        return self._where(where, worker, besides)

    def taken_by_none_of(self, workers: list[int]) -> list[Placement]:
        return self._where("state = 'taken' AND coalesce(worker, 0) != ALL(?::bigint[])", workers)

    def stranded(self, workers: list[int], parked_seconds: float) -> list[Placement]:
        """What nobody would take: parked, directed to a worker that left, or of an ended turn."""
        return self._where(
            "state = 'parked' AND since < now() - make_interval(secs => ?) "
            "OR state = 'directed' AND worker != ALL(?::bigint[]) "
            "OR state != 'taken' AND NOT EXISTS "
            "(SELECT FROM turns WHERE id = turn AND turns.state = 'running')",
            *(parked_seconds, workers),
        )

    def _where(self, where: str, *values: Any) -> list[Placement]:
        rows = self._tx.all(f"SELECT {_COLUMNS} FROM placements WHERE {where}", *values)
        return list(map(_placement, rows))
