import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from retinue.cli.options import json_option

if TYPE_CHECKING:
    from retinue.definitions.bundle import Definitions
    from retinue.definitions.resources import Vault
    from retinue.journal.transaction import Transaction


@click.group("vault")
def command() -> None:
    """Keep secrets that Retinue adds to its own requests. They cannot be read back."""


@command.command("set")
@click.argument("name")
@click.argument("header", required=False)
@click.option("--host", "hosts", multiple=True, help="Send it only here. Replaces earlier hosts.")
@click.option("--bearer", is_flag=True, help="Send the value as Authorization: Bearer VALUE.")
def set_secret(name: str, header: str | None, hosts: tuple[str, ...], bearer: bool) -> None:
    """Store the value of HEADER, read from standard input or asked for, in the vault NAME."""
    from retinue.definitions.resources import Vault
    from retinue.errors import DefinitionError
    from retinue.journal.secrets import seal

    secrets = {}
    if header := header or ("Authorization" if bearer else None):
        asked = sys.stdin.isatty()
        value = (
            click.prompt(header, hide_input=True, err=True) if asked else sys.stdin.read()
        ).strip()
        if not (value and value.isprintable() and value.isascii()):
            raise DefinitionError("give the secret on standard input, as one line of ASCII text.")
        secrets[header] = seal(f"Bearer {value}" if bearer else value)
    elif not hosts:
        raise click.UsageError("give a HEADER, --bearer or --host.")

    def change(saved: "Definitions") -> Vault:
        old = saved.find(Vault, name) or Vault.parse({"name": name})
        if not (hosts or old.hosts):
            raise DefinitionError("a vault needs a host to send its secrets to. Add --host.")
        given = {"hosts": list(hosts or old.hosts), "secrets": _without(old, header) | secrets}
        return Vault.parse(old.to_data() | given)

    _save(change)


@command.command("list")
@json_option
def list_vaults(as_json: bool) -> None:
    """List the vaults, with their hosts and the names of their headers."""
    from retinue.cli.local import with_runtime
    from retinue.cli.output import out_json, out_table, say
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> None:
        vaults = (await runtime.saved()).vaults
        if as_json:
            out_json([{"name": v.name, "hosts": v.hosts, "headers": [*v.secrets]} for v in vaults])
        elif vaults:
            rows = ((v.name, ", ".join(v.hosts), ", ".join(v.secrets)) for v in vaults)
            out_table([("NAME", "HOSTS", "HEADERS"), *rows])
        else:
            say("No vaults.")

    with_runtime(work)


@command.command("remove")
@click.argument("name")
@click.argument("header", required=False)
def remove(name: str, header: str | None) -> None:
    """Remove the vault NAME, or only its HEADER."""
    from retinue.definitions.resources import Vault
    from retinue.errors import NotFound, suggestion
    from retinue.journal import catalog

    def change(saved: "Definitions") -> Vault:
        old = saved.get(Vault, name)
        if (kept := _without(old, header)) == old.secrets:
            raise NotFound(f'"{name}" has no header "{header}".{suggestion(header or "", kept)}')
        return old.model_copy(update={"secrets": kept})

    _save(change) if header else _write(lambda tx, app: catalog.delete(tx, app, "vaults", name))


def _without(vault: "Vault", header: str | None) -> dict[str, str]:
    return {n: value for n, value in vault.secrets.items() if n.lower() != (header or "").lower()}


def _save(change: "Callable[[Definitions], Vault]") -> None:
    from retinue.definitions.bundle import Definitions
    from retinue.journal import catalog

    _write(
        lambda tx, app: catalog.save(tx, app, Definitions.of([change(catalog.current(tx, app))]))
    )


def _write(change: "Callable[[Transaction, str], None]") -> None:
    from retinue.cli.local import with_runtime
    from retinue.journal import catalog
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> None:
        app = runtime.app
        await runtime.host.journal.write(catalog.lock(app), lambda tx: change(tx, app))

    with_runtime(work)
