from typing import TYPE_CHECKING

import click

from retinue.cli.options import json_option

if TYPE_CHECKING:
    from retinue.tools.inventory import Inventory


@click.command("check")
@click.argument("path", metavar="FILE|DIR")
@json_option
def command(path: str, as_json: bool) -> None:
    """Check definitions, a plugin or a skill, and say what each agent ends up with.

    It calls no model and needs no key.
    """
    from dataclasses import asdict
    from pathlib import Path

    from retinue.cli.local import with_runtime
    from retinue.cli.output import out, out_json, say
    from retinue.definitions.bundle import KINDS, noun
    from retinue.library.runtime import Runtime
    from retinue.service.checking import check_path

    async def work(runtime: Runtime) -> int:
        checked = await check_path(runtime.caller(), Path(path))
        definitions, valid = checked.definitions, not checked.left_out
        for warning in checked.warnings:
            say(f"warning: {warning}")
        if as_json:
            hidden = type(definitions).of(
                d.with_secrets(lambda _: "***") for d in definitions.each()
            )
            agents = [asdict(each) for each in checked.inventories]
            report = {"valid": valid, "definitions": hidden.to_data(), "agents": agents}
            out_json(report | {"warnings": checked.warnings})
        else:
            counts = [(len(definitions.names(kind)), noun(kind)) for kind in KINDS]
            counts += [(checked.skills, "skill")]
            found = ", ".join(f"{n} {name}{'s' * (n > 1)}" for n, name in counts if n)
            verdict = "is valid" if valid else f"loads without {checked.left_out} of its files"
            out(f"{path} {verdict}: {found or 'it defines nothing'}.")
            for each in checked.inventories:
                out(f"  {each.name}: {_described(each)}")
        return 0 if valid else 2

    with_runtime(work)


def _described(inventory: "Inventory") -> str:
    parts = {
        "MCP": ", ".join(inventory.mcp_servers),
        "skills": ", ".join(inventory.skills),
        "model": inventory.model,
        "mode": inventory.permission_mode,
    }
    given = [f"{label}: {text}" for label, text in parts.items() if text]
    tools = ", ".join(inventory.tools) or ("" if inventory.mcp_servers else "no tools")
    return "; ".join(filter(None, (tools, *given)))
