import click

from retinue.cli.options import json_option


@click.command("export")
@json_option
def command(as_json: bool) -> None:
    """Print the saved definitions as YAML, without secrets."""
    from retinue.cli.configuring import export
    from retinue.cli.local import with_runtime
    from retinue.cli.output import out, out_json
    from retinue.library.runtime import Runtime
    from retinue.server.transfer import to_yaml

    async def work(runtime: Runtime) -> None:
        data = await export(runtime)
        return out_json(data) if as_json else out(to_yaml(data), end="")

    with_runtime(work)
