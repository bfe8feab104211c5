"""What `serve` and `worker` share."""

import re

import click


def _queue_names(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name):
            raise click.BadParameter(f'"{name}" is no name. Give --queue once for each queue.')
    return names


queue_option = click.option(
    "--queue",
    "queues",
    multiple=True,
    metavar="NAME",
    callback=_queue_names,
    help='Take turns from this queue in place of "default". Repeat it for several.',
)
import_option = click.option(
    "--import",
    "imports",
    multiple=True,
    metavar="MODULE",
    help="Import this module or .py file first, for its tools, agents, workflows and hooks.",
)


def prepare_process() -> None:
    import logging
    import resource
    from contextlib import suppress

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with suppress(ValueError):  # each stream and each model request holds a descriptor
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
