"""Reading the one value that a reply gives: a typed answer, a plan or a route.

A reply that holds anything besides its value may be quoting, drafting or rejecting that value, so
nothing is picked out of it. The model is asked again instead.
"""

import json
import math
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import TypeAdapter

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


def final_json(reply: str, parse_float: Callable[[str], Any] = float) -> tuple[str, Any]:
    """The text of the reply's value, and the value. Raises `ValueError` with what to correct."""
    text = final_text(reply)
    try:
        return text, json.loads(
            text,
            object_pairs_hook=_without_repeats,
            parse_constant=_refuse,
            parse_float=parse_float,
        )
    except (json.JSONDecodeError, RecursionError):
        raise ValueError("it is not JSON alone. Send only JSON: one whole value.") from None


def final_typed(reply: str, adapter: "TypeAdapter[Any]") -> str:
    """The text of the reply's value, if the type takes all of it as it was written.

    No key may be dropped, or a union would turn a faulty member into its emptiest one.
    """
    text, data = final_json(reply, _exact)
    value = adapter.validate_json(text)
    kept = adapter.dump_python(value, by_alias=True, warnings=False)
    if _drops_keys(data, kept) and adapter.validate_json(text, extra="forbid") != value:
        raise ValueError("it fits more than one member of the schema.")
    return text


def _drops_keys(given: Any, kept: Any) -> bool:
    """Raises `ValueError` for a part that the type has made something else of."""
    if isinstance(given, dict):
        if not isinstance(kept, dict):
            return True
        shared = [_drops_keys(value, kept[key]) for key, value in given.items() if key in kept]
        return len(shared) < len(given) or any(shared)
    if isinstance(given, list):
        is_parallel = isinstance(kept, list | tuple) and len(kept) == len(given)
        return not is_parallel or any(list(map(_drops_keys, given, kept)))
    if isinstance(given, bool) and type(kept) in (int, float):
        raise ValueError(f"it has {json.dumps(given)} in place of a number.")
    if isinstance(kept, date) and not hasattr(kept, "hour") and str(given).isdigit():
        raise ValueError(f"it has {given} in place of a date. Write it as YYYY-MM-DD.")
    is_fraction = isinstance(given, Decimal) and isinstance(kept, Decimal | int)
    if is_fraction and given != kept and float(given) == float(kept):
        raise ValueError(f"{given} has too many digits for a JSON number. Send it as a string.")
    return False


def _exact(number: str) -> Decimal:
    if math.isinf(float(number)):
        raise ValueError(f"{number[:80]} is too large a number.")
    return Decimal(number if float(number) else 0)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is no JSON number.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f'it gives the key "{key[:80]}" twice.')
        values[key] = value
    return values
