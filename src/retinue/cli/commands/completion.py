import click
from click.shell_completion import get_completion_class

from retinue.cli.output import out


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, options and ids.

    \b
    In ~/.bashrc:   eval "$(retinue completion bash)"
    In ~/.zshrc:    eval "$(retinue completion zsh)"
    In config.fish: retinue completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    out(completer(ctx.find_root().command, {}, "retinue", "_RETINUE_COMPLETE").source())
