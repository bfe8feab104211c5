"""What a row of the contract is, and the callers and values that rows share."""

from collections.abc import Callable
from dataclasses import dataclass

from contract import world as make


@dataclass
class Loosely:
    """A spelling whose answer has another shape than the operation's."""

    spelling: object


@dataclass
class Row:
    data: dict
    given: Callable
    allowed: str
    """Callers who get the answer, or have the effect."""
    hidden: str = ""
    """Callers who are told that there is no such thing."""
    apart: str = ""
    """Callers who succeed, but see and change nothing of what was given."""
    refusal: str = "FORBIDDEN"
    """What all the others get."""
    shows: str = "$word"
    effect: Callable | None = None
    python: object = None
    cli: object = None
    mcp: object = None
    rest: object = None
    console: object = None


OWN = "person admin ada backend"
READERS = f"{OWN} reader operator"
WRITERS = f"{OWN} operator"
OTHERS = "bob outsider stranger"
INSIDE = "parent stranger"
EDITORS = "person admin editor"
ID = {"id": "$id"}
HERE = {"folder": "$folder"}
AGENT = {"kind": "agents", "name": "$word"}
NEW_AGENT = {"name": "$word", "model": "small"}


def reading(given=make.finished, **spellings):
    return Row(spellings.pop("data", ID), given, f"{READERS} parent", OTHERS, **spellings)


def steering(given, state, **spellings):
    def effect(world, made):
        return world.state(made["id"]) == state

    fields = {"allowed": f"{WRITERS} parent", "hidden": OTHERS} | spellings
    return Row(ID, given, effect=effect, **fields)


def was_heard(world, made):
    return world.heard(made["word"])
