"""A shell job. Its task is a command line, and its result is all that the command prints."""

from retinue.definitions.bundle import Target
from retinue.engines import programs
from retinue.journal.events import Outcome
from retinue.journal.records import Scope
from retinue.runtime.access import explicit_return
from retinue.runtime.plan import Plan
from retinue.runtime.turn import Turn


def check(plan: Plan, target: Target, scope: Scope) -> None:
    """A command line needs no definition."""


async def run(turn: Turn) -> Outcome:
    code = None
    if not programs.was_started(turn):
        if await programs.dispatcher_engine(turn):
            await programs.gate(turn, {"command": turn.task})
        code = await programs.run_program(turn, programs.Program(["/bin/sh", "-c", turn.task]))
    output = programs.captured(turn.events[turn.start :])
    if returned := explicit_return(turn):
        return returned
    if code is None:
        return Outcome("hangup", output, programs.VANISHED)
    return programs.ending(code, output) if code else Outcome("result", output, then="finish")
