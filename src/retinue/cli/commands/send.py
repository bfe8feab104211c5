import click

from retinue.cli import turns
from retinue.cli.client import call_directly, is_local
from retinue.cli.options import json_option, read_prompt
from retinue.cli.output import out_json, say
from retinue.service import operations


@click.command("send")
@click.argument("id")
@click.argument("text")
@click.option("--image", "images", multiple=True, metavar="PATH|URL", help="Attach an image.")
@click.option(
    "--file", "files", multiple=True, metavar="PATH|URL", help="Attach a PDF, text or image."
)
@json_option
def command(
    id: str, text: str, images: tuple[str, ...], files: tuple[str, ...], as_json: bool
) -> None:
    """Send a message to a session. It is read at the next step, or starts a turn."""
    text = read_prompt(text)
    if is_local() and not call_directly(operations.Locate(id, next=True)).served:
        _send_here(id, text, images, files, as_json)
    turn = turns.give(
        operations.SendMessage(
            session=id, prompt=text, joins=True, images=list(images), files=list(files)
        )
    )
    _acknowledge(turn.session_id, turn.turn, as_json)


def _send_here(
    id: str, text: str, images: tuple[str, ...], files: tuple[str, ...], as_json: bool
) -> None:
    """A tree that began in a foreground process goes on in one."""
    from retinue.cli.foreground import attend
    from retinue.cli.local import with_runtime
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> int:
        session = runtime.session(id)
        root, after = (await session.row()).root, await session.last_seq()
        await session.send(text, images=images, files=files)
        runner = runtime.host.trees.get(root)
        if runner and runner.tasks:  # no other process runs it
            return await attend(session, as_json=as_json, timeout=None, after=after)
        _acknowledge(session.id, session.turn, as_json)
        return 0

    with_runtime(work)


def _acknowledge(id: str, turn: int | None, as_json: bool) -> None:
    out_json({"session_id": id, "turn": turn}) if as_json else say(f"Sent to {id}.")
