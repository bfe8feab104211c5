"""The `retinue` command. Each module of `commands/` is one subcommand, imported when it is used."""

import os
import sys
from importlib import import_module

import click

USAGE_ERROR = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(os.path.join(os.path.dirname(__file__), "commands"))
        return sorted(name[:-3] for name in files if name.endswith(".py") and name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (names := self.list_commands(ctx)):
            from retinue.errors import suggestion

            ctx.fail(f'no command "{cmd_name}".{suggestion(cmd_name, names)}')
        command: click.Command = import_module(f"{__name__}.commands.{cmd_name}").command
        return command


@click.group("retinue", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--app", help="The namespace to work in. Default: RETINUE_APP, else default.")
@click.version_option(package_name="retinue")
def cli(app: str | None) -> None:
    """Run trees of AI agents that you can watch, steer, cap and resume."""
    if app:
        os.environ["RETINUE_APP"] = app


def main() -> None:
    try:
        cli()
    except Exception as error:
        from retinue.cli.output import say
        from retinue.errors import RetinueError, StoreError

        if not isinstance(error, RetinueError):
            raise
        say(f"retinue: {error}")
        sys.exit(1 if isinstance(error, StoreError) else USAGE_ERROR)
