"""A coding agent's turn through Retinue, against the same turn through the maker's own client.

The turn is two model calls and one shell command, against the tests' model server, which answers
at once. Each sample starts the program and waits for it to exit. Claude Code's own client is
`claude_agent_sdk.query`, already imported, and Codex's is `codex exec`. The two sides alternate,
after one turn each to warm up, and the figures are medians of wall time.

The script runs itself again inside bubblewrap, with only loopback, an empty home and made-up keys.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

SAMPLES = 15
TARGET = 1.2
OFFLINE = "analytics.enabled = false\nfeatures.plugins = false\nfeatures.apps = false\n"
"""For both sides. Without it, Codex waits for services that it cannot reach here."""


async def timed(turn: Callable[[], Awaitable[str]]) -> float:
    began = time.perf_counter()
    answer = await turn()
    assert answer.strip() == "done", answer
    return time.perf_counter() - began


async def measure() -> None:
    from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query
    from codex_cli_bin import bundled_codex_path
    from support.coding import shell
    from support.programs_provider import ProgramsProvider

    from retinue import Runtime

    async def claude() -> str:
        options = ClaudeAgentOptions(
            system_prompt={"type": "preset", "preset": "claude_code"},
            permission_mode="acceptEdits",
            setting_sources=[],
        )
        messages = [each async for each in query(prompt="@@claude", options=options)]
        return next(each.result or "" for each in messages if isinstance(each, ResultMessage))

    async def codex() -> str:
        provider = f'{{name="API", base_url="{models.url}/v1", env_key="OPENAI_API_KEY"}}'
        process = await asyncio.create_subprocess_exec(
            *(bundled_codex_path(), "exec", "--skip-git-repo-check", "-s", "danger-full-access"),
            *("-c", "model_provider=own", "-c", f"model_providers.own={provider}", "@@codex"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        return (await process.communicate())[0].decode()

    with ProgramsProvider() as models:
        os.environ.update(models.environ)
        async with Runtime() as runtime:
            for engine, own in (("claude", claude), ("codex", codex)):
                models.script[engine] = [shell(engine, "echo hello"), "done"]

                async def ours(engine: str = engine) -> str:
                    result = await runtime.run(
                        engine, f"@@{engine}", permission_mode="unrestricted"
                    )
                    return str(result.output)

                pairs = [(await timed(ours), await timed(own)) for _ in range(SAMPLES + 1)][1:]
                through, direct = map(statistics.median, zip(*pairs, strict=True))
                print(
                    f"{engine:7} {through * 1000:5.0f} ms through Retinue, {direct * 1000:5.0f} ms "
                    f"directly: {through / direct:.2f} times (target: at most {TARGET})"
                )


def isolate() -> int:
    with tempfile.TemporaryDirectory() as home:
        (work := Path(home, "work")).mkdir()
        Path(home, ".codex").mkdir()
        Path(home, ".codex/config.toml").write_text(OFFLINE)
        env = {"HOME": home, "RETINUE_HOME": f"{home}/retinue", "PATH": "/usr/bin:/bin"}
        env["PYTHONPATH"] = str(Path(__file__).resolve().parent.parent / "tests")
        inside = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
        argv = [*inside, sys.executable, os.path.abspath(__file__), "--isolated"]
        return subprocess.run(argv, env=env, cwd=work).returncode


if __name__ == "__main__":
    sys.exit(asyncio.run(measure()) if "--isolated" in sys.argv else isolate())
