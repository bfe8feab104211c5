import click

from retinue.cli.options import json_option


@click.command("migrate")
@click.argument("url", envvar="RETINUE_DATABASE_URL")
@json_option
def command(url: str, as_json: bool) -> None:
    """Copy this home's SQLite store into the empty PostgreSQL database at URL.

    URL is RETINUE_DATABASE_URL by default. The home keeps all that it has.
    """
    import asyncio
    from pathlib import Path

    from retinue import settings
    from retinue.cli.output import out_json, say
    from retinue.errors import StoreError, install_command

    try:
        from retinue.journal.copying import copy_store
    except ImportError as error:
        raise StoreError(f"PostgreSQL needs an extra: {install_command('postgres')}") from error

    home = Path(settings.home())
    counts = asyncio.run(copy_store(home / "retinue.db", url))
    if as_json:
        out_json(counts)
        return
    say(f"Copied {sum(counts.values()):,} rows, with {counts['sessions']:,} sessions.")
    say("Set RETINUE_DATABASE_URL for every process.")
    if (key := home / "encryption.key").exists():
        say(f"On other machines, set RETINUE_ENCRYPTION_KEY to the contents of {key}.")
