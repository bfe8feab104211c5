"""Each module of `commands/` is one subcommand, imported when it is used."""

import os
from importlib import import_module

import click

from retinue.cli import INTERRUPTED

SECTIONS = {
    "Get started": "init doctor check completion",
    "Give work": "run chat request job launch send resume",
    "Follow it": "list tree watch wait result inspect logs",
    "See what it costs": "usage budgets batches",
    "Answer what waits": "pending approve deny answer",
    "Review and merge code": "diff merge worktrees",
    "Run again": "fork record compare",
    "End work": "stop close discard adopt",
    "Configure": "apply definitions export auth vault knowledge memory",
    "Serve": "serve worker token mcp daemon",
    "Keep and erase": "backup migrate delete forget prune",
    "Work inside a session": "session room",
}
"""Where `--help` lists each command. One that is not named here goes under "Other"."""

_FOR_SESSIONS = (
    *("request", "wait", "result", "session", "job", "room", "send", "stop", "close", "discard"),
    *("list", "tree", "inspect", "watch", "logs", "pending", "mcp", "check"),
    *("diff", "merge", "worktrees"),
    *("usage", "batches"),
)
"""The rest are for people, or would start a tree that the session's caps do not reach."""


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            from retinue.cli.output import out_refusal

            out_refusal("INVALID_REQUEST", error.format_message())
            raise
        except KeyboardInterrupt:  # click would exit with 1, which means that a turn failed
            ctx.exit(INTERRUPTED)

    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(os.path.join(os.path.dirname(__file__), "commands"))
        return sorted(name[:-3] for name in files if name.endswith(".py") and name[0] != "_")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        width = max(map(len, names))
        sections = {title: listed.split() for title, listed in SECTIONS.items()}
        placed = {name for listed in sections.values() for name in listed}
        sections["Other"] = [name for name in names if name not in placed]
        for title, listed in sections.items():
            commands = {name: self.get_command(ctx, name) for name in listed if name in names}
            rows = [
                (name.ljust(width), command.get_short_help_str(200))
                for name, command in commands.items()
                if command and not command.hidden
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (names := self.list_commands(ctx)):
            if ctx.resilient_parsing:
                return None
            from retinue.errors import suggestion

            ctx.fail(f'no command "{cmd_name}".{suggestion(cmd_name, names)}')
        command: click.Command = import_module(f"retinue.cli.commands.{cmd_name}").command
        for argument in command.params if ctx.resilient_parsing else ():
            if isinstance(argument, click.Argument) and argument.name in ("id", "ids"):
                from retinue.cli.completing import complete_id

                argument.shell_complete = complete_id  # type: ignore[method-assign]
        return command


@click.group("retinue", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--app", help="The namespace to work in. Default: RETINUE_APP, else default.")
@click.version_option(package_name="retinue")
@click.pass_context
def cli(ctx: click.Context, app: str | None) -> None:
    """Run trees of AI agents that you can watch, steer, cap and resume."""
    if os.environ.get("RETINUE_SESSION_ID") and ctx.invoked_subcommand not in _FOR_SESSIONS:
        ctx.fail(
            f'only a person can use "{ctx.invoked_subcommand}", and this is a session. '
            'To delegate, use: retinue request TARGET "PROMPT"'
        )
    if app:
        os.environ["RETINUE_APP"] = app
