"""Queries of turns, and of the messages that joined a running turn."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from retinue.core.outcomes import Outcome, Usage
from retinue.core.records import SessionRow, TurnRow
from retinue.journal.queries.blobs import BlobQueries
from retinue.journal.statements import Queries, decode_outcome

_HAS_UNPRICED = (
    "CASE WHEN usd IS NULL AND input_tokens + output_tokens > 0 THEN 1 ELSE usd_is_partial END"
)
_SUMS = (
    "sum(input_tokens), sum(output_tokens), sum(cached_tokens), sum(requests), sum(usd), "
    f"max({_HAS_UNPRICED}), sum(reused), sum(saved_usd)"
)
_OF_SESSION = "root = ? AND session = ?"
_OF_CHAIN = f"{_OF_SESSION} AND number >= ? AND chain = ?"
"""A chain is named by the number of its first turn, so the index can skip those before it."""
_OF_GROUP = "parent = ? AND job_group = ?"
_CURRENT = "coalesce(job_round, '') != 'past'"


class TurnTimes(NamedTuple):
    session: str
    created: float
    started: float | None
    ended: float | None


class _OverridesBrief(Struct, frozen=True, gc=False):
    reused_from: str | None = None


class _SpecBrief(Struct, gc=False):
    task: str
    stoppable: bool = True
    overrides: _OverridesBrief = _OverridesBrief()


class TurnBrief(Struct, gc=False):
    """What a session's summary needs of a turn. It is quicker to read than a whole row."""

    session: str
    ended: float | None
    spec: _SpecBrief
    outcome: Outcome | None
    usage: Usage


_decode_spec_brief = msgspec.json.Decoder(_SpecBrief).decode


