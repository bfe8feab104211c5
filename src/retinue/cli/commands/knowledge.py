from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from retinue.cli.options import json_option
from retinue.cli.output import one_line, out, out_json, out_table, say

if TYPE_CHECKING:
    from retinue.library.runtime import Runtime

_model_option = click.option("--embedding-model", help="By default, the saved default, if any.")


@click.group("knowledge")
def command() -> None:
    """Keep the documents and graphs that agents search. A collection is named for its agent."""


@command.command()
@click.argument("collection")
@click.argument("paths", nargs=-1, required=True)
@_model_option
@json_option
def add(
    collection: str, paths: tuple[str, ...], embedding_model: str | None, as_json: bool
) -> None:
    """Add text, Markdown, CSV, HTML, PDF and Word files, or folders of them."""
    from retinue.cli.local import with_runtime

    async def work(runtime: "Runtime") -> int:
        report = await (await runtime.knowledge(collection, embedding_model)).add(paths)
        if as_json:
            out_json(asdict(report))
        else:
            counts = f"{len(report.added)} added, {len(report.unchanged)} unchanged"
            say("\n".join([*report.errors, f"{counts}, {len(report.errors)} left out."]))
        return int(bool(report.errors))

    with_runtime(work)


@command.command("list")
@click.argument("collection")
@json_option
def list_sources(collection: str, as_json: bool) -> None:
    """List a collection's documents."""
    from retinue.cli.local import with_runtime

    async def work(runtime: "Runtime") -> None:
        sources = await (await runtime.knowledge(collection)).sources()
        if as_json:
            out_json([asdict(source) for source in sources])
        else:
            out_table(
                [
                    ("PASSAGES", "DOCUMENT"),
                    *((str(s.passages), one_line(s.name, 300)) for s in sources),
                ]
            )

    with_runtime(work)


@command.command()
@click.argument("collection")
@click.argument("query")
@click.option("-n", "--count", type=click.IntRange(1, 1000), default=5, show_default=True)
@_model_option
@json_option
def search(
    collection: str, query: str, count: int, embedding_model: str | None, as_json: bool
) -> None:
    """Show what an agent would find."""
    from retinue.cli.local import with_runtime
    from retinue.tools.capabilities.knowledge import citation

    async def work(runtime: "Runtime") -> None:
        found = await (await runtime.knowledge(collection, embedding_model)).search(query, count)
        if as_json:
            out_json([{"source": p.source, "place": p.place, "text": p.text} for p in found])
        elif found:
            out("\n\n".join(f"[{citation(passage)}]\n{passage.text}" for passage in found))
        else:
            say("Nothing matched.")

    with_runtime(work)


@command.command()
@click.argument("collection")
@click.argument("document")
def remove(collection: str, document: str) -> None:
    """Remove a document, by its path or its name in the list."""
    from retinue.cli.local import with_runtime
    from retinue.errors import NotFound

    async def work(runtime: "Runtime") -> None:
        documents = await runtime.knowledge(collection)
        if not (
            await documents.remove(document)
            or await documents.remove(str(Path(document).resolve()))
        ):
            raise NotFound(f'"{collection}" has no document {document}.')

    with_runtime(work)


@command.command()
@click.argument("name")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def graph(name: str, file: Path) -> None:
    """Store a knowledge graph from YAML or JSON with entity_types and entities."""
    from retinue.cli.local import with_runtime
    from retinue.definitions.capabilities import GraphConfig
    from retinue.definitions.graphs import Graph
    from retinue.definitions.yaml_text import read_yaml
    from retinue.errors import DefinitionError
    from retinue.tools.capabilities.graph import store_graph

    GraphConfig.parse({"graph": name})
    document = read_yaml(file.read_bytes(), str(file))
    try:
        config = GraphConfig.parse(document.data)
        Graph(config).check()
    except DefinitionError as error:
        raise DefinitionError(
            replace(p, place=document.place(p.path)) for p in error.problems
        ) from None

    async def work(runtime: "Runtime") -> None:
        await runtime.host.journal.write(
            f"graph {name}", lambda tx: store_graph(tx, runtime.app, name, config)
        )
        say(f"Stored {sum(map(len, config.entities.values()))} entities as {name}.")

    with_runtime(work)
