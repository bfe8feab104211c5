import os
import sys

import click

from retinue.cli import turns
from retinue.cli.client import call, is_local
from retinue.cli.options import json_option, read_prompt, timeout_option
from retinue.cli.output import say
from retinue.service import operations


@click.command("fork")
@click.argument("id")
@click.option(
    "--step",
    type=click.IntRange(1, 2**31 - 1),
    required=True,
    metavar="N",
    help="The request to go on from, as `inspect --requests` numbers it.",
)
@click.option("--message", help="In place of that turn's task, or added before that request.")
@click.option("--model", help="A model's name, or provider:model.")
@click.option(
    "--target",
    metavar="NAME|FILE|MODULE:OBJECT",
    help="The agent to go on as. A file gives the one with the session's own name.",
)
@click.option(
    "--from", "source", metavar="MODULE:OBJECT", help="The code of a run that a program started."
)
@timeout_option
@json_option
def command(
    id: str,
    step: int,
    message: str | None,
    model: str | None,
    target: str | None,
    source: str | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Run a tree again, with one session going its own way from one of its requests."""
    message = None if message is None else read_prompt(message)
    if not is_local():
        turn = call(operations.Fork(id, step, message, model, target, os.urandom(16).hex()))
        say(f"Session {turn.session_id}.")
        sys.exit(turns.report(turns.collect(turn, timeout, progress=True), as_json))

    from retinue.cli.foreground import attend
    from retinue.cli.local import with_runtime
    from retinue.cli.sources import load_target
    from retinue.definitions.program import import_target
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> int:
        session = runtime.session(id)
        if source:
            runtime.host.shared.code.update(import_target(source, os.getcwd()).program.code)
        is_source = target and (os.path.exists(target) or ":" in target)
        name = (await session.row()).agent
        chosen = await load_target(runtime, target, name) if target and is_source else target
        fork = await session.fork(step, message=message, model=model, target=chosen)
        return await attend(fork, as_json=as_json, timeout=timeout, after=0)

    with_runtime(work)
