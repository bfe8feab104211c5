import sys

import click

from retinue.cli.client import call_store
from retinue.cli.options import json_option
from retinue.cli.output import out_json, out_table, say
from retinue.errors import DefinitionError
from retinue.service import operations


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
    request = operations.SetVault(name, list(hosts))
    header = header or ("Authorization" if bearer else None)
    if header:
        value = _secret(header)
        request.secrets[header] = f"Bearer {value}" if bearer else value
    elif not hosts:
        raise click.UsageError("give a HEADER, --bearer or --host.")
    call_store(request)


@command.command("list")
@json_option
def list_vaults(as_json: bool) -> None:
    """List the vaults, with their hosts and the names of their headers."""
    saved = call_store(operations.ListDefinitions("vaults", 2**31 - 2)).items
    vaults = [
        {"name": fields["name"], "hosts": fields["hosts"], "headers": list(fields["secrets"])}
        for fields in (each.fields for each in saved)
    ]
    if as_json:
        out_json(vaults)
    elif vaults:
        rows = ((v["name"], ", ".join(v["hosts"]), ", ".join(v["headers"])) for v in vaults)
        out_table([("NAME", "HOSTS", "HEADERS"), *rows])
    else:
        say("No vaults.")


@command.command("remove")
@click.argument("name")
@click.argument("header", required=False)
def remove(name: str, header: str | None) -> None:
    """Remove the vault NAME, or only its HEADER."""
    if header:
        call_store(operations.SetVault(name, secrets={header: None}))
    else:
        call_store(operations.DeleteDefinition("vaults", name))


def _secret(header: str) -> str:
    typed = (
        click.prompt(header, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    )
    value: str = typed.strip()
    if not (value and value.isprintable() and value.isascii()):
        raise DefinitionError("give the secret on standard input, as one line of ASCII text.")
    return value
