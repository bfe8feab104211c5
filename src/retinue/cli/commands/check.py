import click

from retinue.cli.options import json_option


@click.command("check")
@click.argument("path", metavar="FILE|DIR")
@json_option
def command(path: str, as_json: bool) -> None:
    """Check definitions and their imports. It calls no model and needs no key."""
    from retinue.cli.local import with_runtime
    from retinue.cli.output import out, out_json, say
    from retinue.definitions.bundle import KINDS, noun
    from retinue.definitions.checks import unknown_tool_warnings
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> None:
        definitions = await runtime.load(path)
        known = definitions.over(await runtime.saved())
        for definition in definitions.each():
            for warning in unknown_tool_warnings(definition, known):
                say(f"warning: {warning}")
        if as_json:
            hidden = type(definitions).of(
                d.with_secrets(lambda _: "***") for d in definitions.each()
            )
            return out_json({"valid": True, "definitions": hidden.to_data()})
        counts = [(len(definitions.names(kind)), noun(kind)) for kind in KINDS]
        found = ", ".join(f"{n} {name}{'s' * (n > 1)}" for n, name in counts if n)
        return out(f"{path} is valid: {found or 'it defines nothing'}.")

    with_runtime(work)
