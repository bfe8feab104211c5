"""Adding what is piped into a command to its prompt."""

import os
import select
import stat
import sys
from contextlib import suppress
from pathlib import Path

import click

from retinue.cli.client import in_session
from retinue.cli.options import read_prompt
from retinue.cli.output import say

QUIET_SECONDS = 1
MAX_BYTES = 10_000_000


def with_piped_input(prompt: str) -> str:
    """A prompt of `-` is the input alone."""
    if prompt == "-" or not _is_for_us():
        return read_prompt(prompt)
    content = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES or b"\0" in content:
        raise click.UsageError("standard input must be text of at most 10 MB. Try --file.")
    piped = content.decode("utf-8-sig", "replace").rstrip("\r\n")
    prompt = read_prompt(prompt)
    return f"{prompt}\n\n<stdin>\n{piped}\n</stdin>" if piped.strip() else prompt


def _is_for_us() -> bool:
    """Not the input of a calling script, which `while read` or the script itself goes on with."""
    if not sys.stdin:
        return False
    ours = os.fstat(0)
    if not (
        stat.S_ISFIFO(ours.st_mode) or stat.S_ISREG(ours.st_mode) or stat.S_ISSOCK(ours.st_mode)
    ):
        return False
    parent, is_inherited, is_a_shells = Path(f"/proc/{os.getppid()}"), in_session(), False
    with suppress(OSError):
        is_inherited = os.path.samestat(ours, (parent / "fd/0").stat())
        is_a_shells = is_inherited and (parent / "exe").readlink().name.endswith("sh")
    if is_inherited and in_session():  # where it is the session's own prompt
        return False
    if is_a_shells:
        if _has_unread_bytes():
            say("Standard input is the calling script's. To add it: cat | retinue ...")
        return False
    if select.select([0], [], [], QUIET_SECONDS)[0]:
        return True
    if is_inherited or stat.S_ISSOCK(ours.st_mode):  # a program that has merely left it open
        say(f"Nothing came on standard input in {QUIET_SECONDS} s, so it is not read.")
        return False
    say("Waiting for the end of standard input. To go without it, add: </dev/null")
    return True


def _has_unread_bytes() -> bool:
    import fcntl
    import termios

    return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
