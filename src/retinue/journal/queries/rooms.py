"""Queries of rooms' posts and members."""

from typing import NamedTuple

from retinue.core.views import RoomPost
from retinue.journal.statements import Queries

_POSTS = "SELECT seq, time, sender, sender_session, body FROM room_messages"
_MEMBER = "app = ? AND room = ? AND session = ?"


class Room(NamedTuple):
    app: str
    name: str


class RoomQueries(Queries):
    def last_seq(self, room: Room) -> int:
        sql = "SELECT max(seq) FROM room_messages WHERE app = ? AND room = ?"
        return self._tx.value(sql, *room) or 0

    def add_member(self, room: Room, session: str, delivered: int) -> None:
        self._tx.execute(
            "INSERT INTO room_members (app, room, session, delivered) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING",
            *(*room, session, delivered),
        )

    def listeners(self, room: Room) -> list[tuple[str, str]]:
        """The root and the id of each member that is mid-turn or awaits."""
        return self._tx.all(
            "SELECT root, session FROM room_members JOIN sessions ON sessions.id = session "
            "WHERE room_members.app = ? AND room = ? AND (awaiting = 1 OR running > 0)",
            *room,
        )

    def with_key(self, room: Room, key: str) -> RoomPost | None:
        row = self._tx.one(f"{_POSTS} WHERE app = ? AND room = ? AND key = ?", *room, key)
        return RoomPost(*row) if row else None

    def add_post(self, room: Room, post: RoomPost, key: str | None, user: str | None) -> int:
        """Returns the `seq` that it gets."""
        cursor = self._tx.execute(
            "INSERT INTO room_messages (app, room, key, sender, sender_session, user_id, time, "
            "body) VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING seq",
            *(*room, key, post.sender, post.session_id, user, post.time, post.text),
        )
        return int(cursor.fetchall()[0][0])

    def posts(self, room: Room, after: int | None, count: int) -> list[RoomPost]:
        """Those past `after`, or else the latest. Oldest first."""
        order = "DESC" if after is None else ""
        sql = f"{_POSTS} WHERE app = ? AND room = ? AND seq > ? ORDER BY seq {order} LIMIT ?"
        return [RoomPost(*row) for row in sorted(self._tx.all(sql, *room, after or 0, count))]

    def take_undelivered(self, room: Room, session: str) -> list[RoomPost]:
        """All that a member has not had. Its cursor moves past them."""
        rows = self._tx.all(
            f"{_POSTS} WHERE app = ? AND room = ? "
            f"AND seq > (SELECT delivered FROM room_members WHERE {_MEMBER}) ORDER BY seq",
            *(*room, *room, session),
        )
        if rows:
            sql = f"UPDATE room_members SET delivered = ? WHERE {_MEMBER}"
            self._tx.execute(sql, rows[-1][0], *room, session)
        return [RoomPost(*row) for row in rows]

    def delete_posts(self, app: str, before: float) -> None:
        self._tx.execute("DELETE FROM room_messages WHERE app = ? AND time <= ?", app, before)

    def delete_posts_of(self, app: str, user: str) -> None:
        self._tx.execute("DELETE FROM room_messages WHERE app = ? AND user_id = ?", app, user)
