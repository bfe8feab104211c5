"""What `retinue doctor` looks at. It names variables and never shows their values."""

import os
import shutil
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from retinue import settings
from retinue.definitions.bundle import Definitions
from retinue.errors import RetinueError, install_command
from retinue.library.runtime import Runtime
from retinue.models.pool import model_definition
from retinue.models.providers import PROVIDERS
from retinue.service.upkeep import unreadable_secrets

_EXTRAS = {
    "local": ("mistralrs", "the embedded model"),
    "embeddings": ("numpy", "search by meaning"),
    "postgres": ("procrastinate", "PostgreSQL and workers"),
    "documents": ("markitdown", "HTML, PDF and Word knowledge"),
    "claude": ("claude_agent_sdk", "Claude Code"),
    "codex": ("codex_cli_bin", "Codex"),
    "bedrock": ("botocore", "Amazon Bedrock"),
    "vertex": ("google.auth", "Vertex AI"),
    "otel": ("opentelemetry.sdk", "exporting traces"),
}
_PROGRAMS = {
    "git": ("git", "repositories and worktrees"),
    "bwrap": ("bubblewrap", "sandboxes"),
    "tinyproxy": ("tinyproxy-bin", "network allow-lists"),
}

Status = Literal["ok", "absent", "problem"]


@dataclass
class Finding:
    status: Status
    """Something optional is `absent`; a `problem` stands in the way of a run."""
    subject: str
    detail: str


async def diagnose(model: str | None = None) -> list[Finding]:
    findings = []
    try:
        async with Runtime() as runtime:
            findings += [finding async for finding in _store(runtime)]
            findings += _models(runtime, await runtime.saved(), model)
    except RetinueError as error:
        findings.append(Finding("problem", "store", str(error)))
    return [*findings, *_optional()]


async def _store(runtime: Runtime) -> AsyncIterator[Finding]:
    journal = runtime.host.journal
    place = "PostgreSQL" if journal.database.shared else journal.url.removeprefix("sqlite:///")
    saved = len((await runtime.saved()).index)
    yield Finding(
        "ok", "store", f'{place}; the app "{settings.app()}" has {saved} saved definitions.'
    )
    for cause, holders in (await unreadable_secrets(runtime.caller())).items():
        yield Finding("problem", "key", f"{', '.join(dict.fromkeys(holders))}: {cause}")
    if waiting := len(await runtime.interactions()):
        yield Finding("ok", "approvals", f"{waiting} waiting. See: retinue pending")


def _models(runtime: Runtime, saved: Definitions, chosen: str | None) -> Iterator[Finding]:
    chat = [each for each in saved.models if each.kind == "chat"]
    for name in dict.fromkeys((chosen, *saved.names("models"))):
        try:
            definition = model_definition(name, saved, os.environ)
            if definition.kind == "chat":
                model = runtime.host.shared.pools.of(runtime.app).model(definition, os.environ)
                price = "" if model.priced else " No price is known, so usd limits are refused."
                role = f'"{name}" is' if name else "Agents with no model use"
                yield Finding("ok", "model", f"{role} {model.name}.{price}")
        except RetinueError as error:
            unset = not (name or os.environ.get("RETINUE_MODEL") or any(m.default for m in chat))
            status: Status = "absent" if unset and _all_have_models(saved) else "problem"
            yield Finding(status, "model", f"{name or 'default'}: {error}")
    names = dict.fromkeys(name for each in PROVIDERS.values() for name in each.key_variables)
    if present := [name for name in names if os.environ.get(name)]:
        yield Finding("ok", "keys", f"{', '.join(present)}. A key alone selects no model.")
    else:
        yield Finding("absent", "keys", "For a hosted model, set its key, such as OPENAI_API_KEY.")


def _all_have_models(saved: Definitions) -> bool:
    return bool(saved.agents) and all(each.model or each.engine != "loop" for each in saved.agents)


def _optional() -> Iterator[Finding]:
    for extra, (module, purpose) in _EXTRAS.items():
        yield _presence(
            extra,
            find_spec(module.partition(".")[0]) and find_spec(module),
            purpose,
            install_command(extra),
        )
    for program, (package, purpose) in _PROGRAMS.items():
        yield _presence(program, shutil.which(program), purpose, f"apt install {package}")


def _presence(subject: str, found: object, purpose: str, fix: str) -> Finding:
    if found:
        return Finding("ok", subject, f"For {purpose}.")
    return Finding("absent", subject, f"For {purpose}: {fix}")
