import click

from retinue.cli.options import json_option


@click.command("apply")
@click.argument("path", metavar="FILE|DIR")
@click.option("--dry-run", is_flag=True, help="Show the difference and save nothing.")
@json_option
def command(path: str, dry_run: bool, as_json: bool) -> None:
    """Save definitions by name, all or none. Those that the file leaves out are kept."""
    import json

    from retinue.cli.configuring import apply
    from retinue.cli.local import with_runtime
    from retinue.cli.output import one_line, out, out_json, say
    from retinue.definitions.bundle import noun
    from retinue.library.runtime import Runtime

    def shown(value: object) -> str:
        return "unset" if value is None else one_line(json.dumps(value, ensure_ascii=False), 200)

    async def work(runtime: Runtime) -> None:
        report = await apply(runtime, path, dry_run)
        for warning in report["warnings"]:
            say(f"warning: {warning}")
        if as_json:
            return out_json(report)
        if not report["changes"]:
            say(f"{path} defines nothing.")
        for change in report["changes"]:
            out(f"{change['action']} {noun(change['kind'])} {change['name']}")
            for each in change["fields"] if change["action"] == "update" else ():
                out(f"  {each['field']}: {shown(each['before'])} -> {shown(each['after'])}")
        return say("This was a dry run: nothing was saved.") if dry_run else None

    with_runtime(work)
