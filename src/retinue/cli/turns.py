"""Starting a turn through the thin client, and collecting it."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from retinue.cli.client import call, folder, in_session, is_local
from retinue.cli.output import report_turn, say
from retinue.cli.tree_view import CATCH_UP_SECONDS, Narration
from retinue.core.attachments import Attachment
from retinue.core.results import RunResult
from retinue.core.views import EventPage, TurnRef
from retinue.errors import Refused
from retinue.service import operations

R = TypeVar("R")


def give(request: operations.Task[R]) -> R:
    """Dispatch with this process's folder and variables. A server is sent no variables."""
    if not in_session():  # the id makes it safe to send again when a connection breaks
        request.id = request.id or os.urandom(16).hex()
    if is_local():
        request.environ = dict(os.environ)
    request.images = [Attachment.read(image).as_url() for image in request.images]
    if request.files:
        import asyncio

        from retinue.workspace.given_files import read_files

        request.files = [each.as_named_url() for each in asyncio.run(read_files(request.files))]
    request.folder = _chosen_folder(request.folder) if request.folder else folder()
    return call(request)


def _chosen_folder(path: str) -> str:
    if not is_local() and not in_session():
        raise Refused("a server works in its own folder, so none can be chosen.")
    if not os.path.isdir(found := os.path.realpath(os.path.expanduser(path))):
        raise Refused(f"there is no folder {found}.")
    return found


def is_attended() -> bool:
    """Whether a person sees what this command says, and so can answer."""
    return sys.stderr.isatty() and sys.stdin.isatty() and not in_session()


def collect(turn: TurnRef, timeout: float | None, *, progress: bool = False) -> RunResult:
    wait = operations.Wait(turn.session_id, turn.turn, timeout, is_attended())
    narrator = _Narrator(turn) if progress and not wait.attended else None
    result = None
    try:
        if wait.attended:
            from retinue.cli.attending import attend

            return attend(wait, pages(turn.session_id, turn.turn), progress=progress)
        result = call(wait)
        return result
    except KeyboardInterrupt:
        say(f"\n{how_to_wait(turn.session_id, turn.turn)}")
        sys.exit(130)
    finally:
        if narrator:
            narrator.end(catch_up=result is not None and result.outcome != "pending")


def report(result: RunResult, as_json: bool, *, is_replay: bool = False) -> int:
    code = report_turn(result, as_json, is_replay=is_replay)
    if result.outcome == "pending" and not as_json:
        say(how_to_wait(result.session_id, result.turn))
    return code


def how_to_wait(session: str, turn: int) -> str:
    again = f" --next --after {turn - 1}" if turn > 1 else ""
    return f"The turn is not over. To collect it:\n  retinue wait {session}{again}"


def pages(id: str, turn: int | None = None) -> Iterator[EventPage]:
    """A subtree's events as they happen, until `turn` ends, or else until the subtree is quiet."""
    after = None
    while True:
        page = call(operations.ListEvents(id, after, turn))
        yield page
        if page.over or page.suspended:
            return
        after = page.after


class _Narrator:
    """Says what happens in a turn while its collector waits."""

    def __init__(self, turn: TurnRef) -> None:
        self._narration = Narration()
        self._speaking = threading.Lock()
        self._thread = threading.Thread(target=self._narrate, args=(turn,), daemon=True)
        self._thread.start()

    def end(self, *, catch_up: bool) -> None:
        """Keeping the lock silences it, so that it is not in a write when the process exits."""
        self._thread.join(CATCH_UP_SECONDS if catch_up else 0)
        self._speaking.acquire()

    def _narrate(self, turn: TurnRef) -> None:
        with suppress(Exception):  # the wait itself reports whatever is wrong
            for page in pages(turn.session_id, turn.turn):
                with self._speaking:
                    for each in page.events:
                        if line := self._narration.line(each.agent, each.depth, each.event):
                            say(line)
