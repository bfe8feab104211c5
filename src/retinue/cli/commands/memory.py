import click

from retinue.cli.client import call_store
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out_json, out_table, say
from retinue.service import operations

_user_option = click.option("--user", help="Without it, the memories of runs that had no user.")


@click.group("memory")
def command() -> None:
    """See and erase what agents remember."""


@command.command("list")
@click.argument("agent")
@click.argument("query", default="")
@_user_option
@json_option
def list_memories(agent: str, query: str, user: str | None, as_json: bool) -> None:
    """List an agent's memories of one user, newest first, or search them."""
    found = call_store(operations.ListMemories(agent, user, query))
    rows = [(memory.id, memory.stored, one_line(memory.text, 4000)) for memory in found]
    out_json(found) if as_json else out_table([("ID", "STORED", "TEXT"), *rows])


@command.command()
@click.argument("agent")
@click.argument("ids", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Forget all about this user.")
@_user_option
def forget(agent: str, ids: tuple[str, ...], everything: bool, user: str | None) -> None:
    """Erase memories."""
    if everything == bool(ids):
        raise click.UsageError("give either ids or --all.")
    say(f"Forgot {call_store(operations.ForgetMemories(agent, list(ids) or None, user))}.")


@command.command()
@click.argument("agent")
@click.option("--to", required=True, metavar="USER", help="Who gets them.")
@_user_option
def move(agent: str, to: str, user: str | None) -> None:
    """Give one user's memories to another."""
    say(f"Moved {call_store(operations.MoveMemories(agent, to, user))}.")
