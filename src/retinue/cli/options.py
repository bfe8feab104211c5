"""Options that several commands share."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from retinue.core.records import PERMISSION_MODES

F = TypeVar("F", bound=Callable[..., Any])

_CAP_VARIABLES = {"depth": "RETINUE_DISPATCH_DEPTH_CAP", "fanout": "RETINUE_DISPATCH_FANOUT_CAP"}


def _set_app(ctx: click.Context, param: click.Parameter, app: str | None) -> None:
    if app:
        os.environ["RETINUE_APP"] = app


def _limits(ctx: click.Context, param: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    limits = {name: value for name, v in _CAP_VARIABLES.items() if (value := os.environ.get(v))}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f'write NAME=VALUE, as in usd=5, not "{pair}".')
        limits[name] = value
    return limits


def _keys(
    ctx: click.Context, param: click.Parameter, names: Sequence[str]
) -> dict[str, str] | None:
    """A key on the command line would be seen by the machine's other users."""
    if not all(os.environ.get(name) for name in names):
        raise click.BadParameter("name a variable that is set, such as OPENAI_API_KEY.")
    return {name: os.environ[name] for name in names} or None


def _timeout(ctx: click.Context, param: click.Parameter, seconds: float | None) -> float | None:
    """One of many years, such as inf, is no limit."""
    return seconds if seconds is not None and seconds <= 10**9 else None


def _stack(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


app_option = click.option("--app", expose_value=False, callback=_set_app, hidden=True)
json_option = _stack(
    click.option("--json", "as_json", is_flag=True, help="Print JSON."), app_option
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0),
    callback=_timeout,
    metavar="SECONDS",
    help="Stop waiting, with code 124.",
)
override_options = _stack(
    click.option("--model", help="A model's name, or provider:model."),
    click.option("--account", help="The coding-agent account to use, or auto."),
    click.option(
        "--limit",
        "limits",
        multiple=True,
        callback=_limits,
        metavar="NAME=VALUE",
        help="Such as usd=5.",
    ),
    click.option("--permission-mode", type=click.Choice(PERMISSION_MODES)),
    click.option(
        "--batch/--no-batch", default=None, help="Use the provider's batch API, at half the price."
    ),
    click.option(
        "--key",
        "keys",
        multiple=True,
        callback=_keys,
        metavar="VARIABLE",
        help="Run on this variable's key, and on no key that is not named.",
    ),
    click.option(
        "--allow",
        multiple=True,
        metavar="RULE",
        help='Run without asking, as in "shell(pytest *)".',
    ),
    click.option(
        "--deny", multiple=True, metavar="RULE", help='Never run, as in "read_file(.env)".'
    ),
)
turn_options = _stack(
    click.option("--id", help="The same id again resumes this turn or returns its outcome."),
    click.option("--title", default="", help="A name for the session in listings."),
    click.option("--instructions", default="", help="Added to the system prompt, for this turn."),
    override_options,
    click.option(
        "--worktree", is_flag=True, help="Work on a branch, in a git worktree of its own."
    ),
    click.option("--base", metavar="REF", help="As --worktree, from this branch, tag or commit."),
    click.option("--image", "images", multiple=True, metavar="PATH|URL", help="Attach an image."),
    click.option(
        "--file", "files", multiple=True, metavar="PATH|URL", help="Attach a PDF, text or image."
    ),
)
reuse_options = _stack(
    click.option("--reuse", metavar="ID", help="Take from that run all that is the same."),
    click.option(
        "--replay",
        type=click.Path(exists=True, dir_okay=False),
        metavar="FILE",
        help="Take everything from a recording, and fail at the first difference.",
    ),
    click.option(
        "--rerun", multiple=True, metavar="NAME", help="A tool, step or agent to run all the same."
    ),
)


def read_prompt(text: str) -> str:
    """`-` stands for standard input."""
    try:
        return (sys.stdin.buffer.read() if text == "-" else text.encode()).decode("utf-8-sig")
    except UnicodeError:
        source = "standard input" if text == "-" else "the prompt"
        raise click.UsageError(f"{source} is not UTF-8 text.") from None
