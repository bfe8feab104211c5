"""Procrastinate's tables in the store: making and upgrading them, and adding jobs in a commit."""

from pathlib import Path
from typing import Any

import psycopg
from procrastinate import App, SyncPsycopgConnector
from procrastinate.exceptions import ConnectorException

from retinue.errors import StoreError
from retinue.journal.connections import connect, lock_id

TASK = "retinue.offer"

_app = App(connector=SyncPsycopgConnector())
"""It is never opened: each call is given a connection."""


def queue_name(name: str) -> str:
    return f"retinue:{name}"


def defer(connection: "psycopg.Connection[Any]", offers: list[tuple[str, str]]) -> None:
    """Add a job for each queue and ticket, in the connection's open transaction."""
    jobs = [
        _app.configure_task(TASK, queue=queue_name(queue), queueing_lock=ticket).make_new_job(
            ticket=ticket
        )
        for queue, ticket in offers
    ]
    try:
        _app.job_manager.batch_defer_jobs(jobs, connection=connection)
    except ConnectorException as error:
        raise error.__cause__ or error from None


def install(url: str, owner: str, *, is_alone: bool) -> None:
    """Bring the tables to the installed Procrastinate's version. Each step is one transaction."""
    files = sorted(Path(_app.schema_manager.get_migrations_path()).glob("*.sql"))
    try:
        with connect(url, owner) as connection:
            connection.execute("SELECT pg_advisory_lock(%s)", (lock_id("queue schema"),))
            found = connection.execute("SELECT migration FROM queue_format").fetchone()
            if not found:
                _apply(connection, _app.schema_manager.get_schema(), files[-1].name)
                return
            if found[0] > files[-1].name:
                raise StoreError(
                    "a newer Procrastinate has upgraded this database. Upgrade it here."
                )
            for file in (file for file in files if file.name > found[0]):
                if not is_alone:
                    raise StoreError(
                        "this Procrastinate must upgrade its tables, which the running servers and "
                        "workers could not use afterwards. Stop them first."
                    )
                _apply(connection, file.read_text("utf-8"), file.name)
    except psycopg.Error as error:
        raise StoreError(f"cannot set up Procrastinate's tables: {error}") from error


def _apply(connection: "psycopg.Connection[Any]", sql: str, migration: str) -> None:
    with connection.transaction():
        connection.execute(sql.encode())
        connection.execute("DELETE FROM queue_format")
        connection.execute("INSERT INTO queue_format VALUES (%s)", (migration,))
