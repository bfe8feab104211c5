"""Ids for new sessions."""

import os

_LEAST_STEP = 2**40
"""It changes the first six digits, by which people and models may name a session."""
_latest = 0


def new_session_id() -> str:
    """Those of one process rise by random steps from a random start.

    Neighbours share the pages of every index, so a commit writes few pages however large the store.
    """
    global _latest
    _latest = id = (_latest + _LEAST_STEP + _random_bits(43)) % 2**64
    return f"{id:016x}"


def _random_bits(count: int) -> int:
    return int.from_bytes(os.urandom(8)) >> (64 - count)


def _start_anew() -> None:
    global _latest
    _latest = _random_bits(64)


_start_anew()
os.register_at_fork(after_in_child=_start_anew)
