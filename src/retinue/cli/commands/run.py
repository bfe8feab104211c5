from typing import Any

import click

from retinue.cli.client import folder
from retinue.cli.options import (
    json_option,
    reuse_options,
    timeout_option,
    turn_options,
)
from retinue.cli.piping import with_piped_input


@click.command("run")
@click.argument("source", metavar="FILE|MODULE:OBJECT")
@click.argument("task")
@click.option("--target", help="What to run, if the file has several teams or agents.")
@turn_options
@reuse_options
@timeout_option
@json_option
def command(
    source: str, task: str, target: str | None, timeout: float | None, as_json: bool, **options: Any
) -> None:
    """Run a task in this process. A TASK of - is read from standard input."""
    from retinue.cli.foreground import attend
    from retinue.cli.local import with_runtime
    from retinue.cli.sources import load_target
    from retinue.library.recording import Recording
    from retinue.library.runtime import Runtime

    task = with_piped_input(task)
    if replayed := options.pop("replay"):
        if options["reuse"]:
            raise click.UsageError("give --reuse or --replay, not both.")
        options["reuse"] = Recording(replayed)

    async def work(runtime: Runtime) -> int:
        runtime.folder = folder()
        chosen = await load_target(runtime, source, target)
        session = await runtime.start(chosen, task, **options)
        after = await session.turn_seq()
        return await attend(
            session, as_json=as_json, timeout=timeout, after=after, is_replay=bool(replayed)
        )

    with_runtime(work)
