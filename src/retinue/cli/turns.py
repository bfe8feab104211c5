"""Starting a turn through the thin client, and collecting it."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from retinue.cli.client import call, folder, in_session, is_local
from retinue.cli.output import describe_interaction, how_to_answer, report_turn, say
from retinue.cli.tree_view import event_line

CATCH_UP_SECONDS = 0.08
"""How long a result waits for the last lines of progress."""


def start(operation: str, prompt: str, **options: Any) -> dict[str, Any]:
    """Dispatch with this process's folder and variables. A server is sent no variables."""
    if not in_session():  # the id makes it safe to send again when a connection breaks
        options["id"] = options.get("id") or os.urandom(16).hex()
    if is_local():
        options["environ"] = dict(os.environ)
    if images := options.get("images"):
        from retinue.models.images import image_url

        options["images"] = [image_url(image) for image in images]
    started: dict[str, Any] = call(operation, prompt=prompt, folder=folder(), **options)
    return started


def is_attended() -> bool:
    """Whether a person sees what this command says, and so can answer from another terminal."""
    return sys.stderr.isatty() and sys.stdin.isatty() and not in_session()


def collect(turn: Mapping[str, Any], timeout: float | None, *, progress: bool = False) -> Any:
    id, number, attended = turn["session_id"], turn["turn"], is_attended()
    narrator = _Narrator(id, number, progress, attended) if progress or attended else None
    found = None
    try:
        found = call("wait", id=id, turn=number, timeout=timeout, attended=attended)
        return found
    except KeyboardInterrupt:
        say(f"\n{how_to_wait(turn)}")
        sys.exit(130)
    finally:
        if narrator:
            narrator.end(catch_up=bool(found and found["outcome"] != "pending"))


def report(turn: Mapping[str, Any], as_json: bool) -> int:
    code = report_turn(turn, as_json)
    if turn["outcome"] == "pending" and not as_json:
        say(how_to_wait(turn))
    return code


def how_to_wait(turn: Mapping[str, Any]) -> str:
    again = f" --next --after {turn['turn'] - 1}" if turn["turn"] > 1 else ""
    return f"The turn is not over. To collect it:\n  retinue wait {turn['session_id']}{again}"


def pages(id: str, turn: int | None = None, after: int | None = None) -> Iterator[Any]:
    """A subtree's events as they happen, until `turn` ends, or else until the subtree is quiet."""
    while True:
        yield (page := call("events", id=id, turn=turn, after=after))
        if page["over"] or page["suspended"]:
            return
        after = page["after"]


def how_to_answer_event(event: Mapping[str, Any]) -> str:
    interaction = {"interaction_id": event["interaction"]["id"], **event["interaction"]}
    return f"{describe_interaction(interaction)}\n{how_to_answer(interaction)}"


class _Narrator:
    """Says what happens in a turn, and what a person is asked, while its collector waits."""

    def __init__(self, id: str, turn: int, progress: bool, attended: bool) -> None:
        self._progress, self._attended = progress, attended
        self._speaking = threading.Lock()
        self._thread = threading.Thread(target=self._narrate, args=(id, turn), daemon=True)
        self._thread.start()

    def end(self, *, catch_up: bool) -> None:
        """Keeping the lock silences it, so that it is not in a write when the process exits."""
        self._thread.join(CATCH_UP_SECONDS if catch_up else 0)
        self._speaking.acquire()

    def _narrate(self, id: str, turn: int) -> None:
        with suppress(Exception):  # the wait itself reports whatever is wrong
            for page in pages(id, turn):
                with self._speaking:
                    for line in filter(None, self._lines(page["events"])):
                        say(line)

    def _lines(self, events: list[Any]) -> Iterator[str | None]:
        answered = {event.get("interaction_id") for event in events}
        for event in events:
            if self._attended and event["type"] == "asked":
                if event["interaction"]["id"] not in answered:
                    yield how_to_answer_event(event)
            elif self._progress:
                yield event_line(event["agent"], event["depth"], event)
