import os
from typing import Any

import click

from retinue.cli.options import json_option, override_options, timeout_option


@click.command("resume")
@click.argument("id")
@click.option(
    "--from", "source", metavar="MODULE:OBJECT", help="The code of a run that a program started."
)
@override_options
@timeout_option
@json_option
def command(
    id: str, source: str | None, timeout: float | None, as_json: bool, **options: Any
) -> None:
    """Go on with a run that was suspended, crashed, failed or reached a limit."""
    from retinue.cli.foreground import attend
    from retinue.cli.local import with_runtime
    from retinue.cli.output import say
    from retinue.definitions.program import import_target
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> int:
        session = runtime.session(id)
        row, after = await session.row(), await session.last_seq()
        if source:
            runtime.host.shared.code.update(import_target(source, os.getcwd()).program.code)
        if row.busy and any(options.values()):
            say("A turn keeps the settings that it started with, so these options do not apply.")
        if row.busy:
            await session.resume()
        else:
            await session.retry(**options)
        return await attend(session, as_json=as_json, timeout=timeout, after=after)

    with_runtime(work)
