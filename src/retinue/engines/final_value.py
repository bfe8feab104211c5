"""Reading the one value that a reply gives: a typed answer, a plan or a route.

A reply that holds anything besides its value may be quoting, drafting or rejecting that value, so
nothing is picked out of it. The model is asked again instead.
"""

import json
import re
from typing import Any

_REASONING = re.compile(r"\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_FENCED = re.compile(r"```[\w+-]*[ \t]*\r?\n(.*)\n\s*```", re.DOTALL)


def final_text(reply: str) -> str:
    """The reply without the reasoning before it and without a fence around it."""
    start = 0
    while reasoning := _REASONING.match(reply, start):
        start = reasoning.end()
    text = reply[start:].strip()
    if not start and not text.startswith(("{", "[", '"', "`")):
        # Some chat templates write the opening tag themselves, so the reply has only its end.
        text = text.partition("</think>")[2].strip() or text
    fenced = _FENCED.fullmatch(text)
    return fenced[1].strip() if fenced else text


def final_json(reply: str) -> tuple[str, Any]:
    """The text of the reply's value, and the value. Raises `ValueError` with what to correct."""
    text = final_text(reply)
    try:
        return text, json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_refuse)
    except (json.JSONDecodeError, RecursionError):
        raise ValueError("it is not JSON alone. Send only JSON: one whole value.") from None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is no JSON number.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f'it gives the key "{key[:80]}" twice.')
        values[key] = value
    return values
