import click

from retinue.cli.serving import import_option, prepare_process, queue_option


@click.command("worker")
@queue_option
@import_option
def command(queues: tuple[str, ...], imports: tuple[str, ...]) -> None:
    """Run turns for the servers that share the PostgreSQL at RETINUE_DATABASE_URL."""
    import asyncio
    import signal

    from retinue.cli.output import say
    from retinue.cluster.starting import served_host

    queues = queues or ("default",)

    async def work() -> None:
        host, stop = served_host(queues, imports), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await host.open()
        try:
            say(f"Taking turns from: {', '.join(queues)}")
            await stop.wait()
            await host.drain()
        finally:
            await host.close()

    prepare_process()
    asyncio.run(work())
