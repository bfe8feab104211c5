import os
import time
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from retinue.cli.options import json_option, read_prompt
from retinue.cli.output import out_json, out_table, say

if TYPE_CHECKING:
    from retinue.engines.coding.accounts import Account

_ENGINE = click.Choice(["claude", "codex"])


@click.group("auth")
def command() -> None:
    """Keep several accounts for Claude Code and Codex, and see their quotas."""


@command.command()
@click.argument("name")
@click.option("--engine", type=_ENGINE, required=True)
@click.option("--api-key", metavar="KEY", help="- reads standard input, and '${VAR}' a variable.")
@click.option("--base-url", default="", metavar="URL", help="Where the model's API is.")
@click.option(
    "--home",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A folder that the program is already signed in with.",
)
def add(name: str, engine: str, api_key: str | None, base_url: str, home: str | None) -> None:
    """Add an account. With neither a key nor a home, this runs the program's own sign-in."""
    from retinue.engines.coding import accounts
    from retinue.journal.secrets import protect

    account = accounts.new(engine, name)
    if api_key is not None and not (api_key := read_prompt(api_key).strip()):
        raise click.UsageError("the API key is empty.")
    if base_url and not base_url.startswith(("http://", "https://")):
        raise click.UsageError("--base-url must start with http:// or https://.")
    folder = home or str(account.folder / "home")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if not api_key and not home:
        _sign_in(engine, folder)
    accounts.add(account, accounts.Login(folder, protect(api_key) if api_key else "", base_url))
    say(f"Added. To use it: --account {name}")


@command.command()
@click.argument("name")
@click.option("--engine", type=_ENGINE, required=True)
def remove(name: str, engine: str) -> None:
    """Forget an account and its key. Its home, with its login and conversations, stays."""
    from retinue.engines.coding import accounts

    account = accounts.find(engine, name)
    home = account.login.home
    accounts.remove(account)
    say(f"Removed. Its home is still in {home}." if home else "Its readings were removed.")


@command.command("list")
@json_option
def listing(as_json: bool) -> None:
    """List the accounts, and the live sessions on each."""
    rows = [_described(account) for account in _accounts()]
    if as_json:
        out_json(rows)
    else:
        columns = ("engine", "name", "kind", "jobs", "interactive")
        out_table([[c.upper() for c in columns], *([str(r[c]) for c in columns] for r in rows)])


@command.command()
@json_option
def usage(as_json: bool) -> None:
    """Show each quota window as the account's latest session reported it."""
    now = time.time()
    if as_json:
        out_json([_described(a) | {"windows": list(_windows(a, now))} for a in _accounts()])
        return
    rows = [["ENGINE", "NAME", "WINDOW", "USED", "RESETS", "READ"]]
    for account in _accounts():
        rows += [
            [account.engine, account.name, *_cells(window, now)]
            for window in _windows(account, now)
        ] or [[account.engine, account.name, "unknown", "", "", "never"]]
    out_table(rows)


def _accounts() -> Iterator["Account"]:
    from retinue.engines.coding import accounts

    for engine in accounts.ENGINES:
        yield accounts.find(engine, accounts.DEFAULT)
        yield from accounts.added(engine)


def _described(account: "Account") -> dict[str, Any]:
    login = account.login
    return {
        "engine": account.engine,
        "name": account.name,
        "kind": "api-key" if login.api_key else "login" if login.home else "your usual login",
        "home": login.home or None,
        "jobs": account.users("job"),
        "interactive": account.users("interactive"),
    }


def _windows(account: "Account", now: float) -> Iterator[dict[str, Any]]:
    for window in account.windows:
        yield {
            "name": window.name,
            "used_percent": round(window.used * 100, 1),
            "resets_at": window.resets_at,
            "age_seconds": round(now - window.read_at),
        }


def _cells(window: dict[str, Any], now: float) -> list[str]:
    resets = "unknown"
    if at := window["resets_at"]:
        when = f"in {_span(at - now)}" if at > now else "passed"
        resets = f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M} ({when})"
    age = f"{_span(window['age_seconds'])} ago"
    return [window["name"], f"{window['used_percent']:g}%", resets, age]


def _span(seconds: float) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "s"))
    return f"{round(seconds / size)} {unit}"


def _sign_in(engine: str, home: str) -> None:
    import asyncio

    from retinue.engines.coding.vendors import VENDORS
    from retinue.errors import Refused
    from retinue.workspace.boundary import Boundary
    from retinue.workspace.processes import start_process

    vendor = VENDORS[engine]
    desktop = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR")
    env = {name: os.environ[name] for name in desktop if name in os.environ}
    env[vendor.home_variable] = home
    argv = [vendor.executable(), *vendor.login_arguments]

    async def sign_in() -> int:
        async with start_process(
            argv, Boundary(home), stdin=None, stdout=None, stderr=None, env=env, terminal=True
        ) as process:
            return await process.wait()

    if code := asyncio.run(sign_in()):
        raise Refused(f"signing in to {engine} failed with code {code}, so nothing was added.")
