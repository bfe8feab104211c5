"""Creating and upgrading the tables.

Each folder of `migrations/` is one format version, and its files run in name order. One named
`*.sqlite.sql` or `*.postgres.sql` runs on that database only. Statements end with a semicolon at
the end of a line. A Python file has a function `migrate(connection)`, which rewrites stored values.

SQLite reads its whole schema again for each column that is added, so a new store on it is made from
`latest.sqlite.sql`, which `tests/journal/test_schema.py` generates from the migrations.
"""

from importlib import import_module
from pathlib import Path

from retinue.errors import StoreError
from retinue.journal.statements import Connection

VERSION = 2
MIGRATIONS = Path(__file__).with_name("migrations")
LATEST = MIGRATIONS / "latest.sqlite.sql"
_WORDS = {
    "sqlite": {"{serial}": "INTEGER PRIMARY KEY AUTOINCREMENT", "{keyed}": "WITHOUT ROWID"},
    "postgres": {"{serial}": "BIGSERIAL PRIMARY KEY", "{keyed}": ""},
}


def migrate(connection: Connection) -> None:
    """Bring the store up to date.

    The caller holds one transaction, which excludes other processes. So a migration that is cut
    short leaves the store as it was.
    """
    connection.execute("CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL)", ())
    found = connection.execute("SELECT max(version) FROM format", ()).fetchone()[0] or 0
    if found > VERSION:
        raise StoreError(
            f"the store has format {found}, and this Retinue reads up to {VERSION}. "
            "Upgrade Retinue. Nothing was changed."
        )
    if 0 < found < VERSION:
        _require_unused(connection)
    if not found and connection.dialect == "sqlite":
        _run_statements(connection, LATEST)
    else:
        run_migrations(connection, found)


def run_migrations(connection: Connection, found: int) -> None:
    """Those after the version that was `found`."""
    for version in range(found + 1, VERSION + 1):
        folder = MIGRATIONS / f"{version:04}"
        for file in sorted(folder.iterdir()):
            if file.suffix == ".sql":
                _run_statements(connection, file)
            elif file.suffix == ".py" and found:  # a new store has no values to rewrite
                module = f"{__package__}.migrations.{folder.name}.{file.stem}"
                import_module(module).migrate(connection)
        connection.execute("INSERT INTO format (version) VALUES (?)", (version,))


def _run_statements(connection: Connection, file: Path) -> None:
    if file.suffixes[:-1] in ([], [f".{connection.dialect}"]):
        text = file.read_text("utf-8")
        for mark, words in _WORDS[connection.dialect].items():
            text = text.replace(mark, words)
        for statement in filter(str.strip, text.split(";\n")):
            connection.execute(statement, ())


def _require_unused(connection: Connection) -> None:
    """An older process could not store what its running turns do, so their work would be lost."""
    if users := connection.other_users():
        raise StoreError(
            f"an older Retinue is still running on this store ({', '.join(users[:5])}), so it "
            "cannot be upgraded yet. End that server, worker, daemon or program with SIGTERM. Its "
            "unfinished trees go on after the upgrade."
        )
