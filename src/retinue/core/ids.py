"""Ids for new sessions."""

import os

_SHOWN = 2**32
"""Lists show an id's first eight digits, which any step of this size changes."""
_latest = int.from_bytes(os.urandom(8))


def new_session_id() -> str:
    """Those of one process rise by random steps from a random start.

    Neighbours share the pages of every index, so a commit writes few pages however large the store.
    """
    global _latest
    _latest = id = (_latest + _SHOWN + int.from_bytes(os.urandom(6)) // 16) % 2**64
    return f"{id:016x}"
