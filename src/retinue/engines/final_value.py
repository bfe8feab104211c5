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
from functools import partial
from typing import TYPE_CHECKING, Any

from retinue.core.round_trips import ABSENT, paired, require_distinct, without_repeats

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
            object_pairs_hook=without_repeats,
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
    may_drop_keys = False
    for given, kept in paired(data, value):
        may_drop_keys |= kept is ABSENT
        _require_same(given, kept)
    if may_drop_keys and adapter.validate_json(text, extra="forbid") != value:
        raise ValueError("it fits more than one member of the schema.")
    require_distinct(data, value, partial(adapter.validate_json, text))
    return text


def _require_same(given: Any, kept: Any) -> None:
    """Raises `ValueError` for a number or a truth value that the type has made another thing."""
    if isinstance(given, bool) and type(kept) in (int, float):
        raise ValueError(f"it has {json.dumps(given)} in place of a number.")
    if isinstance(kept, date) and not hasattr(kept, "hour") and str(given).isdigit():
        raise ValueError(f"it has {given} in place of a date. Write it as YYYY-MM-DD.")
    is_fraction = isinstance(given, Decimal) and isinstance(kept, Decimal | int)
    if is_fraction and given != kept and float(given) == float(kept):
        raise ValueError(f"{given} has too many digits for a JSON number. Send it as a string.")


def _exact(number: str) -> Decimal:
    if math.isinf(float(number)):
        raise ValueError(f"{number[:80]} is too large a number.")
    return Decimal(number if float(number) else 0)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is no JSON number.")
