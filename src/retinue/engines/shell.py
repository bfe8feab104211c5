"""A shell job. Its task is a command line, and its result is all that the command prints."""

from retinue.core.events import printed
from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.definitions.bundle import Target
from retinue.engines import programs
from retinue.host.access import explicit_return
from retinue.host.plan import Plan
from retinue.host.turn import Turn


def check(plan: Plan, target: Target, scope: Scope) -> None:
    """A command line needs no definition."""


async def run(turn: Turn) -> Outcome:
    code = None
    if not programs.was_started(turn):
        if dispatcher := await programs.dispatcher_engine(turn):
            await programs.gate(turn, dispatcher, {"command": turn.task})
        code = await programs.run_program(turn, programs.Command(["/bin/sh", "-c", turn.task]))
    output = printed(turn.events[turn.start :])
    if returned := explicit_return(turn):
        return returned
    if code is None:
        return Outcome("hangup", output, programs.VANISHED)
    return programs.ending(code, output) if code else Outcome("result", output, then="finish")
