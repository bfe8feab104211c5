from typing import Any

import click

from retinue.cli.client import call_store
from retinue.cli.options import json_option
from retinue.cli.output import local_time, one_line, out_json, out_table, say
from retinue.core.views import CatalogEntry
from retinue.errors import NotFound, Refused, suggestion
from retinue.service import operations


@click.group("definitions", invoke_without_command=True)
@json_option
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """List the saved definitions, and the folder that each came from."""
    if ctx.invoked_subcommand:
        return
    found = call_store(operations.ListCatalog())
    if as_json:
        out_json(found)
    elif found:
        out_table([("KIND", "NAME", "VERSION", "SAVED", "FROM"), *map(_row, found)])
    else:
        say("Nothing is saved. To save a file's definitions: retinue apply FILE")


@command.command("remove")
@click.argument("name", metavar="[KIND/]NAME")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Delete a saved definition, unless another needs it."""
    known = {f"{each.kind}/{each.name}": each for each in call_store(operations.ListCatalog())}
    found = [full for full, each in known.items() if name in (full, each.name)]
    if not found:
        hint = suggestion(name, {each.name for each in known.values()})
        raise NotFound(f'no definition named "{name}".{hint}')
    if len(found) > 1:
        raise Refused(f'several are named "{name}". Write one of: {", ".join(found)}')
    entry = known[found[0]]
    kind: Any = entry.kind
    call_store(operations.DeleteDefinition(kind, entry.name, entry.version))
    out_json(entry) if as_json else say(f"Removed {found[0]}.")


def _row(entry: CatalogEntry) -> tuple[str, ...]:
    origin = one_line(entry.origin or "-", 200)
    return (entry.kind, entry.name, str(entry.version), local_time(entry.updated_at), origin)
