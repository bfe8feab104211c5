"""Copying a SQLite store into an empty PostgreSQL one, in one transaction."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

from retinue.errors import NotFound, Refused, StoreError
from retinue.journal.backups import TABLES, columns_of
from retinue.journal.connections import connect
from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction


async def copy_store(path: Path, url: str) -> dict[str, int]:
    """Returns the number of rows by table. The source keeps all that it has."""
    if not path.is_file():
        raise NotFound(f"there is no store at {path}. Set RETINUE_HOME to the home to copy.")
    source, target = Journal(f"sqlite:///{path}"), Journal(url)
    if not target.database.shared:
        raise Refused("the address to copy to must be postgresql://HOST/NAME.")
    for journal in (source, target):  # which brings both to the same format
        await journal.open()
        try:
            if journal is source:
                await journal.read(_require_idle)
        finally:
            await journal.close()
    try:
        return await asyncio.to_thread(_copy, path, url)
    except (psycopg.Error, sqlite3.Error) as error:
        raise StoreError(f"nothing was copied: {error}") from error


def _require_idle(tx: Transaction) -> None:
    for root in tx.sessions.busy_roots():
        if tx.is_alive(root.owner):
            raise Refused(
                f"a process is running {root.id}, so its work would be done twice. Stop the "
                'server, or run "retinue daemon stop". Unfinished trees go on after the copy.'
            )


def _copy(path: Path, url: str) -> dict[str, int]:
    with (
        closing(sqlite3.connect(path, isolation_level=None)) as source,
        connect(url, "copy") as target,
        target.transaction(),
    ):
        source.execute("BEGIN")
        tables = [name for (name,) in source.execute(TABLES).fetchall()]
        target.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        target.execute(SQL("LOCK {}").format(SQL(", ").join(map(Identifier, tables))))
        for table in tables:
            if target.execute(SQL("SELECT FROM {} LIMIT 1").format(Identifier(table))).rowcount:
                raise Refused(f"the database already holds {table}. Copy into a new database.")
        counts = {table: _copy_table(source, target, table) for table in tables}
        for table, last in source.execute("SELECT name, seq FROM sqlite_sequence").fetchall():
            sql = "SELECT name FROM pragma_table_info(?) WHERE pk"
            (column,) = source.execute(sql, (table,)).fetchone()
            target.execute(
                "SELECT setval(pg_get_serial_sequence(%s, %s), %s)", (table, column, max(last, 1))
            )
        target.execute(SQL("ANALYZE {}").format(SQL(", ").join(map(Identifier, tables))))
        return counts


def _copy_table(source: sqlite3.Connection, target: psycopg.Connection, table: str) -> int:
    names = columns_of(source, table)
    columns, count = SQL(", ").join(map(Identifier, names)), 0
    rows = source.execute(SQL("SELECT {} FROM {}").format(columns, Identifier(table)).as_string())
    statement = SQL("COPY {} ({}) FROM STDIN").format(Identifier(table), columns)
    try:
        with target.cursor().copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
                count += 1
    except psycopg.DataError as error:
        raise StoreError(f"nothing was copied: row {count + 1} of {table}: {error}") from error
    return count
