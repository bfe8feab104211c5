import os
from typing import Any

import click

from retinue.cli.options import app_option, override_options


@click.command("chat")
@click.argument("source", metavar="TARGET|FILE", required=False)
@click.option("--target", help="What to chat with, if the file has several teams or agents.")
@click.option("-c", "--continue", "session", metavar="ID", help="Go on with this conversation.")
@click.option("--title", default="", help="A name for the session in listings.")
@override_options
@app_option
def command(source: str | None, target: str | None, session: str | None, **options: Any) -> None:
    """Chat in the terminal. Children's reports arrive without your typing.

    Type /help for its commands, and /quit or Ctrl-D to leave.
    """
    from retinue.cli.chat import Chat
    from retinue.cli.local import with_runtime
    from retinue.cli.sources import load_target
    from retinue.definitions.models import PROVIDERS
    from retinue.library.runtime import Runtime

    if not source and not session:
        raise click.UsageError("give a TARGET or FILE, or --continue ID.")

    async def work(runtime: Runtime) -> int:
        chosen: Any = source or (await runtime.session(session or "").row()).target
        is_object = ":" in chosen and chosen.partition(":")[0] not in PROVIDERS
        if source and (os.path.isfile(source) or is_object or source.endswith((".yaml", ".yml"))):
            chosen = await load_target(runtime, source, target)
        return await Chat(runtime, chosen, options).run(session)

    with_runtime(work)
