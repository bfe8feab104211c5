from pathlib import Path
from shlex import quote

import click

from retinue.cli.output import say


@click.command("init")
@click.argument("file", default="team.yaml", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Write a starter team to FILE (team.yaml). It never overwrites."""
    from importlib.resources import files

    try:
        with file.open("xb") as stream:
            stream.write((files("retinue.definitions") / "starter.yaml").read_bytes())
    except OSError as error:
        raise click.UsageError(
            f"cannot write {file}: {error.strerror}. Name another file."
        ) from None
    run = f'retinue run {quote(str(file))} "Why is the sky blue?"'
    say(f"Wrote {file}. Next:\n  retinue doctor\n  {run}")
