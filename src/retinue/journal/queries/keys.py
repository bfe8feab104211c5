"""The variables that a caller brought, sealed, under the turn that it dispatched."""

from retinue.journal.statements import Queries


class KeyQueries(Queries):
    def keep(self, root: str, origin: str, sealed: str) -> None:
        self._tx.execute(
            "INSERT INTO turn_keys (root, origin, sealed) VALUES (?, ?, ?) "
            "ON CONFLICT (root, origin) DO UPDATE SET sealed = excluded.sealed",
            *(root, origin, sealed),
        )

    def sealed(self, root: str, origin: str) -> str | None:
        sql = "SELECT sealed FROM turn_keys WHERE root = ? AND origin = ?"
        sealed: str | None = self._tx.value(sql, root, origin)
        return sealed

    def of_tree(self, root: str) -> list[str]:
        return self._tx.column("SELECT sealed FROM turn_keys WHERE root = ? ORDER BY origin", root)

    def of_app(self, app: str) -> list[tuple[str, str]]:
        """Each root and what is sealed for it."""
        roots = "SELECT id FROM sessions WHERE app = ?"
        return self._tx.all(f"SELECT root, sealed FROM turn_keys WHERE root IN ({roots})", app)

    def any_in(self, root: str) -> bool:
        return bool(self._tx.one("SELECT 1 FROM turn_keys WHERE root = ? LIMIT 1", root))

    def forget_unneeded(self, root: str) -> None:
        """For a quiet tree. A session that awaits may yet be woken as its last turn's caller."""
        if self.any_in(root):
            self._tx.execute(
                "DELETE FROM turn_keys WHERE root = ? AND origin NOT IN ("
                "SELECT turns.origin FROM sessions JOIN turns ON turns.root = sessions.root "
                "AND turns.session = sessions.id AND turns.number = sessions.turns "
                "WHERE sessions.root = ? AND awaiting = 1)",
                *(root, root),
            )
