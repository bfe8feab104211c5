"""Loading plugins, and telling them what every turn of this process does."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from retinue.core.events import Event
from retinue.definitions.code import import_object

GROUP = "retinue.plugins"
logger = logging.getLogger("retinue")

observers: list[Callable[[Any, Event], None]] = []
"""Like a host's own, but for every host. Each is given a `Turn` and one of its events."""


@cache
def load() -> None:
    """Call each installed entry point, and each function that RETINUE_PLUGINS names, once."""
    paths = os.environ.get("RETINUE_PLUGINS", "").replace(",", " ").split()
    if _any_installed():
        from importlib.metadata import entry_points

        paths += [f"{each.module}:{each.attr}" for each in entry_points(group=GROUP)]
    for path in dict.fromkeys(paths):
        try:
            import_object(path)()
        except Exception as error:
            logger.error("the plugin %s did not load: %s", path, error)


def _any_installed() -> bool:
    """Asking `importlib.metadata` would parse the metadata of every package, at every start."""
    for folder in sys.path:
        with suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.endswith("-info") and _names_group(f"{folder or '.'}/{name}"):
                    return True
    return False


def _names_group(package: str) -> bool:
    try:
        with open(f"{package}/entry_points.txt", "rb", buffering=0) as file:
            return GROUP.encode() in file.read()
    except OSError:
        return False
