import click

from retinue.cli.options import json_option, read_prompt


@click.command("send")
@click.argument("id")
@click.argument("text")
@click.option("--image", "images", multiple=True, metavar="PATH|URL", help="Attach an image.")
@json_option
def command(id: str, text: str, images: tuple[str, ...], as_json: bool) -> None:
    """Send a message to a session. It is read at the next step, or starts a turn."""
    from retinue.cli.foreground import attend
    from retinue.cli.local import with_runtime
    from retinue.cli.output import out_json, say
    from retinue.library.runtime import Runtime

    text = read_prompt(text)

    async def work(runtime: Runtime) -> int:
        session = runtime.session(id)
        root, after = (await session.row()).root, await session.last_seq()
        await session.send(text, images=images)
        if (tree := runtime.host.trees.get(root)) and tree.tasks:  # no other process runs it
            return await attend(session, as_json=as_json, timeout=None, after=after)
        if as_json:
            out_json({"session_id": session.id, "turn": session.turn})
        else:
            say(f"Sent to {session.id}.")
        return 0

    with_runtime(work)
