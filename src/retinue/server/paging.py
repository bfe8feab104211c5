"""One page of a list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None = None


def page_of(rows: list[T], limit: int, cursor_of: Callable[[T], str]) -> Page[T]:
    """`rows` were read with one to spare. The next page starts at that one."""
    return Page(rows[:limit], cursor_of(rows[limit]) if len(rows) > limit else None)
