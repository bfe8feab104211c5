import asyncio
import sys
from dataclasses import asdict

import click

from retinue.cli.options import json_option
from retinue.cli.output import out, out_json, plain


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Say what is configured, what is missing and how to fix it. It calls no model."""
    from retinue.cli.diagnosis import diagnose

    findings = asyncio.run(diagnose())
    if as_json:
        out_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            out(plain(f"{finding.status:8}{finding.subject:13}{finding.detail}"))
    sys.exit(int(any(finding.status == "problem" for finding in findings)))
