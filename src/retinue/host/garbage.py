"""Less frequent cycle collection: at import, in Retinue's own servers, and while a wide tree runs.

Thousands of sessions in flight are thousands of live objects that no collection can free. At
Python's default threshold, scanning them takes a fifth of a wide tree's CPU time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLD = 50_000
WIDE = 64
"""With fewer turns running in one tree, an application's collector is left alone."""
_DEFAULTS = (700, 2000)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """An application that chose its own threshold keeps it."""
    before = gc.get_threshold()
    if before[0] not in _DEFAULTS:
        yield
        return
    gc.set_threshold(THRESHOLD, *before[1:])
    try:
        yield
    finally:
        if gc.get_threshold()[0] == THRESHOLD:
            gc.set_threshold(*before)


@contextmanager
def collecting_once() -> Iterator[None]:
    """For an import, which keeps all that it makes. Python would scan that three times."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect(1)
