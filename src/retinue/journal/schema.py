"""Creating and upgrading the tables.

Each folder of `migrations/` is one format version. Its files run in name order, and one named
`*.sqlite.sql` or `*.postgres.sql` runs on that database only. Statements end with a semicolon at
the end of a line.
"""

from pathlib import Path

from retinue.errors import StoreError
from retinue.journal.transaction import Connection

VERSION = 1

_SERIAL = {"sqlite": "INTEGER PRIMARY KEY AUTOINCREMENT", "postgres": "BIGSERIAL PRIMARY KEY"}


def migrate(connection: Connection) -> None:
    """Bring the store up to date. The caller holds a transaction that excludes other processes."""
    connection.execute("CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL)", ())
    found = connection.execute("SELECT max(version) FROM format", ()).fetchone()[0] or 0
    if found > VERSION:
        raise StoreError(
            f"the store has format {found}, and this Retinue reads up to {VERSION}. "
            "Upgrade Retinue. Nothing was changed."
        )
    for version in range(found + 1, VERSION + 1):
        folder = Path(__file__).parent / "migrations" / f"{version:04}"
        for file in sorted(folder.glob("*.sql")):
            if file.suffixes[:-1] in ([], [f".{connection.dialect}"]):
                text = file.read_text("utf-8").replace("{serial}", _SERIAL[connection.dialect])
                for statement in filter(str.strip, text.split(";\n")):
                    connection.execute(statement, ())
        connection.execute("INSERT INTO format (version) VALUES (?)", (version,))
