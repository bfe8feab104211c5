"""Queries of the sessions table."""

import re
from dataclasses import dataclass
from typing import Any

from retinue.core.records import SessionRow
from retinue.core.values import searchable
from retinue.journal.queries.chats import IS_NEWEST
from retinue.journal.statements import Queries, marks

_HAS_AGENT = (
    "EXISTS (SELECT 1 FROM sessions AS member "
    "WHERE member.root = sessions.id AND ? IN (member.agent, member.target))"
)
_MENTIONS = (
    "(id LIKE ? ESCAPE '!' OR lower(title || ' ' || target) LIKE ? ESCAPE '!' "
    "OR sessions.search LIKE ? ESCAPE '!' "
    "OR EXISTS (SELECT 1 FROM turns WHERE turns.root = sessions.id "
    "AND turns.session = sessions.id AND turns.search LIKE ? ESCAPE '!'))"
)
OWN_USER = "token:"
"""Begins the name of the user that a token is when it was made for no other."""


@dataclass(frozen=True)
class Visible:
    """Which sessions a query may find: an app's, narrowed by the other fields."""

    app: str
    user: str | None = None
    named_users: bool = False
    """With `user`, also those of every user who is not just a token."""
    under: SessionRow | None = None
    """Only this one and those below it."""
    sponsored: bool = False
    """With `user`, also the trees that checked their runs, which may hold what was blocked."""

    def condition(self) -> tuple[str, list[Any]]:
        """SQL that holds for the rows of `sessions` that are visible, and its values."""
        sql, values = "sessions.app = ?", [self.app]
        if self.user is not None:
            others = (
                f" OR substr(sessions.user_id, 1, 6) != '{OWN_USER}'" if self.named_users else ""
            )
            sql += f" AND (sessions.user_id = ?{others})"
            sql += "" if self.sponsored else " AND sessions.sponsor IS NULL"
            values.append(self.user)
        if self.under:
            sql += " AND sessions.root = ? AND sessions.path LIKE ?"
            values += [self.under.root, f"{self.under.path}%"]
        return sql, values

    def includes(self, session: SessionRow) -> bool:
        is_named = not (session.user_id or OWN_USER).startswith(OWN_USER)
        return (
            session.app == self.app
            and (self.user in (None, session.user_id) or (self.named_users and is_named))
            and (self.user is None or self.sponsored or not session.sponsor)
            and (self.under is None or self.under.id in session.lineage)
        )


@dataclass(frozen=True, kw_only=True)
class SessionFilter:
    """Each field that is set narrows a listing."""

    parent: str | None = None
    """List this session's children, in place of roots."""
    state: str | None = None
    kind: str | None = None
    target: str | None = None
    user: str | None = None
    agent: str | None = None
    """Anywhere in the tree."""
    search: str | None = None
    """Words, each of which is in the id, the title or some task."""
    named: tuple[str, ...] = ()
    """Sessions that the search finds whatever they hold."""
    outcomes: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None
    folder: str | None = None
    """Where the tree was started, or a folder above that."""
    one_per_chat: bool = False
    start: tuple[float, str] | None = None
    """When the first of the page was created, and its id."""


def prefix_range(prefix: str) -> tuple[str, str] | None:
    """The first and the last id that could start so, if any could."""
    return (prefix, prefix.ljust(16, "f")) if prefix.isascii() and prefix.isalnum() else None


