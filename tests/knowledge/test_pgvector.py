"""Knowledge on a PostgreSQL that has pgvector. PGVECTOR_BIN names the folder of its programs."""

import os

from aiohttp import web
from aiohttp.test_utils import TestServer as Site
from support.postgres import Postgres
from support.programs import need
from support.scripts import write
from support.workers import query

from retinue import Runtime
from retinue.definitions.models import ModelDefinition

SENSES = [("otter", "swimmer"), ("eagle", "flier"), ("mole", "digger")]


async def embed(request):
    texts = (await request.json())["input"]
    vectors = [[0.01 + any(word in text for word in words) for words in SENSES] for text in texts]
    return web.json_response(
        {"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)]}
    )


async def test_vectors_are_compared_by_pgvector(tmp_path, monkeypatch):
    app = web.Application()
    app.router.add_post("/embeddings", embed)
    notes = write(tmp_path / "notes", {f"{name}.txt": f"The {name}." for name, _ in SENSES})
    with Postgres(need(os.environ.get("PGVECTOR_BIN"), "PostgreSQL with pgvector")) as postgres:
        monkeypatch.setenv("RETINUE_DATABASE_URL", postgres.url())
        async with Site(app) as site, Runtime() as runtime:
            address = {"base_url": str(site.make_url("")), "api_key": "none"}
            await runtime.save(
                ModelDefinition(name="e", model="openai:e", kind="embedding", **address)
            )
            collection = await runtime.knowledge("notes", "e")
            await collection.add([notes])
            for name, sense in SENSES:
                assert name in (await collection.search(sense))[0].text

            await collection.add([write(notes, {"mole.txt": "The mole, again."})])
            assert (await collection.search("digger"))[0].text == "The mole, again."
        assert query("SELECT count(*) FROM pg_vectors") == [(3,)]
