"""Copying a SQLite home into PostgreSQL."""

import asyncio
import sqlite3
from contextlib import closing

from support.programs import eventually, retinue, retinue_json
from support.provider import never
from support.server import Server, ok, sent, team
from support.workers import query

from retinue import Runtime
from retinue.testing import call


async def add_knowledge(path):
    async with Runtime() as runtime:
        await (await runtime.knowledge("notes")).add([path])


async def search(text):
    async with Runtime() as runtime:
        return await (await runtime.knowledge("notes")).search(text)


def test_a_home_is_copied_whole_and_its_work_goes_on(
    server, provider, postgres, home, tmp_path, monkeypatch
):
    team(server, "lead", lead=["child"])
    model = {"name": "keyed", "model": "openai-chat:child", "api_key": "sk-literal-0123456789"}
    ok(server.api.post("/models", json=model))
    ok(server.api.patch("/agents/child", json={"model": "keyed"}))
    (tmp_path / "notes.md").write_text("Otters hold hands.\tA back\\slash, and 🦦.")
    asyncio.run(add_knowledge(tmp_path / "notes.md"))
    provider.script = {"lead": [call("spawn_child", task="Go."), "Done."], "child": [never, "Hi."]}
    with server.api.stream("POST", "/teams/team/chat", json={"message": "Go."}) as response:
        id = next(sent(response.iter_lines())).data["session_id"]
    eventually(lambda: provider.asked("child"))

    url = postgres.new_database()
    assert "done twice" in retinue("migrate", url, code=2).stderr
    server.stop()
    monkeypatch.setenv("RETINUE_DATABASE_URL", url)
    counts = retinue_json("migrate")
    assert {"sessions", "events", "definitions", "tokens", "passages"} <= {
        table for table, count in counts.items() if count
    }
    with closing(sqlite3.connect(home / "retinue.db")) as source:
        for table in counts:
            cursor = source.execute(f"SELECT * FROM {table}")
            columns = ", ".join(column[0] for column in cursor.description)
            assert set(query(f"SELECT {columns} FROM {table}")) == set(cursor)
    assert "already holds" in retinue("migrate", code=2).stderr

    (tmp_path / "more.md").write_text("Otters eat urchins.")
    asyncio.run(add_knowledge(tmp_path / "more.md"))
    assert len(asyncio.run(search("otter"))) == 2
    with Server() as moved:
        stream = moved.client(server.admin_token).get(f"/sessions/{id}/events?until=quiet")
        assert list(sent(stream.text))[-1].data["outcome"]["output"] == "Done."
    assert len(provider.asked("lead")) == 2
    assert provider.asked("child")[-1].headers["Authorization"] == "Bearer sk-literal-0123456789"


def test_a_missing_home_or_a_wrong_address_is_named(postgres):
    assert "no store at" in retinue("migrate", postgres.url(), code=2).stderr
    retinue("list")
    asyncio.run(search("anything"))
    assert "postgresql://" in retinue("migrate", "sqlite:///other.db", code=2).stderr
