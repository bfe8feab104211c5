"""Deleting a tree from the store."""

from retinue.journal.records import SessionRow
from retinue.journal.transaction import Transaction

_BY_SESSION = ("inbox", "room_members")
_BY_ROOT = ("events", "interactions", "turns", "sessions")


def remove_tree(tx: Transaction, root: SessionRow) -> None:
    """The tree must be quiet. Its workspaces and branches are left as they are."""
    tx.execute("DELETE FROM joined WHERE turn IN (SELECT id FROM turns WHERE root = ?)", root.id)
    sessions = "SELECT id FROM sessions WHERE root = ?"
    tx.execute(f"DELETE FROM tree_keys WHERE root IN ({sessions})", root.id)
    for table in _BY_SESSION:
        tx.execute(f"DELETE FROM {table} WHERE session IN ({sessions})", root.id)
    for table in _BY_ROOT:
        tx.execute(f"DELETE FROM {table} WHERE root = ?", root.id)
