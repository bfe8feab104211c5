import json
import time
from pathlib import Path

import pytest
from aiohttp import web
from support.documents import write_docx, write_pdf
from support.programs import retinue, retinue_json
from support.trees import relay

from retinue import Agent, DefinitionError, ModelDefinition
from retinue.testing import ScriptedModel, call


async def use(runtime, capability, *calls, name="helper", **options):
    agent = Agent(name, model=ScriptedModel(relay(list(calls))), capabilities=[capability])
    return (await runtime.run(agent, "go", **options)).output.split(" | ")


async def test_memory_lasts_across_sessions_and_is_kept_apart(runtime):
    stored = await use(
        runtime,
        "memory",
        call("memory_store", text="Prefers aisle seats."),
        call("memory_store", text="Is vegan."),
        user="ada",
    )
    recall = call("memory_recall", query="which seat?")
    (found,) = await use(runtime, "memory", recall, user="ada")
    assert "aisle" in found and "vegan" not in found
    assert await use(runtime, "memory", recall, user="bob") == ["No memories."]
    assert await use(runtime, "memory", recall, user="ada", name="other") == ["No memories."]
    assert await use(runtime, "memory", recall) == ["No memories."]

    child = Agent("helper", model=ScriptedModel(relay(recall)), capabilities=["memory"])
    lead = Agent(
        "lead", model=ScriptedModel(relay(call("spawn_helper", task="t"))), delegates=[child]
    )
    assert "aisle" in (await runtime.run(lead, "go", user="ada")).output

    forget = call("memory_forget", id=stored[0].split()[-1].rstrip("."))
    assert "No memory has" in (await use(runtime, "memory", forget, user="bob"))[0]
    assert "aisle" not in (await use(runtime, "memory", forget, recall, user="ada"))[1]
    assert [m["text"] for m in retinue_json("memory", "list", "helper", "--user", "ada")] == [
        "Is vegan."
    ]
    retinue("memory", "forget", "helper", "--user", "ada", "--all")
    assert await use(runtime, "memory", recall, user="ada") == ["No memories."]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_by_default_no_memory_is_pushed_out(runtime):
    later = (call("memory_store", text=f"note {number}") for number in range(501))
    agent = Agent(
        "helper",
        model=ScriptedModel([[call("memory_store", text="peanuts"), *later], "Done."]),
        capabilities=["memory"],
    )
    await runtime.run(agent, "go")
    (found,) = await use(runtime, "memory", call("memory_recall", query="peanuts"))
    assert found.endswith("peanuts")


async def test_the_best_passage_is_found_among_thousands_that_match(runtime):
    collection, filler = await runtime.knowledge("support"), "the parcel was late again " * 40
    tickets = (f"# Ticket {number}\nA refund was asked for. {filler}" for number in range(2500))
    await collection.add_text("tickets", "\n\n".join(tickets))
    await collection.add_text("policy", "Refunds: a refund takes five days.")
    assert sum(source.passages for source in await collection.sources()) > 2500
    for query in ("refund", "refund unheard-of"):
        assert (await collection.search(query))[0].source == "policy"


async def test_memory_keeps_to_its_retention_limits(runtime):
    few = {"type": "memory", "config": {"max_entries": 2}}
    *_, found = await use(
        runtime,
        few,
        *(call("memory_store", text=t) for t in ("one", "two", "three")),
        call("memory_recall"),
    )
    assert [line.split()[-1] for line in found.splitlines()] == ["three", "two"]
    time.sleep(0.01)
    brief = {"type": "memory", "config": {"retention_days": 1e-8}}
    assert await use(runtime, brief, call("memory_recall")) == ["No memories."]


async def test_a_disabled_capability_brings_no_tools_and_a_wrong_one_is_refused(runtime):
    (refused,) = await use(runtime, {"type": "memory", "enabled": False}, call("memory_recall"))
    assert "You have no tool" in refused
    with pytest.raises(DefinitionError, match='Did you mean "max_entries"'):
        Agent("a", capabilities=[{"type": "memory", "config": {"max_entrys": 1}}])


@pytest.fixture
def docs(tmp_path):
    folder = tmp_path / "docs"
    folder.mkdir()
    (folder / "policy.md").write_text(
        "# Policy\n\n## Refunds\nRefunds take five days.\n\n## Pets\nDogs may come to the café.\n"
    )
    (folder / "notes.txt").write_bytes(
        "\ufeff東京タワーの高さは333メートルです。\r\nประเทศไทยมีช้างมาก\r\nहिन्दी भाषा\r\n".encode()
    )
    (folder / "stock.csv").write_text(
        "Stock report\n\nitem;count\n" + "".join(f"widget{i};{i}\n" for i in range(400))
    )
    (folder / "page.html").write_text(
        "<h1>Shipping</h1><script>hidden()</script><p>Parcels leave on Monday.</p>"
    )
    write_pdf(folder / "manual.pdf", "Introduction.", "Hold the lever to calibrate.")
    write_docx(folder / "memo.docx", "The budget was approved.")
    return folder


async def test_every_kind_of_document_is_searched_with_its_source(runtime, docs):
    expected = {
        "how long does a refund take?": "[docs/policy.md, lines 1-4]",
        "CAFE": "## Pets",
        "東京タワーの高さは?": "notes.txt",
        "塔 高": "notes.txt",
        "ช้าง": "notes.txt",
        "भाषा": "notes.txt",
        "widget399": "]\nitem;count\n",
        "parcel": "[docs/page.html, Shipping]",
        "calibration lever": "[docs/manual.pdf, page 2]",
        "budget": "[docs/memo.docx]",
        "hidden": "Nothing matched",
        '" OR * NEAR( \0 ; --': "Nothing matched",
    }
    capability = {"type": "knowledge", "config": {"sources": ["docs"], "top_k": 1}}
    found = await use(
        runtime, capability, *(call("knowledge_search", query=query) for query in expected)
    )
    assert [
        (want, text)
        for want, text in zip(expected.values(), found, strict=True)
        if want not in text
    ] == []

    (docs / "memo.docx").unlink()
    (docs / "policy.md").write_text("Refunds take ten days.")
    found = await use(
        runtime, capability, *(call("knowledge_search", query=q) for q in ("budget", "refunds"))
    )
    assert "Nothing matched" in found[0] and "ten days" in found[1]
    assert await (await runtime.knowledge("another")).search("refunds") == []


