"""The trees that have carried one chat, each a fork of the one before.

A tree's row outlives it while the chat has any other, so that its id still names the chat.
"""

from retinue.core.records import SessionRow
from retinue.journal.statements import Queries

_CHAT = "(SELECT chat FROM chat_forks WHERE session = ?)"
_STORED = "chat_forks JOIN sessions ON sessions.id = chat_forks.session"

IS_NEWEST = (
    "NOT EXISTS (SELECT 1 FROM chat_forks AS own JOIN chat_forks AS later ON later.chat = own.chat "
    "AND later.number > own.number JOIN sessions AS fork ON fork.id = later.session "
    "WHERE own.session = sessions.id)"
)
"""Holds for the rows of `sessions` whose place no fork has taken."""


class ChatQueries(Queries):
    def roots(self, session: str) -> list[SessionRow]:
        """Oldest first. There are none unless the chat has been forked."""
        ids = self._tx.column(
            f"SELECT session FROM {_STORED} WHERE chat_forks.chat = {_CHAT} ORDER BY number",
            session,
        )
        return list(filter(None, map(self._tx.find_session, ids)))

    def newest(self, session: str) -> SessionRow | None:
        """None unless the chat has been forked."""
        id = self._tx.value(
            f"SELECT session FROM {_STORED} WHERE chat_forks.chat = {_CHAT} "
            "ORDER BY number DESC LIMIT 1",
            session,
        )
        return self._tx.find_session(id) if id else None

    def next_fork(self, session: str) -> tuple[str, int]:
        """The id of the chat's first tree, and the number that its next fork gets."""
        sql = f"SELECT chat, number FROM chat_forks WHERE chat = {_CHAT} ORDER BY number DESC"
        chat, number = self._tx.one(f"{sql} LIMIT 1", session) or (session, 0)
        return chat, number + 1

    def add(self, chat: str, number: int, fork: str) -> None:
        sql = (
            "INSERT INTO chat_forks (session, chat, number) VALUES (?, ?, 0), (?, ?, ?) "
            "ON CONFLICT DO NOTHING"
        )
        self._tx.execute(sql, chat, chat, fork, chat, number)

    def forget_if_gone(self, session: str) -> None:
        self._tx.execute(
            f"DELETE FROM chat_forks WHERE chat = {_CHAT} AND NOT EXISTS "
            f"(SELECT 1 FROM {_STORED} WHERE chat_forks.chat = {_CHAT})",
            *(session, session),
        )
