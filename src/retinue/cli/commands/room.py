import os

import click

from retinue.cli.client import call
from retinue.cli.options import json_option, read_prompt
from retinue.cli.output import local_time, one_line, out, out_json, plain, say
from retinue.service import operations


@click.group("room")
def command() -> None:
    """Named channels that sessions and people post to and read."""


@command.command("join")
@click.argument("room")
@click.option("--session", metavar="ID", help="Have this session join, in place of you.")
@json_option
def join(room: str, session: str | None, as_json: bool) -> None:
    """Join a room. A session then gets each later post, and is woken by it if it awaits."""
    joined = call(operations.JoinRoom(room, session))
    if as_json:
        out_json(joined)
    elif joined.session_id:
        say(f"{joined.session_id} is in {room}.")
    else:
        say(f"You can post to {room}, and read it with: retinue room read {room}")


@command.command("post")
@click.argument("room")
@click.argument("text")
@click.option("--id", help="The same id again posts nothing more.")
@json_option
def post(room: str, text: str, id: str | None, as_json: bool) -> None:
    """Post to a room. A TEXT of - is read from standard input."""
    posted = call(operations.PostToRoom(room, read_prompt(text), id or os.urandom(16).hex()))
    out_json(posted) if as_json else say(f"Posted to {room}.")


@command.command("read")
@click.argument("room")
@click.option("--after", type=click.IntRange(0), metavar="N", help="Only past this post's number.")
@click.option("-n", "--count", type=click.IntRange(1, 10**9), default=100, show_default=True)
@json_option
def read(room: str, after: int | None, count: int, as_json: bool) -> None:
    """Print a room's latest posts, oldest first."""
    posts = call(operations.ReadRoom(room, after, count))
    if as_json:
        return out_json(posts)
    for each in posts:
        text = plain(each.text).rstrip("\n").replace("\n", "\n    ")
        out(f"{each.seq} {local_time(each.time)} {one_line(each.sender)}: {text}")
    return None if posts else say(f"Nothing in {room}.")