def test_a_bad_document_is_named_and_the_others_are_kept(docs):
    (docs / "broken.pdf").write_text("not a PDF")
    (docs / "latin.txt").write_bytes("café".encode("latin-1"))
    with (docs / "huge.txt").open("wb") as file:
        file.truncate(51 * 2**20)
    report = retinue_json("knowledge", "add", "team", docs, "missing.md", code=1)
    assert len(report["added"]) == 6
    causes = [
        "broken.pdf: not readable",
        "huge.txt: larger than",
        "latin.txt: not UTF-8",
        "missing.md: no such file",
    ]
    assert all(cause in error for cause, error in zip(causes, report["errors"], strict=True))
    assert "five days" in retinue("knowledge", "search", "team", "refund").stdout
    retinue("knowledge", "remove", "team", "docs/policy.md")
    assert len(retinue_json("knowledge", "list", "team")) == 5


async def test_a_real_embedding_model_finds_by_meaning(runtime):
    texts = {
        "vet": "Take your puppy to the vet.",
        "tax": "File the return by April.",
        "car": "Change the oil yearly.",
    }
    plain = await runtime.knowledge("home")
    for name, text in texts.items():
        await plain.add_text(name, text)
    assert await plain.search("dog healthcare") == []
    model = ModelDefinition(
        name="mini",
        model="local:Xenova/all-MiniLM-L6-v2",
        kind="embedding",
        default=True,
        embedding_dim=384,
    )
    await runtime.save(model)
    hybrid = await runtime.knowledge("home")
    assert [
        (await hybrid.search(q))[0].source for q in ("dog healthcare", "vehicle upkeep", "April")
    ] == ["vet", "car", "tax"]
    await hybrid.remove("vet")
    assert [passage.source for passage in await hybrid.search("dog healthcare")].count("vet") == 0


async def test_a_providers_embeddings_are_retried_and_charged(
    provider, runtime, aiohttp_embeddings
):
    await runtime.save(
        ModelDefinition(
            name="e",
            model="openai:e",
            kind="embedding",
            base_url=aiohttp_embeddings,
            price={"input": 1e6, "output": 0},
        )
    )
    Path("a.txt").write_text("Only this.")
    capability = {"type": "knowledge", "config": {"sources": ["a.txt"], "embedding_model": "e"}}
    agent = Agent(
        "helper",
        model=ScriptedModel(relay(call("knowledge_search", query="else"))),
        capabilities=[capability],
    )
    result = await runtime.run(agent, "go")
    assert "Only this." in result.output and result.usage.usd == 6


@pytest.fixture
async def aiohttp_embeddings():
    statuses = [503]

    async def embed(request):
        data = [
            {"index": i, "embedding": [1, len(text)]}
            for i, text in enumerate((await request.json())["input"])
        ]
        return web.json_response(
            {"data": data, "usage": {"prompt_tokens": 3}},
            status=statuses.pop() if statuses else 200,
        )

    app = web.Application()
    app.router.add_post("/v1/embeddings", embed)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    await runner.cleanup()


GRAPH = """\
entity_types:
  brand: {type: object, properties: {name: {type: string}}}
  product:
    type: object
    required: [price]
    properties:
      price: {type: number}
      brand: {type: string, x-ref: brand}
entities:
  brand:
    - {id: acme, name: Acme}
  product:
    - {id: anvil, price: 90, brand: acme}
    - {id: rope, price: 5, brand: acme}
"""


async def test_a_graph_is_listed_filtered_and_followed(runtime):
    Path("graph.yaml").write_text(GRAPH)
    retinue("knowledge", "graph", "helper", "graph.yaml")
    types, cheap, one, incoming, outgoing, mistake = await use(
        runtime,
        "knowledge_graph",
        call("graph_list"),
        call("graph_list", type="product", filter={"price": {"lt": 10}, "brand": "acme"}),
        call("graph_get", type="brand", id="acme"),
        call("graph_follow", type="brand", id="acme"),
        call("graph_follow", type="product", id="rope", field="brand"),
        call("graph_list", type="product", filter={"prize": 5}),
    )
    assert json.loads(types)["product"]["count"] == 2
    assert [item["id"] for item in json.loads(cheap)["items"]] == ["rope"]
    assert (
        json.loads(outgoing)["items"][0]["entity"]
        == json.loads(one)
        == {"id": "acme", "name": "Acme"}
    )
    assert [item["entity"]["id"] for item in json.loads(incoming)["items"]] == ["anvil", "rope"]
    assert 'Did you mean "price"' in mistake


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("5, brand: acme", "5, brand: acne", 'graph.yaml:14: no brand has the id "acne"'),
        ("price: 90", "price: lots", "graph.yaml:13: 'lots' is not of type 'number'"),
        ("{type: number}", '{$ref: "#/$defs/gone"}', "must lead to a part of this schema"),
    ],
)
def test_a_wrong_graph_names_its_line(old, new, message):
    Path("graph.yaml").write_text(GRAPH.replace(old, new))
    assert message in retinue("knowledge", "graph", "g", "graph.yaml", code=2).stderr