class SessionQueries(Queries):
    def insert(self, session: SessionRow) -> None:
        self._tx.insert(session)

    def with_prefix(self, prefix: str, visible: Visible) -> list[SessionRow]:
        """At most two, which is enough to tell whether it is ambiguous."""
        if not (ids := prefix_range(prefix)):
            return []
        condition, values = visible.condition()
        return self._tx.session_rows(f"id >= ? AND id <= ? AND {condition} LIMIT 2", *ids, *values)

    def with_ids(self, ids: list[str]) -> list[SessionRow]:
        """On PostgreSQL only."""
        return self._tx.session_rows("id = ANY(?)", ids)

    def newest(self, visible: Visible, wanted: SessionFilter, limit: int) -> list[SessionRow]:
        condition, values = visible.condition()
        where = [condition] if wanted.parent else [condition, "parent IS NULL"]
        equal = {
            "parent": wanted.parent,
            "state": wanted.state,
            "kind": wanted.kind,
            "target": wanted.target,
            "user_id": wanted.user,
        }
        for column, value in equal.items():
            if value is not None:
                where.append(f"{column} = ?")
                values.append(value)
        if wanted.user is not None and not wanted.parent:
            where.append("sponsor IS NULL")
        if wanted.one_per_chat:
            where.append(IS_NEWEST)
        if wanted.folder:
            below = wanted.folder.rstrip("/") + "/"
            where.append("substr(folder || '/', 1, ?) = ?")
            values += [len(below), below]
        if wanted.agent:
            where.append(_HAS_AGENT)
            values.append(wanted.agent)
        if words := re.sub(r"[!%_]", r"!\g<0>", searchable(wanted.search or "")).split():
            named = f" OR id IN ({marks(len(wanted.named))})" if wanted.named else ""
            where.append(f"({' AND '.join([_MENTIONS] * len(words))}{named})")
            values += [each for word in words for each in (f"{word}%", *[f"%{word}%"] * 3)]
            values += wanted.named
        if wanted.outcomes:
            where.append(f"outcome IN ({marks(len(wanted.outcomes))})")
            values += wanted.outcomes
        for comparison, moment in ((">=", wanted.since), ("<", wanted.until)):
            if moment is not None:
                where.append(f"created {comparison} ?")
                values.append(moment)
        if wanted.start:
            where.append("(created, id) <= (?, ?)")
            values += wanted.start
        sql = f"{' AND '.join(where)} ORDER BY created DESC, id DESC LIMIT ?"
        return self._tx.session_rows(sql, *values, limit)

    def of_tree(self, root: str) -> list[SessionRow]:
        return self._tx.session_rows("root = ?", root)

    def sponsored_by(self, root: str) -> list[SessionRow]:
        """The roots of the trees that this one paid for, and of those that they paid for."""
        found = self._tx.session_rows("sponsor = ? AND parent IS NULL AND id != sponsor", root)
        return [*found, *(below for each in found for below in self.sponsored_by(each.id))]

    def open_under(self, top: SessionRow) -> list[SessionRow]:
        """A session and those below it, apart from the closed ones."""
        where = "root = ? AND closed = 0 AND path LIKE ?"
        return self._tx.session_rows(where, top.root, f"{top.path}%")

    def delegated_children(self, parent: str) -> list[SessionRow]:
        """Oldest first, without a coding agent's own subagents."""
        return self._tx.session_rows("parent = ? AND kind != 'subagent' ORDER BY created", parent)

    def busy_children(self, parent: str) -> list[SessionRow]:
        return self._tx.session_rows("parent = ? AND busy = 1", parent)

    def busy_or_awaiting_children(self, parent: str) -> list[SessionRow]:
        return self._tx.session_rows("parent = ? AND (busy = 1 OR state = 'AWAITING')", parent)

    def conversation(self, parent: str, name: str) -> SessionRow | None:
        where = "parent = ? AND conversation = ? AND closed = 0"
        return next(iter(self._tx.session_rows(where, parent, name)), None)

    def busy_roots(self) -> list[SessionRow]:
        """Of every app, oldest first."""
        return self._tx.session_rows("parent IS NULL AND busy = 1 ORDER BY created")

    def busy_sponsored_roots(self) -> list[SessionRow]:
        where = "sponsor IS NOT NULL AND parent IS NULL AND busy = 1 ORDER BY created"
        return self._tx.session_rows(where)

    def busy_jobs_apart(self) -> list[SessionRow]:
        return self._tx.session_rows("apart = 1 AND busy = 1 ORDER BY created")

    def jobs_owned_by(self, group: str, owner: str, limit: int) -> list[SessionRow]:
        where = "apart = 1 AND parent = ? AND owner = ? LIMIT ?"
        return self._tx.session_rows(where, group, owner, limit)

    def timed_barriers(self, root: str) -> list[tuple[str, float]]:
        """Each session that has one, and its deadline."""
        return self._tx.all(
            "SELECT id, barrier_deadline FROM sessions "
            "WHERE root = ? AND barrier_deadline IS NOT NULL",
            root,
        )

    def overdue_barriers(self) -> list[SessionRow]:
        return self._tx.session_rows("barrier_deadline < ?", self._tx.now)

    def can_move_by_itself(self, root: str) -> bool:
        """Whether some turn of the tree is working, or a timer will end a wait."""
        sql = (
            "SELECT 1 FROM sessions WHERE root = ? AND "
            "((running > 0 AND waiting = 0) OR barrier_deadline IS NOT NULL) LIMIT 1"
        )
        return bool(self._tx.one(sql, root))
