"""docs/cli.md is made from the commands' own help. Run this file to write it again."""

import inspect
from pathlib import Path

import click

from retinue.cli.group import cli

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
HEAD = """\
# Command line

Standard output carries results alone, and progress goes to standard error. A turn's
[outcome](delegation.md#states-and-outcomes) is the exit code. With `--json` a turn prints as
`{session_id, turn, outcome, output, error, usage}` and a listing as an array. A prompt of `-` is read
from standard input, and a unique prefix of an id is enough. `--app NAME` chooses the namespace, and
`--help` explains each option.

| Command | Does | Options |
|---|---|---|
"""


def rows(group, parent):
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        context = click.Context(command, parent, name)
        is_group = isinstance(command, click.Group)
        if not command.hidden and (not is_group or command.invoke_without_command):
            usage = " ".join(
                [
                    context.command_path.removeprefix("retinue "),
                    *command.collect_usage_pieces(context)[1:],
                ]
            )
            options = [
                p.opts[-1] for p in command.params if isinstance(p, click.Option) and not p.hidden
            ]
            summary = " ".join(inspect.cleandoc(command.help).partition("\n\n")[0].split())
            cells = (f"`{usage}`", summary, " ".join(f"`{option}`" for option in options))
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"
        if is_group:
            yield from rows(command, context)


def reference():
    return HEAD + "".join(rows(cli, click.Context(cli, info_name="retinue")))


def test_the_reference_matches_the_commands():
    assert PAGE.read_text() == reference(), "run: python tests/cli/test_reference.py"


if __name__ == "__main__":
    PAGE.write_text(reference())
