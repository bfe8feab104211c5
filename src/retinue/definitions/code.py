"""Definitions name Python code by import path, since code is never stored."""

import importlib
import sys
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from retinue.errors import MissingCode

Code = dict[str, Any]
"""Objects that a caller supplied, under the paths that its definitions use for them."""


def path_of(thing: Any) -> str:
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def register(code: Code, thing: Any, role: str) -> str:
    """Add an object to `code` under a path that imports it only if it imports this very object."""
    path = path_of(thing)
    module, _, attribute = path.partition(":")
    found = reduce(
        lambda o, name: getattr(o, name, None), attribute.split("."), sys.modules.get(module)
    )
    if found is not thing:
        path = f"{path}<{role}>"
    code[path] = thing
    return path


def import_object(path: str, folder: str | None = None) -> Any:
    module, _, attribute = path.partition(":")
    in_script = module == "__main__" and not hasattr(sys.modules[module], attribute.split(".")[0])
    if "<" in attribute or in_script:
        raise MissingCode(
            f'"{path}" cannot be imported. Run this from the program that defines it: pass the '
            "same id to run(), or its agent to Runtime(definitions=[...])."
        )
    if folder:
        search_first(folder, module.partition(".")[0])
    try:
        return reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:
        where = f" from {folder}" if folder else ""
        raise MissingCode(
            f'cannot import "{path}"{where}: {type(error).__name__}: {error}'
        ) from error


def search_first(folder: str, package: str) -> None:
    """Make the folder's modules importable, and refuse to mistake another folder's for one."""
    if folder not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    spec = PathFinder.find_spec(package, [folder])
    if not spec or not spec.origin:
        return
    if package not in sys.modules:
        sys.path.remove(folder)
        sys.path.insert(0, folder)
        return
    loaded = getattr(sys.modules[package], "__file__", None)
    if not loaded or Path(loaded).resolve() != Path(spec.origin).resolve():
        raise MissingCode(
            f'another module named "{package}" is already loaded ({loaded or "built in"}). '
            f"Rename {spec.origin}."
        )
