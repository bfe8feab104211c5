"""What operations take. A field that is not listed is refused."""

from typing import Annotated

from msgspec import Meta, Struct

Id = Annotated[str, Meta(min_length=1, max_length=1000, pattern="^[^\0]*$")]
Name = Annotated[str, Meta(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]*\Z")]
Folder = Annotated[str, Meta(max_length=4096, pattern="^[^\0]*$")]
Number = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Position = Annotated[int, Meta(ge=0, le=2**62)]
Seconds = Annotated[float, Meta(ge=0, le=10**9)]


class Arguments(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class About(Arguments, kw_only=True):
    id: Id
