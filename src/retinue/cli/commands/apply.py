import json
from pathlib import Path

import click

from retinue.cli.client import call, call_here, is_local
from retinue.cli.options import json_option
from retinue.cli.output import one_line, out, out_json, say
from retinue.service import operations


@click.command("apply")
@click.argument("path", metavar="FILE|DIR")
@click.option("--dry-run", is_flag=True, help="Show the difference and save nothing.")
@click.option(
    "--allow-removals",
    is_flag=True,
    help="Also drop relations, tools and the like that were added since.",
)
@click.option("--replace", is_flag=True, help="Also replace what came from another folder.")
@json_option
def command(path: str, dry_run: bool, allow_removals: bool, replace: bool, as_json: bool) -> None:
    """Save definitions by name, all or none. Those that the file leaves out are kept."""
    from retinue.definitions.bundle import noun

    request = operations.ImportDefinitions(dry_run=dry_run, allow_removals=allow_removals)
    if is_local():
        request.path, request.replace = path, replace
        report = call_here(request)
    else:
        request.source = path
        request.content, warnings = _content(path)
        report = call(request)
        report.warnings[:0] = warnings
    for warning in report.warnings:
        say(f"warning: {warning}")
    if as_json:
        out_json(report)
        return
    if not report.changes:
        say(f"{path} defines nothing.")
    for change in report.changes:
        out(f"{change.action} {noun(change.kind)} {change.name}")
        for each in change.fields if change.action == "update" else ():
            out(f"  {each.field}: {_shown(each.before)} -> {_shown(each.after)}")
    for removal in report.removals:
        out(f"remove {removal}")
    if dry_run:
        say("This was a dry run: nothing was saved.")


def _content(path: str) -> tuple[bytes, list[str]]:
    """What to send a server, and the warnings from reading it."""
    from retinue.definitions.files import read_path

    loaded = read_path(path)
    only_servers = loaded.definitions.to_data().keys() == {"mcp_servers"}
    suffix = Path(path).suffix.lower()
    if Path(path).is_file() and suffix != ".md" and not (suffix == ".json" and only_servers):
        return Path(path).read_bytes(), []  # as it is, so that errors name its lines
    data = loaded.definitions.to_data()
    for definition in (each for kind in data.values() for each in kind):
        definition.pop("folder", None)  # it is a folder of this machine
    return json.dumps(data, ensure_ascii=False).encode(), loaded.warnings


def _shown(value: object) -> str:
    return "unset" if value is None else one_line(json.dumps(value, ensure_ascii=False), 200)
