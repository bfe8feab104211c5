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


@command.command("login")
@click.argument("name")
@click.argument("url")
@click.option("--client-id", help="For a server that does not register clients by itself.")
@click.option("--client-secret", "has_secret", is_flag=True, help="Ask for that client's secret.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The callback's port.")
@click.option("--sse", is_flag=True, help="The server speaks the older HTTP transport.")
def login(
    name: str, url: str, client_id: str | None, has_secret: bool, port: int, sse: bool
) -> None:
    """Sign in to the MCP server at URL in a browser, and keep the tokens in the vault NAME."""
    import asyncio
    import threading
    import webbrowser

    from retinue.definitions.resources import McpServer
    from retinue.tools.mcp.login import log_in

    def show(address: str) -> None:
        say(f"Sign in at: {address}")
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    given = {"name": name, "url": url, "sse": sse, "oauth_client_id": client_id}
    server = McpServer.parse(given | {"oauth_port": port or None})
    secret = _secret("Client secret") if has_secret else None
    sign_in = asyncio.run(log_in(server, secret, show))
    call_store(operations.SetVault(name, sign_ins={url: sign_in.model_dump_json()}))
    say(f'Signed in. An agent with "vaults: [{name}]" can use this server.')


@command.command("list")
@json_option
def list_vaults(as_json: bool) -> None:
    """List the vaults, with their hosts, the names of their headers and their sign-ins."""
    saved = call_store(operations.ListDefinitions("vaults", 2**31 - 2)).items
    vaults = [
        {"name": fields["name"], "hosts": fields["hosts"], "headers": list(fields["secrets"])}
        | ({"sign_ins": list(fields["sign_ins"])} if fields["sign_ins"] else {})
        for fields in (each.fields for each in saved)
    ]
    if as_json:
        out_json(vaults)
    elif vaults:
        lists = ("hosts", "headers", "sign_ins")
        rows = [[str(v["name"]), *(", ".join(v.get(key, ())) for key in lists)] for v in vaults]
        out_table([("NAME", "HOSTS", "HEADERS", "SIGN-INS"), *rows])
    else:
        say("No vaults.")


@command.command("remove")
@click.argument("name")
@click.argument("header", required=False)
def remove(name: str, header: str | None) -> None:
    """Remove the vault NAME, or only its HEADER. An address in its place removes that sign-in."""
    if header and "://" in header:
        call_store(operations.SetVault(name, sign_ins={header: None}))
    elif header:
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
