"""A new SQLite store is what the migrations make. Run this file to generate its statements again."""

import sqlite3

from retinue.journal import schema
from retinue.journal.sqlite_connection import SqliteConnection

HEAD = "-- Generated from the migrations by: python tests/journal/test_schema.py\n"


def empty_store():
    return sqlite3.connect(":memory:", isolation_level=None, factory=SqliteConnection)


def migrated_store():
    store = empty_store()
    store.execute("CREATE TABLE format (version INTEGER NOT NULL)")
    schema.run_migrations(store, 0)
    return store


def statements():
    rows = migrated_store().execute(
        "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND name != 'format' "
        "AND name NOT LIKE 'sqlite_%' AND name NOT GLOB 'passage_index_*' ORDER BY rowid"
    )
    versions = [f"INSERT INTO format VALUES ({n + 1})" for n in range(schema.VERSION)]
    return HEAD + "".join(f"{sql};\n" for sql in [*(sql for (sql,) in rows), *versions])


def test_a_new_store_is_the_same_as_a_migrated_one():
    new = empty_store()
    schema.migrate(new)

    same = sorted(new.iterdump()) == sorted(migrated_store().iterdump())
    assert same, "run: python tests/journal/test_schema.py"


if __name__ == "__main__":
    schema.LATEST.write_text(statements())
