import click


@click.command("serve")
@click.option("--host", "address", default="127.0.0.1", show_default=True, help="Where to listen.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8420, show_default=True, help="0 picks one."
)
def command(address: str, port: int) -> None:
    """Serve the HTTP API. Every request needs a token: see "retinue token create"."""
    import asyncio
    import logging
    import resource
    from contextlib import suppress

    from retinue.cli.output import say
    from retinue.server.serving import serve, tcp_socket

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with suppress(ValueError):  # each stream and each model request holds a descriptor
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    listener = tcp_socket(address, port)
    url = f"http://{f'[{address}]' if ':' in address else address}:{listener.getsockname()[1]}"
    asyncio.run(serve(listener, ready=lambda _: say(f"Listening on {url}")))
