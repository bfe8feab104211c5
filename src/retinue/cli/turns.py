"""Starting a turn through the thin client, and collecting it."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from retinue.cli.client import call, in_session, is_local
from retinue.cli.output import describe_interaction, how_to_answer, report_turn, say


def start(operation: str, prompt: str, **options: Any) -> dict[str, Any]:
    """Dispatch with this process's folder and variables. A server is sent no variables."""
    if not in_session():  # the id makes it safe to send again when a connection breaks
        options["id"] = options.get("id") or os.urandom(16).hex()
    if is_local():
        options["environ"] = dict(os.environ)
    if images := options.get("images"):
        from retinue.models.images import image_url

        options["images"] = [image_url(image) for image in images]
    started: dict[str, Any] = call(operation, prompt=prompt, folder=os.getcwd(), **options)
    return started


def is_attended() -> bool:
    """Whether a person sees what this command says, and so can answer from another terminal."""
    return sys.stderr.isatty() and sys.stdin.isatty() and not in_session()


def collect(turn: Mapping[str, Any], timeout: float | None, *, progress: bool = False) -> Any:
    id, number, attended = turn["session_id"], turn["turn"], is_attended()
    try:
        with _narrated(id, number, progress, attended):
            return call("wait", id=id, turn=number, timeout=timeout, attended=attended)
    except KeyboardInterrupt:
        say(f"\n{how_to_wait(turn)}")
        sys.exit(130)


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


@contextmanager
def _narrated(id: str, turn: int, progress: bool, attended: bool) -> Iterator[None]:
    if not progress and not attended:
        yield
        return
    import threading

    from retinue.cli.tree_view import event_line

    def narrate() -> None:
        with suppress(Exception):  # the wait itself reports whatever is wrong
            for page in pages(id, turn):
                answered = {event.get("interaction_id") for event in page["events"]}
                for event in page["events"]:
                    if attended and event["type"] == "asked":
                        if event["interaction"]["id"] not in answered:
                            say(how_to_answer_event(event))
                    elif progress and (line := event_line(event["agent"], event["depth"], event)):
                        say(line)

    narrator = threading.Thread(target=narrate, daemon=True)
    narrator.start()
    yield
    narrator.join(0.05)
