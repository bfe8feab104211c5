from typing import TYPE_CHECKING

import click

from retinue.cli.options import app_option, json_option

if TYPE_CHECKING:
    from retinue.library.runtime import Runtime


@click.group("token")
def command() -> None:
    """Create, list and revoke the tokens of the HTTP API."""


@command.command("create")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    required=True,
    help="chat, approve, config, admin, or agents, teams, models, mcp or sessions "
    "with :read or :write. Give as many as you need.",
)
@click.argument("more", nargs=-1, metavar="[SCOPE]...")
@click.option("--name", default="", help="Who it is for. It is recorded with approvals.")
@app_option
def create(scopes: tuple[str, ...], more: tuple[str, ...], name: str) -> None:
    """Print a new token. It cannot be shown again."""
    from retinue.cli.local import with_runtime
    from retinue.cli.output import out
    from retinue.server import tokens

    async def work(runtime: "Runtime") -> None:
        granted = " ".join((*scopes, *more)).replace(",", " ").split()
        out(await tokens.create(runtime.host.journal, runtime.app, granted, name))

    with_runtime(work)


@command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the app's tokens."""
    from dataclasses import asdict

    from retinue.cli.local import with_runtime
    from retinue.cli.output import out_json, out_table, say
    from retinue.server import tokens

    async def work(runtime: "Runtime") -> None:
        found = await runtime.host.journal.read(lambda tx: tokens.listed(tx, runtime.app))
        rows = [(t.id, t.name, " ".join(t.scopes), "yes" if t.revoked else "no") for t in found]
        if as_json:
            out_json([asdict(token) for token in found])
        elif rows:
            out_table([("ID", "NAME", "SCOPES", "REVOKED"), *rows])
        else:
            say("No tokens.")

    with_runtime(work)


@command.command("revoke")
@click.argument("id", metavar="ID|TOKEN")
@app_option
def revoke(id: str) -> None:
    """Make a token useless from now on."""
    from retinue.cli.local import with_runtime
    from retinue.server import tokens

    with_runtime(lambda runtime: tokens.revoke(runtime.host.journal, runtime.app, id))
