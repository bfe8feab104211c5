import os
import sys
from typing import Any

import click

from retinue.cli.options import override_options


@click.command("launch")
@click.argument("target")
@click.argument("prompt", required=False)
@click.option("--title", default="", help="A name for the session in listings.")
@override_options
def command(target: str, prompt: str | None, title: str, **options: Any) -> None:
    """Open Claude Code or Codex in this terminal, as a session that can delegate.

    TARGET is claude, codex, a saved agent or team, or a file.
    """
    from retinue.cli.local import with_runtime
    from retinue.cli.output import report_turn, say
    from retinue.cli.sources import load_target
    from retinue.engines.coding.accounts import ENGINES
    from retinue.engines.coding.turns import NO_PROMPT
    from retinue.errors import Refused
    from retinue.library.options import StartOptions, overrides_of
    from retinue.library.runtime import Runtime
    from retinue.runtime.dispatch import Dispatch

    if os.environ.get("RETINUE_SESSION_ID"):
        raise Refused("only a person can launch, and this is a session. Use: retinue request")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Refused(f'launch needs a terminal. Use: retinue request {target} "PROMPT"')

    async def work(runtime: Runtime) -> int:
        name = str(await load_target(runtime, target, None)) if os.path.isfile(target) else target
        program, saved = runtime.program_for(name), await runtime.saved()
        engine = (program.definitions.over(saved) if program else saved).target(name).engine
        if engine not in ENGINES:
            raise Refused(f"the {engine} engine has no terminal interface. Use: retinue chat")
        request = Dispatch(
            task=prompt or NO_PROMPT,
            target=name,
            program=program,
            title=title,
            overrides=overrides_of(StartOptions(**options)),  # type: ignore[typeddict-item]
            interactive=True,
        )
        turn = await runtime.host.dispatch(runtime.app, request)
        say(f"Session {turn.session}")
        result = await runtime.session(turn.session).wait(on_interaction=lambda _: None, quiet=True)
        return report_turn(result.to_data(), False)

    with_runtime(work)
