import click

from retinue.cli.options import json_option


@click.command("stop")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Abandon a session's work and all below it. Its parent is told."""
    from retinue.cli.local import person, with_runtime
    from retinue.cli.output import out_json, say
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> None:
        session = runtime.session(id)
        stopped = await session.stop(f"{person()} stopped it.")
        if as_json:
            out_json({"session_id": session.id, "stopped": stopped})
        else:
            say(f"Stopped {session.id}." if stopped else f"{session.id} had nothing to stop.")

    with_runtime(work)