class TurnQueries(Queries):
    def insert(self, turn: TurnRow) -> None:
        self._tx.insert(turn)
        if turn.state == "queued":
            self._tx.known.pop(("none queued", turn.parent), None)
        BlobQueries(self._tx).keep_attachments(turn.root, turn.spec.attachments)

    def epoch(self, id: str) -> int | None:
        """Of a running turn, else None."""
        turn = self._tx.find_turn(id)
        return turn.epoch if turn and turn.state == "running" else None

    def outcome(self, id: str) -> Outcome | None:
        turn = self._tx.find_turn(id)
        return turn.outcome if turn else None

    def is_done(self, id: str) -> bool:
        turn = self._tx.find_turn(id)
        return turn is not None and turn.state == "done"

    def with_key(self, key: str) -> TurnRow | None:
        return self._first("key = ?", key)

    def with_ids(self, ids: list[str]) -> list[TurnRow]:
        """On PostgreSQL only."""
        return self._tx.turn_rows("id = ANY(?)", ids)

    def of_tree(self, root: str) -> list[TurnRow]:
        return self._tx.turn_rows("root = ? ORDER BY created", root)

    def briefs_in_tree(self, root: str) -> list[TurnBrief]:
        rows = self._tx.all(
            "SELECT session, ended, spec, outcome, input_tokens, output_tokens, cached_tokens, "
            "requests, usd, usd_is_partial, reused, saved_usd "
            "FROM turns WHERE root = ? ORDER BY created",
            root,
        )
        return list(map(_brief, rows))

    def times_in_tree(self, root: str) -> list[TurnTimes]:
        sql = "SELECT session, created, started, ended FROM turns WHERE root = ?"
        return [TurnTimes(*row) for row in self._tx.all(sql, root)]

    def running_in_tree(self, root: str) -> list[TurnRow]:
        return self._tx.turn_rows("root = ? AND state = 'running' ORDER BY created", root)

    def live_origins(self, root: str) -> set[str]:
        """The outside inputs that still have work in a tree, or may cause a wake-up."""
        sql = (
            "SELECT origin FROM turns WHERE root = ? AND state != 'done' UNION "
            "SELECT origin FROM turns WHERE id IN (SELECT cause FROM inbox WHERE wakes = 1 AND "
            "session IN (SELECT id FROM sessions WHERE root = ?))"
        )
        return set(self._tx.column(sql, root, root))

    def of_session(self, session: SessionRow) -> list[TurnRow]:
        return self._tx.turn_rows(f"{_OF_SESSION} ORDER BY number", session.root, session.id)

    def queued(self, session: SessionRow) -> list[TurnRow]:
        if not session.queued:
            return []
        where = f"{_OF_SESSION} AND state = 'queued' ORDER BY number"
        return self._tx.turn_rows(where, session.root, session.id)

    def latest_done(self, session: SessionRow) -> TurnRow | None:
        where = f"{_OF_SESSION} AND state = 'done' ORDER BY number DESC LIMIT 1"
        return self._first(where, session.root, session.id)

    def first_unfinished_number(self, session: SessionRow) -> int | None:
        sql = f"SELECT min(number) FROM turns WHERE {_OF_SESSION} AND state != 'done'"
        number: int | None = self._tx.value(sql, session.root, session.id)
        return number

    def last_of_chain(self, turn: TurnRow) -> TurnRow:
        """The latest of a turn's retries and wake-ups, or else the turn itself."""
        return self._tx.turn_rows(f"{_OF_CHAIN} ORDER BY number DESC LIMIT 1", *_chain(turn))[0]

    def dispatched_by(self, turn: str) -> list[TurnRow]:
        return self._tx.turn_rows("parent_turn = ? ORDER BY created", turn)

    def ended_calls_of_chain(self, turn: TurnRow) -> list[TurnRow]:
        return self._tx.turn_rows(
            f"parent_turn IN (SELECT id FROM turns WHERE {_OF_CHAIN}) "
            "AND key IS NOT NULL AND state = 'done' ORDER BY created",
            *_chain(turn),
        )

    def queued_under(self, parent: str) -> list[TurnRow]:
        return self._tx.turn_rows("parent = ? AND state = 'queued' ORDER BY created", parent)

    def next_in_line(self, parent: str) -> str | None:
        """The idle child whose turn has been queued longest."""
        known, key = self._tx.known, ("none queued", parent)
        if key not in known:
            sql = "SELECT 1 FROM turns WHERE parent = ? AND state = 'queued' LIMIT 1"
            known[key] = not self._tx.one(sql, parent)
        if known[key]:
            return None
        session: str | None = self._tx.value(
            "SELECT session FROM turns WHERE parent = ? AND state = 'queued' AND "
            "(SELECT running FROM sessions WHERE sessions.id = turns.session) = 0 "
            "ORDER BY created LIMIT 1",
            parent,
        )
        return session

    def jobs(self, parent: str, group: str | None) -> list[TurnRow]:
        """Those of one group, or of all, oldest first, since each last started afresh."""
        where = f"parent = ? AND job_group = coalesce(?, job_group) AND {_CURRENT} ORDER BY created"
        return self._tx.turn_rows(where, parent, group)

    def has_unreported_job(self, parent: str, group: str) -> bool:
        return bool(self._first(f"{_OF_GROUP} AND job_round IS NULL LIMIT 1", parent, group))

    def unfinished_job(self, parent: str, group: str) -> TurnRow | None:
        """A running one rather than a queued one."""
        where = f"{_OF_GROUP} AND state != 'done' ORDER BY state DESC LIMIT 1"
        return self._first(where, parent, group)

    def job_group_names(self, parent: str) -> list[str]:
        sql = "SELECT DISTINCT job_group FROM turns WHERE parent = ? AND job_group IS NOT NULL"
        return self._tx.column(sql, parent)

    def add_usage(self, id: str, usage: Usage) -> None:
        turn = self._tx.find_turn(id)
        assert turn
        total = turn.usage + usage
        turn.input_tokens, turn.output_tokens = total.input_tokens, total.output_tokens
        turn.cached_tokens, turn.requests = total.cached_tokens, total.requests
        turn.reused, turn.saved_usd = total.reused, total.saved_usd
        self._tx.update(turn, usd=total.usd, usd_is_partial=int(total.usd_is_partial))

    def usage_of_tree(self, root: str) -> Usage:
        return _usage(self._tx.one(f"SELECT {_SUMS} FROM turns WHERE root = ?", root))

    def usage_caused_by(self, turn: TurnRow) -> Usage:
        """What one input cost: this turn, its retries and wake-ups, and all they dispatched."""
        session = self._tx.find_session(turn.session)
        if session and not session.children and turn.chain == turn.number == session.turns:
            return (self._tx.find_turn(turn.id) or turn).usage
        row = self._tx.one(
            "WITH RECURSIVE caused (id) AS ("
            f"SELECT id FROM turns WHERE {_OF_CHAIN} UNION ALL "
            "SELECT turns.id FROM turns JOIN caused ON turns.parent_turn = caused.id) "
            f"SELECT {_SUMS} FROM turns WHERE id IN (SELECT id FROM caused)",
            *_chain(turn),
        )
        return _usage(row)

    def note_joined(self, key: str, turn: str, digest: str) -> None:
        sql = "INSERT INTO joined (key, turn, digest) VALUES (?, ?, ?)"
        self._tx.execute(sql, key, turn, digest)

    def joined(self, key: str) -> tuple[str, str | None] | None:
        """The turn that the message with this key joined, and the message's digest if known."""
        row = self._tx.one("SELECT turn, digest FROM joined WHERE key = ?", key)
        return (row[0], row[1]) if row else None

    def _first(self, where: str, *values: Any) -> TurnRow | None:
        return next(iter(self._tx.turn_rows(where, *values)), None)


def _chain(turn: TurnRow) -> tuple[str, str, int, int]:
    return turn.root, turn.session, turn.chain, turn.chain


def _brief(row: Sequence[Any]) -> TurnBrief:
    session, ended, spec, outcome = row[:4]
    inputs, outputs, cached, requests, usd, is_partial, reused, saved = row[4:]
    usage = Usage(inputs, outputs, cached, requests, usd, bool(is_partial), reused, saved)
    decoded = outcome and decode_outcome(outcome)
    return TurnBrief(session, ended, _decode_spec_brief(spec), decoded, usage)


def _usage(sums: Sequence[Any]) -> Usage:
    inputs, outputs, cached, requests = (int(number or 0) for number in sums[:4])
    is_partial = sums[4] is not None and bool(sums[5])
    reused, saved = int(sums[6] or 0), sums[7] or 0
    return Usage(inputs, outputs, cached, requests, sums[4], is_partial, reused, saved)
