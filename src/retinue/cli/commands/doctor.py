import asyncio
import sys
from dataclasses import asdict

import click

from retinue.cli.options import json_option
from retinue.cli.output import out, out_json, plain, say


@click.command("doctor")
@click.option("--live", is_flag=True, help="Also run a short paid check on the model.")
@click.option("--model", metavar="MODEL", help="The model for --live, in place of the default.")
@json_option
def command(live: bool, model: str | None, as_json: bool) -> None:
    """Say what is configured, what is missing and how to fix it. Only --live calls a model."""
    from retinue.cli.diagnosis import diagnose

    if model and not live:
        raise click.UsageError("--model goes with --live.")
    findings = asyncio.run(diagnose(model))
    if live:
        from retinue.cli.live_check import check_live

        findings += asyncio.run(check_live(model, say))
    if as_json:
        out_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            out(plain(f"{finding.status:8}{finding.subject:13}{finding.detail}"))
    sys.exit(int(any(finding.status == "problem" for finding in findings)))
