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
    from retinue.library.runtime import Runtime
    from retinue.service import dispatching, operations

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
        request = operations.StartSession(
            target=name, prompt=prompt or NO_PROMPT, title=title, **options
        )
        local = dispatching.Local(program=program, interactive=True)
        turn = await dispatching.start_session(runtime.caller(), request, local)
        say(f"Session {turn.session_id}")
        session = runtime.session(turn.session_id)
        session.gives_text = True
        result = await session.wait(on_interaction=lambda _: None, quiet=True)
        return report_turn(result, False)

    with_runtime(work)
