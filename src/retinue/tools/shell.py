"""The `shell` tool."""

import asyncio
import shutil
from asyncio.subprocess import DEVNULL, STDOUT
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from pydantic import Field

from retinue.core.interactions import Action
from retinue.host.access import session_access
from retinue.tools import paging
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, built_in
from retinue.workspace.boundary import Boundary
from retinue.workspace.processes import start_process

KEPT_BYTES = 500_000
"""Of the start of the output, and as much of its end."""


class _Arguments(Arguments):
    """Run a command in the workspace, in a new shell. What it starts ends when it does."""

    command: str = Field(min_length=1)
    timeout_seconds: float = Field(120, gt=0)


@cache
def shell() -> Tool:
    return built_in("shell", _Arguments, _call, effect="shell", actions=_actions)


def _actions(arguments: _Arguments) -> list[Action]:
    return [Action("shell", arguments.command)]


def scoped_shell(patterns: Sequence[str]) -> Tool:
    """A command that is not allowed is refused before anyone is asked to approve it."""
    from retinue.tools.scoped_commands import require_allowed

    whole = shell()

    def parse(text: str) -> _Arguments:
        arguments: _Arguments = whole.parse(text)
        require_allowed(arguments.command, patterns)
        return arguments

    description = f"{whole.description} It runs only: {', '.join(patterns)}"
    return replace(whole, description=description, parse=parse)


async def _call(ctx: ToolContext, arguments: _Arguments) -> Output:
    turn, output, dropped = ctx.turn, bytearray(), 0
    argv = ["bash" if shutil.which("bash") else "sh", "-c", arguments.command]
    boundary = Boundary.of(turn.plan.definitions, turn.scope)
    skills = await _skill_folders(ctx)
    # In its shell, `retinue` acts as this session, and never as the person who started it.
    async with (
        session_access(turn) as access,
        start_process(
            argv,
            boundary,
            stdin=DEVNULL,
            stderr=STDOUT,
            env=access.environ,
            readable=[access.folder, *skills],
        ) as process,
    ):
        assert process.stdout
        access.off_the_clock = ctx.off_the_clock
        try:
            async with asyncio.timeout(arguments.timeout_seconds):
                while chunk := await process.stdout.read(2**20):
                    output += chunk
                    if (excess := len(output) - 2 * KEPT_BYTES) > 0:
                        del output[KEPT_BYTES : KEPT_BYTES + excess]
                        dropped += excess
                ending = f"[Exit code {code}]" if (code := await process.wait()) else ""
        except TimeoutError:
            ending = f"[Stopped after {arguments.timeout_seconds:g} s]"
    if dropped:
        output[KEPT_BYTES:KEPT_BYTES] = f"\n[{dropped:,} bytes left out]\n".encode()
    text = output.decode(errors="replace").replace("\0", "\ufffd")
    # A long result is cut at its end, so a failure and the last lines are stated first.
    text = turn.plan.redact(text)  # before a cut can split a secret
    text = _with_end_first(text, min(paging.MAX_RESULT_BYTES, paging.batch_bytes(turn.window)))
    text = f"{ending}\n{text}" if ending else text or "[No output]"
    return Output(text, error=bool(ending), ends=access.returned)


def _with_end_first(text: str, shown_bytes: int) -> str:
    if paging.size(text) < shown_bytes * 0.9:
        return text
    end = text.encode()[-(shown_bytes // 4) :].decode(errors="ignore")
    return f"[The output is long. It ends:]\n{end}\n[From its start:]\n{text}"


async def _skill_folders(ctx: ToolContext) -> list[str]:
    """A skill's scripts must run in a sandbox too."""
    agent = ctx.turn.target.agent
    if not (ctx.turn.scope.sandbox and agent and (agent.skills or agent.plugins)):
        return []
    from retinue.tools.extensions import extensions_of

    return [skill.root for skill in (await extensions_of(ctx.turn)).all_skills]
