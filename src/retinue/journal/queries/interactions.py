"""Queries of approvals and forms."""

import msgspec

from retinue.core.interactions import Answer, Interaction, PendingInteraction
from retinue.core.records import SessionRow
from retinue.core.values import to_json
from retinue.journal.queries.sessions import Visible, prefix_range
from retinue.journal.statements import Queries

_decode = msgspec.json.Decoder(Interaction).decode
_decode_answer = msgspec.json.Decoder(Answer).decode


def _read(body: str) -> PendingInteraction:
    return PendingInteraction.of(_decode(body))


class InteractionQueries(Queries):
    def insert(self, app: str, key: str, asked: Interaction) -> None:
        self._tx.execute(
            "INSERT INTO interactions (id, app, root, session, key, created, body) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(asked.id, app, asked.root_id, asked.session_id, key, asked.created, to_json(asked)),
        )

    def with_key(self, session: str, key: str) -> Interaction | None:
        sql = "SELECT body FROM interactions WHERE session = ? AND key = ?"
        body = self._tx.value(sql, session, key)
        return _decode(body) if body else None

    def with_prefix(self, prefix: str, visible: Visible) -> list[PendingInteraction]:
        """At most two, which is enough to tell whether it is ambiguous."""
        if not (ids := prefix_range(prefix)):
            return []
        condition, values = visible.condition()
        sql = (
            "SELECT body FROM interactions WHERE id >= ? AND id <= ? AND EXISTS (SELECT 1 "
            f"FROM sessions WHERE sessions.id = interactions.session AND {condition}) LIMIT 2"
        )
        return list(map(_read, self._tx.column(sql, *ids, *values)))

    def pending(self, visible: Visible) -> list[PendingInteraction]:
        """Oldest first."""
        condition, values = visible.condition()
        if visible.under:
            condition += " AND interactions.root = ?"
            values.append(visible.under.root)
        sql = (
            "SELECT body FROM interactions JOIN sessions ON sessions.id = interactions.session "
            f"WHERE answer IS NULL AND {condition} "
            "ORDER BY interactions.created"
        )
        return list(map(_read, self._tx.column(sql, *values)))

    def pending_under(self, session: SessionRow) -> list[PendingInteraction]:
        return self.pending(Visible(session.app, under=session)) if session.asks else []

    def unanswered_ids(self, session: SessionRow) -> list[str]:
        """Those that this very session asked."""
        sql = "SELECT id FROM interactions WHERE root = ? AND session = ? AND answer IS NULL"
        return self._tx.column(sql, session.root, session.id)

    def asked_since(self, root: str, time: float) -> list[tuple[str, Interaction, Answer | None]]:
        """Each with its key and its answer."""
        sql = "SELECT key, body, answer FROM interactions WHERE root = ? AND created >= ?"
        return [
            (key, _decode(body), _decode_answer(answer) if answer else None)
            for key, body, answer in self._tx.all(sql, root, time)
        ]

    def standing_answers(self, root: str) -> list[Answer]:
        """Those of "always"."""
        sql = "SELECT answer FROM interactions WHERE root = ? AND answer IS NOT NULL"
        answers = map(_decode_answer, self._tx.column(sql, root))
        return [answer for answer in answers if answer.always]

    def answer(self, id: str) -> Answer | None:
        body = self._tx.value("SELECT answer FROM interactions WHERE id = ?", id)
        return _decode_answer(body) if body else None

    def set_answer(self, id: str, answer: Answer) -> None:
        self._tx.execute("UPDATE interactions SET answer = ? WHERE id = ?", to_json(answer), id)
