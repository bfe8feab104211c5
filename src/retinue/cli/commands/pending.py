import click

from retinue.cli.options import json_option


@click.command("pending")
@json_option
def command(as_json: bool) -> None:
    """List the approvals and forms that wait for a person, at any depth."""
    from retinue.cli.local import with_runtime
    from retinue.cli.output import describe_interaction, how_to_answer, out, out_json, say
    from retinue.library.results import interaction_data
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> None:
        found = [interaction_data(each) for each in await runtime.interactions()]
        if as_json:
            return out_json(found)
        for each in found:
            out(f"{describe_interaction(each)}\n{how_to_answer(each)}")
        return None if found else say("Nothing is waiting.")

    with_runtime(work)
