"""Copying either database, as of one moment, into a new SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from retinue.errors import StoreError
from retinue.journal import schema
from retinue.journal.sqlite import file_of
from retinue.journal.sqlite_connection import SqliteConnection

TABLES = (
    "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' "
    "AND name NOT LIKE 'sqlite_%' AND name != 'format' ORDER BY name"
)
"""Full-text indexes have the types virtual and shadow. Each database builds its own."""


def copy_to_file(url: str, path: Path) -> tuple[int, int]:
    """Returns the number of trees, and of those that were live.

    A live tree goes on in the original, so its copy would do the same work again. It is marked to
    wait for a person.
    """
    path.touch(0o600)
    try:
        with closing(sqlite3.connect(path, isolation_level=None, factory=SqliteConnection)) as copy:
            if source := file_of(url):
                with closing(sqlite3.connect(source)) as original:
                    original.execute("VACUUM INTO ?", (str(path),))
            else:
                _copy_postgres(url, copy)
            live = copy.execute(
                "UPDATE sessions SET restored = 1, owner = NULL, placed = 0 "
                "WHERE parent IS NULL AND busy = 1"
            ).rowcount
            copy.execute("PRAGMA journal_mode = WAL")
            (trees,) = copy.execute("SELECT count(*) FROM sessions WHERE parent IS NULL").fetchone()
    except sqlite3.Error as error:
        raise StoreError(f"no backup was made: {error}.") from error
    return trees, live


def columns_of(store: sqlite3.Connection, table: str) -> list[str]:
    """`pragma_table_info` leaves generated columns out."""
    return [name for (name,) in store.execute("SELECT name FROM pragma_table_info(?)", (table,))]


def _copy_postgres(url: str, copy: SqliteConnection) -> None:
    import psycopg

    from retinue.journal.connections import connect

    copy.execute("BEGIN")
    schema.migrate(copy)
    try:
        with connect(url, "backup") as original, original.transaction():
            original.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            original.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            for (table,) in copy.execute(TABLES).fetchall():
                names = columns_of(copy, table)
                columns, marks = ", ".join(names), ", ".join("?" * len(names))
                with original.cursor("backup") as rows:
                    rows.execute(f"SELECT {columns} FROM {table}".encode())
                    copy.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows)
    except psycopg.Error as error:
        raise StoreError(f"no backup was made: {error}") from error
    copy.execute("COMMIT")
