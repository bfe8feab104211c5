"""Procrastinate's tables and jobs."""

import os
from pathlib import Path

import pytest
from procrastinate.schema import SchemaManager
from support.programs import eventually, retinue
from support.server import Server, sent, team
from support.workers import LEFT, Workers, query

MIGRATIONS = sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))


@pytest.fixture(autouse=True)
def cluster(postgres, provider, monkeypatch):
    monkeypatch.setenv("RETINUE_DATABASE_URL", postgres.new_database())
    provider.script["lead"] = ["Done."]


def begin(server):
    team(server, "lead")
    with server.api.stream("POST", "/teams/team/chat", json={"message": "Go."}) as response:
        return next(sent(response.iter_lines())).data["session_id"]


def output(server, id):
    events = sent(server.api.get(f"/sessions/{id}/events?until=quiet").text)
    return [e.data["outcome"]["output"] for e in events if e.data["type"] == "turn_ended"]


def test_the_tables_of_an_older_procrastinate_are_migrated():
    retinue("list")
    older = [file for file in MIGRATIONS if file.name < "03.02"]
    for file in older:
        query(file.read_text())
    query("INSERT INTO queue_format VALUES (%s)", older[-1].name)
    with Server() as server:
        assert output(server, begin(server)) == ["Done."]
        assert query("SELECT migration FROM queue_format") == [(MIGRATIONS[-1].name,)]

        query("UPDATE queue_format SET migration = %s", older[-1].name)
        assert "Stop them first" in retinue("worker", env=os.environ, code=1).stderr
        query("UPDATE queue_format SET migration = '99.00.00_01_next.sql'")
        assert "a newer Procrastinate" in retinue("worker", env=os.environ, code=1).stderr


def test_a_job_whose_worker_was_lost_before_it_took_the_turn_is_delivered_again(tmp_path):
    with Server("--no-worker") as server, Workers(tmp_path) as workers:
        id = begin(server)
        [(lost,)] = query(
            "INSERT INTO procrastinate_workers (last_heartbeat) VALUES ('2000-01-01') RETURNING id"
        )
        query("UPDATE procrastinate_jobs SET status = 'doing', worker_id = %s", lost)
        workers.start()
        assert output(server, id) == ["Done."]
        eventually(lambda: not query(LEFT))
    assert query("SELECT epoch FROM turns") == [(0,)]


def test_a_job_that_is_delivered_twice_runs_its_turn_once(provider, tmp_path):
    with Server("--no-worker") as server, Workers(tmp_path) as workers:
        id = begin(server)
        query(
            "INSERT INTO procrastinate_jobs (queue_name, task_name, args) "
            "SELECT queue_name, task_name, args FROM procrastinate_jobs, generate_series(1, 20)"
        )
        workers.start(count=2)
        assert output(server, id) == ["Done."]
        eventually(lambda: not query(LEFT))
    assert len(provider.requests) == 1
