"""Applying and exporting definitions: in the local store, or on the server at RETINUE_URL."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import aiohttp

from retinue.definitions.checks import check_imports
from retinue.definitions.files import read_path
from retinue.definitions.yaml_text import read_yaml
from retinue.errors import Refused, StoreError
from retinue.library.runtime import Runtime
from retinue.server.principals import operator
from retinue.server.transfer import export_definitions, import_definitions


async def apply(runtime: Runtime, path: str, dry_run: bool) -> dict[str, Any]:
    """Returns the report of the import."""
    loaded = read_path(path)
    if not os.environ.get("RETINUE_URL"):
        with loaded.located():
            check_imports(loaded.definitions)
        caller = operator(runtime.app)
        return asdict(
            await import_definitions(runtime.host, caller, loaded, dry_run=dry_run, trusted=True)
        )
    if Path(path).is_file() and Path(path).suffix.lower() != ".md":
        body, warnings = Path(path).read_bytes(), []  # as it is, so that errors name its lines
    else:
        data = loaded.definitions.to_data()
        for definition in (each for kind in data.values() for each in kind):
            definition.pop("folder", None)  # it is a folder of this machine
        body, warnings = json.dumps(data, ensure_ascii=False).encode(), loaded.warnings
    report: dict[str, Any] = json.loads(await _ask("POST", f"import?dry_run={dry_run}", body))
    return report | {"warnings": warnings + report["warnings"]}


async def export(runtime: Runtime) -> Any:
    if os.environ.get("RETINUE_URL"):
        return read_yaml(await _ask("GET", "export"), "the export").data
    return await export_definitions(runtime.host, operator(runtime.app))


async def _ask(method: str, route: str, body: bytes | None = None) -> bytes:
    base = os.environ["RETINUE_URL"].strip().rstrip("/").removesuffix("/v1").removesuffix("/api")
    headers = {"Authorization": f"Bearer {os.environ.get('RETINUE_TOKEN', '').strip()}"}
    try:
        async with aiohttp.request(
            method,
            f"{base}/api/v1/config/{route}",
            data=body,
            headers=headers,
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                raise Refused(
                    (await response.json(content_type="application/problem+json"))["detail"]
                )
            return await response.read()
    except (aiohttp.ClientError, ValueError, TimeoutError) as error:
        cause = type(error).__name__
        raise StoreError(f"no answer from a Retinue server at RETINUE_URL ({cause}).") from None
