"""What every request has, and the bounded values that requests are made of."""

import re
from typing import Annotated, Any, Generic, TypeVar, get_args

from msgspec import Meta, Struct

R = TypeVar("R")

Id = Annotated[str, Meta(min_length=1, max_length=1000, pattern="^[^\0]*$")]
Label = Annotated[str, Meta(max_length=1000, pattern="^[^\0]*$")]
Name = Annotated[str, Meta(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]*$(?!\n)")]
Folder = Annotated[str, Meta(max_length=4096, pattern="^[^\0]*$")]
Number = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Position = Annotated[int, Meta(ge=0, le=2**62)]
Seconds = Annotated[float, Meta(ge=0, le=10**9)]


class Operation(Struct, Generic[R], forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """`R` is what it answers with."""


def name_of(operation: type[Operation[Any]]) -> str:
    """As in an address: `ListSessions` is `list-sessions`."""
    return re.sub("(?<=.)(?=[A-Z])", "-", operation.__name__).lower()


def answer_type(operation: type[Operation[Any]]) -> Any:
    (base,) = vars(operation)["__orig_bases__"]
    return get_args(base)[0]
