"""Which of an earlier tree's replies, steps and outcomes a tree has taken. Each is taken once."""

from retinue.journal.statements import Queries


class ReuseQueries(Queries):
    def taken(self, root: str) -> dict[str, str]:
        """The turn that has each piece of work."""
        return dict(self._tx.all("SELECT work, turn FROM taken WHERE root = ?", root))

    def take(self, root: str, work: str, turn: str) -> None:
        """It changes nothing if some turn has it."""
        sql = "INSERT INTO taken (root, work, turn) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._tx.execute(sql, root, work, turn)

    def taker(self, root: str, work: str) -> str | None:
        sql = "SELECT turn FROM taken WHERE root = ? AND work = ?"
        turn: str | None = self._tx.value(sql, root, work)
        return turn

    def children_by_key(self, parent: str) -> dict[str, str]:
        """By the digest of each call that gave one work."""
        sql = "SELECT key, session FROM turns WHERE parent = ? AND key IS NOT NULL"
        return {key.rpartition("/")[2]: session for key, session in self._tx.all(sql, parent)}

    def is_moving_under(self, root: str, path: str) -> bool:
        """Whether a session below this one works, rather than waits."""
        sql = "SELECT 1 FROM sessions WHERE root = ? AND state = 'RUNNING' AND path LIKE ? LIMIT 1"
        return bool(self._tx.one(sql, root, f"{path}/%"))
