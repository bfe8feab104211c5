import click

from retinue.cli.serving import import_option, prepare_process, queue_option


@click.command("serve")
@click.option("--host", "address", default="127.0.0.1", show_default=True, help="Where to listen.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8420, show_default=True, help="0 picks one."
)
@click.option(
    "--allow-host", "names", multiple=True, metavar="NAME", help="A host name of the console."
)
@click.option("--no-worker", is_flag=True, help="Leave all turns to workers. Needs PostgreSQL.")
@queue_option
@import_option
def command(
    address: str,
    port: int,
    names: tuple[str, ...],
    no_worker: bool,
    queues: tuple[str, ...],
    imports: tuple[str, ...],
) -> None:
    """Serve the console and the HTTP API, which needs a token: see "retinue token create"."""
    import asyncio

    from retinue import settings
    from retinue.cli.output import say
    from retinue.cluster.starting import served_host
    from retinue.console.app import mount
    from retinue.console.guard import SignInLink
    from retinue.server.serving import serve, tcp_socket

    if no_worker and queues:
        raise click.UsageError("a server with --no-worker takes no --queue.")
    prepare_process()
    host = served_host(() if no_worker else queues or None, imports)
    listener = tcp_socket(address, port)
    url = f"http://{f'[{address}]' if ':' in address else address}:{listener.getsockname()[1]}"
    link = SignInLink(settings.app())
    local = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    asyncio.run(
        serve(
            listener,
            host=host,
            extend=lambda app: mount(app, link, [address, *names]),
            ready=lambda _: say(f"Listening on {url}\nConsole: {local}{link.path}"),
        )
    )
