"""Erasing threads from the SQLite files in which Codex indexes and copies its transcripts.

All the sessions of an account share these files. Their tables change between versions of Codex, so
rows are found by the names of their columns.
"""

import json
import sqlite3
from collections.abc import Iterator, Set
from contextlib import closing, contextmanager
from pathlib import Path

from retinue.errors import StoreError

LOCK_SECONDS = 30
_THREAD_COLUMNS = ("id", "thread_id", "parent_thread_id", "child_thread_id")
_COLUMNS = (
    "SELECT tables.name, columns.name FROM sqlite_master AS tables, "
    "pragma_table_info(tables.name) AS columns WHERE tables.type = 'table'"
)
_WITH_DESCENDANTS = (
    "WITH RECURSIVE found(id) AS (SELECT value FROM json_each(?) UNION SELECT child_thread_id "
    "FROM thread_spawn_edges JOIN found ON parent_thread_id = found.id) SELECT id FROM found"
)


def with_subagents(file: Path, threads: Set[str]) -> set[str]:
    with _opened(file) as store:
        if ("thread_spawn_edges", "parent_thread_id") not in store.execute(_COLUMNS).fetchall():
            return set(threads)
        return {id for (id,) in store.execute(_WITH_DESCENDANTS, [json.dumps([*threads])])}


def erase_threads(file: Path, threads: Set[str]) -> None:
    """Their text is then in neither the file nor its log. Codex may have it open meanwhile."""
    ids = json.dumps([*threads])
    with _opened(file) as store:
        for table, column in store.execute(_COLUMNS).fetchall():
            if column in _THREAD_COLUMNS and table.isidentifier():
                among = f"{column} IN (SELECT value FROM json_each(?))"
                store.execute(f'DELETE FROM "{table}" WHERE {among}', [ids])
        store.execute("VACUUM")
        is_busy, *_ = store.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy:
            raise sqlite3.OperationalError("another process is reading it")


@contextmanager
def _opened(file: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(file, LOCK_SECONDS, isolation_level=None)) as store:
            yield store
    except sqlite3.Error as error:
        raise StoreError(
            f"the tree is erased, but Codex's copy in {file} is not: {error}. Remove that file, "
            "with its -wal and -shm, when no session uses the account."
        ) from None
