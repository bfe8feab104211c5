import sys
from pathlib import Path

import click

from retinue.cli.client import call_store
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out, out_json, out_table, say
from retinue.service import operations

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
    report = call_store(operations.AddDocuments(collection, list(paths), embedding_model))
    if as_json:
        out_json(report)
    else:
        counts = f"{len(report.added)} added, {len(report.unchanged)} unchanged"
        say(
            "\n".join(
                [*report.errors, *report.warnings, f"{counts}, {len(report.errors)} left out."]
            )
        )
    sys.exit(int(bool(report.errors)))


@command.command("list")
@click.argument("collection")
@json_option
def list_sources(collection: str, as_json: bool) -> None:
    """List a collection's documents."""
    sources = call_store(operations.ListDocuments(collection))
    rows = [(str(source.passages), one_line(source.name, 300)) for source in sources]
    out_json(sources) if as_json else out_table([("PASSAGES", "DOCUMENT"), *rows])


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
    from retinue.knowledge.collection import citation

    found = call_store(operations.SearchDocuments(collection, query, count, embedding_model))
    if as_json:
        out_json(found)
    elif found:
        out("\n\n".join(f"[{citation(passage)}]\n{passage.text}" for passage in found))
    else:
        say("Nothing matched.")


@command.command()
@click.argument("collection")
@click.argument("document")
def remove(collection: str, document: str) -> None:
    """Remove a document, by its path or its name in the list."""
    call_store(operations.RemoveDocument(collection, document))


@command.command()
@click.argument("name")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def graph(name: str, file: Path) -> None:
    """Store a knowledge graph from YAML or JSON with entity_types and entities."""
    count = call_store(operations.StoreGraph(name, file.read_bytes(), str(file)))
    say(f"Stored {count} entities as {name}.")
