"""The keyword arguments that every way of starting a run takes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from retinue.definitions.limits import PERMISSION_MODES, Limits, PermissionMode
from retinue.errors import DefinitionError, suggestion
from retinue.journal.records import Overrides
from retinue.library.collector import OnInteraction


class StartOptions(TypedDict, total=False):
    id: str | None
    """The same id again resumes that run, or returns its stored outcome."""
    retry: bool
    """With `id`: go on with a run that failed or was capped."""
    session: str | None
    """Continue this conversation."""
    images: Sequence[str | Path]
    title: str
    model: str | None
    limits: Limits | Mapping[str, Any] | None
    permission_mode: PermissionMode | None
    account: str | None
    workspace: str | Path | None
    user: str | None
    deps: Any
    chat: bool
    """Let the root answer while its background children work."""


class RunOptions(StartOptions, total=False):
    on_interaction: OnInteraction | None
    timeout: float | None


def check_options(options: Mapping[str, Any], allowed: Any) -> None:
    for name in options.keys() - allowed.__optional_keys__:
        raise TypeError(f'unknown argument "{name}".{suggestion(name, allowed.__optional_keys__)}')
    for name in ("id", "session", "title"):
        if not isinstance(value := options.get(name), str | None):
            hint = " Give its session_id." if hasattr(value, "session_id") else ""
            raise TypeError(f"{name}= takes text, not {type(value).__name__}.{hint}")
    if not isinstance(options.get("timeout"), int | float | None):
        raise TypeError("timeout= takes a number of seconds.")


def overrides_of(options: StartOptions) -> Overrides:
    limits, mode = options.get("limits"), options.get("permission_mode")
    if mode and mode not in PERMISSION_MODES:
        raise DefinitionError(f'no permission mode "{mode}".{suggestion(mode, PERMISSION_MODES)}')
    if not isinstance(model := options.get("model"), str | None):
        raise DefinitionError("model= takes a name here. Give a model object to the Agent.")
    workspace = options.get("workspace")
    return Overrides(
        Limits.parse(limits).given() if limits else {},
        model,
        mode,
        options.get("account"),
        str(Path(workspace).resolve()) if workspace else None,
    )
