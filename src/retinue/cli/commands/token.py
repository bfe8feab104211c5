import os

import click

from retinue.cli.client import call_here, call_store
from retinue.cli.options import app_option, json_option
from retinue.cli.output import local_time, one_line, out, out_json, out_table, say
from retinue.core.views import Token
from retinue.service import operations


@click.group("token")
def command() -> None:
    """Create, list and revoke the tokens of the HTTP API."""


@command.command("create")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    help="chat, approve, users, config, admin, or agents, teams, models, mcp or sessions "
    "with :read or :write. Give as many as you need.",
)
@click.argument("more", nargs=-1, metavar="[SCOPE]...")
@click.option("--name", default="", help="What it is for. It is recorded with approvals.")
@click.option("--user", help="The user that it acts as. By default it is a user of its own.")
@click.option("--expires", metavar="TIME", help="How long it lasts, such as 15m, 1h or 30d.")
@app_option
def create(
    scopes: tuple[str, ...], more: tuple[str, ...], name: str, user: str | None, expires: str | None
) -> None:
    """Print a new token. It cannot be shown again."""
    granted = " ".join((*scopes, *more)).replace(",", " ").split()
    # A shell that has only RETINUE_URL so far is making its first token, on the server's machine.
    send = call_store if os.environ.get("RETINUE_TOKEN") else call_here
    out(send(operations.CreateToken(granted, name, user, expires)).token)


@command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the app's tokens."""
    found = call_store(operations.ListTokens())
    if as_json:
        out_json(found)
    elif found:
        out_table([("ID", "NAME", "USER", "SCOPES", "EXPIRES", "REVOKED"), *map(_row, found)])
    else:
        say("No tokens.")


@command.command("revoke")
@click.argument("id", metavar="ID|TOKEN")
@app_option
def revoke(id: str) -> None:
    """Make a token useless from now on."""
    call_store(operations.RevokeToken(id))


def _row(token: Token) -> tuple[str, ...]:
    expires = local_time(token.expires) if token.expires else "never"
    revoked = "yes" if token.revoked else "no"
    return (
        token.id,
        token.name,
        one_line(token.user or "-"),
        " ".join(token.scopes),
        expires,
        revoked,
    )
