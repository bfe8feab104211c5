import click

from retinue.cli.options import json_option


@click.command("tree")
@click.argument("id")
@json_option
def command(id: str, as_json: bool) -> None:
    """Show a session and all below it. Tokens and cost include each row's subtree."""
    from retinue.cli.local import with_runtime
    from retinue.cli.output import out_json, out_table
    from retinue.cli.tree_view import HEADINGS, tree_rows
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> None:
        views = [view.to_data() for view in await runtime.session(id).tree()]
        if as_json:
            out_json(views)
        else:
            out_table([HEADINGS, *tree_rows(views)])

    with_runtime(work)
