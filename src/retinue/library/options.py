"""The keyword arguments that every way of starting a run takes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypedDict

from typing_extensions import TypeVar

from retinue.core.attachments import FileSource
from retinue.core.records import PERMISSION_MODES, PermissionMode
from retinue.core.views import MessageView
from retinue.definitions.limits import Limits
from retinue.errors import DefinitionError, suggestion
from retinue.host.waiter import OnInteraction
from retinue.library.declaration import as_list
from retinue.library.recording import Recording

Deps = TypeVar("Deps", default=Any)


class OverrideOptions(TypedDict, total=False):
    model: str | None
    limits: Limits | Mapping[str, Any] | None
    permission_mode: PermissionMode | None
    account: str | None
    allow: Sequence[str]
    deny: Sequence[str]
    batch: bool | None
    """Send model requests through the provider's batch API, at half the price."""
    keys: Mapping[str, str] | None
    """Provider keys by variable. The tree then uses none of the process's."""


class StartOptions(OverrideOptions, Generic[Deps], total=False):
    id: str | None
    """The same id again resumes that run, or returns its stored outcome."""
    retry: bool
    """With `id`: go on with a run that failed or was capped."""
    session: str | None
    """Continue this conversation."""
    history: Sequence[Mapping[str, Any] | MessageView]
    """Begin with this conversation: Chat Completions messages, or another session's."""
    instructions: str
    """Added to the system prompt, for this turn."""
    images: Sequence[str | Path]
    files: Sequence[FileSource]
    title: str
    workspace: str | Path | None
    worktree: bool
    base: str | None
    """Work in a git worktree, which starts from this branch, tag or commit."""
    user: str | None
    deps: Deps
    chat: bool
    """Let the root answer while its background children work."""
    reuse: str | Recording | None
    """A run to take all that is the same from, or a recording to replay."""
    rerun: Sequence[str]
    """The tools, steps and agents that do their work again all the same."""


class RunOptions(StartOptions[Deps], total=False):
    on_interaction: OnInteraction | None
    timeout: float | None


def check_options(options: Mapping[str, Any], allowed: Any) -> None:
    if not options:
        return
    for name in options.keys() - allowed.__optional_keys__:
        raise TypeError(f'unknown argument "{name}".{suggestion(name, allowed.__optional_keys__)}')
    for name in ("id", "session", "title", "instructions"):
        if not isinstance(value := options.get(name), str | None):
            hint = " Give its session_id." if hasattr(value, "session_id") else ""
            raise TypeError(f"{name}= takes text, not {type(value).__name__}.{hint}")
    if not isinstance(reused := options.get("reuse"), str | Recording | None):
        hint = "Give its session_id." if hasattr(reused, "session_id") else "A file is a Recording."
        raise TypeError(f"reuse= takes the id of a run, not {type(reused).__name__}. {hint}")
    if options.get("history") and options.get("session"):
        raise TypeError("history= begins a new session, so it cannot go with session=.")
    if not isinstance(options.get("timeout"), int | float | None):
        raise TypeError("timeout= takes a number of seconds.")


def listed(options: Mapping[str, Any], name: str) -> list[Any]:
    return as_list(options[name]) if options.get(name) else []


def history_of(options: StartOptions) -> list[Any]:
    if not (given := options.get("history")):
        return []
    if isinstance(given, str | Mapping):
        raise TypeError('history= takes a list, as in [{"role": "user", "content": "Hi."}].')
    return [each.to_chat() if isinstance(each, MessageView) else each for each in given]


def _keys(given: Any) -> dict[str, str] | None:
    if given is None:
        return None
    is_text = isinstance(given, Mapping) and all(
        isinstance(text, str) for pair in given.items() for text in pair
    )
    if not is_text:
        raise TypeError('keys= takes text by variable, as in {"OPENAI_API_KEY": key}.')
    return dict(given)


def choices_of(options: OverrideOptions) -> dict[str, Any]:
    """As the fields of a request."""
    limits, mode, model = (
        options.get("limits"),
        options.get("permission_mode"),
        options.get("model"),
    )
    if mode and mode not in PERMISSION_MODES:
        raise DefinitionError(f'no permission mode "{mode}".{suggestion(mode, PERMISSION_MODES)}')
    if not isinstance(model, str | None):
        raise DefinitionError("model= takes a name here. Give a model object to the Agent.")
    return {
        "limits": limits.given() if isinstance(limits, Limits) else limits or {},
        "model": model,
        "permission_mode": mode,
        "account": options.get("account"),
        "allow": listed(options, "allow"),
        "deny": listed(options, "deny"),
        "batch": options.get("batch"),
        "keys": _keys(options.get("keys")),
        "worktree": bool(options.get("worktree")),
        "base": options.get("base"),
    }
