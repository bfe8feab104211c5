from typing import TYPE_CHECKING

import click

from retinue.cli.options import json_option
from retinue.cli.output import one_line, out_json, out_table, say

if TYPE_CHECKING:
    from retinue.journal.transaction import Transaction
    from retinue.library.runtime import Runtime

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
    from retinue.cli.local import with_runtime
    from retinue.tools.capabilities.memory import Memories

    async def work(runtime: "Runtime") -> None:
        memories = Memories.of(runtime.app, agent, user)
        found = await runtime.host.journal.read(lambda tx: memories.recall(tx, query, 10**9))
        if as_json:
            out_json([{"id": m.source, "stored": m.place, "text": m.text} for m in found])
        else:
            out_table(
                [
                    ("ID", "STORED", "TEXT"),
                    *((m.source, m.place, one_line(m.text, 4000)) for m in found),
                ]
            )

    with_runtime(work)


@command.command()
@click.argument("agent")
@click.argument("ids", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Forget all about this user.")
@_user_option
def forget(agent: str, ids: tuple[str, ...], everything: bool, user: str | None) -> None:
    """Erase memories."""
    from retinue.cli.local import with_runtime
    from retinue.errors import NotFound
    from retinue.tools.capabilities.memory import Memories

    if everything == bool(ids):
        raise click.UsageError("give either ids or --all.")

    async def work(runtime: "Runtime") -> None:
        shelf = Memories.of(runtime.app, agent, user).shelf

        def erase(tx: "Transaction") -> int:
            names = set(ids) or {source.name for source in shelf.sources(tx)}
            for name in names:
                if not shelf.remove(tx, name):
                    raise NotFound(f'no memory "{name}". Check the agent and --user.')
            return len(names)

        say(f"Forgot {await runtime.host.journal.write(shelf.token, erase)}.")

    with_runtime(work)
