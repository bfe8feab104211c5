import click

from retinue.cli.options import app_option


@click.command("mcp")
@app_option
def command() -> None:
    """Offer dispatch, wait, send, follow-up, stop and the tree as MCP tools."""
    from retinue.cli.mcp_server import server

    server.run()
