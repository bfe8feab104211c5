import click

from retinue.cli.client import call_store
from retinue.cli.options import json_option
from retinue.cli.output import out, out_json
from retinue.service import operations


@click.command("export")
@json_option
def command(as_json: bool) -> None:
    """Print the saved definitions as YAML, without secrets."""
    from retinue.definitions.yaml_writing import to_yaml

    data = call_store(operations.ExportDefinitions())
    out_json(data) if as_json else out(to_yaml(data), end="")
