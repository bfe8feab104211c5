"""Dispatching from inside a session, on behalf of its process or of one of its tools."""

import shlex
from typing import Any

from msgspec import structs

from retinue.core.events import Log
from retinue.core.records import Nested, TurnRow
from retinue.definitions.agents import Team
from retinue.definitions.bundle import SHELL_JOB
from retinue.definitions.checks import check
from retinue.definitions.program import Program
from retinue.errors import Forbidden, Refused
from retinue.host import delegating
from retinue.host.access import Access
from retinue.host.caller_values import CallerValues
from retinue.host.intake import captured_by
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tools.nesting import RunningCall
from retinue.tree.requests import Continue, Start


async def dispatch(access: Access, work: Start | Continue, folder: str) -> TurnRow:
    """`folder` is where the process is working."""
    from retinue.tools import rule_names

    turn = access.turn
    if isinstance(work, Start):
        call = f"{work.target} None {work.group}"
    else:
        call = f" {work.session} None"
    work.key = work.key or access.key_for(f"{call}\0{work.task}")
    await _set_caps(turn, work.overrides.limits)
    if isinstance(work, Start):
        _work_in(turn, work, folder)
        definitions = turn.plan.definitions
        team = definitions.find(Team, turn.session.team)
        target, chosen = definitions.target(work.target, team), work.overrides
        delegating.preflight(turn, target, chosen)
        for text in rule_names.review((*chosen.allow, *chosen.deny), turn.plan, target):
            turn.log(Log("warning", text))
    return await delegating.dispatch(turn, work)


async def dispatch_nested(
    call: RunningCall, work: Start | Continue, user: str | None, values: CallerValues | None
) -> TurnRow:
    """For a tool's own code, which may run whatever it has, but only as its turn's user."""
    turn = call.context.turn
    if user not in (None, turn.user):
        raise Forbidden("a run inside a tool or a workflow is its tree's user's. Leave user= out.")
    own, program = await turn.own_program(), work.program
    if program:
        work.program = turn.plan.once(("nested", program), lambda: _joined(turn, program, own))
    else:
        work.program = turn.plan.once("own program", lambda: own)
    deps = values.deps if values else None
    deps = None if deps is None or deps is await turn.dependencies() else deps
    captured = captured_by(program, turn.shared.code) if program else {}
    work.nested = Nested(call.context.call_id, deps is not None, captured)
    work.key, work.blocking = call.key_for(work), True
    if values and values.on_dispatch:
        values.on_dispatch(turn.row.root)
    return await delegating.dispatch(turn, work, deps)


def _joined(turn: Turn, program: Program, own: Program) -> Program:
    check(program.definitions, turn.plan.definitions)
    return program.over(own)


def _work_in(turn: Turn, work: Start, folder: str) -> None:
    """A child works where its caller does, but no dispatch moves an environment's workspace."""
    if not folder or folder == turn.scope.workspace:
        return
    if not turn.scope.environments:
        work.overrides.workspace = folder
    elif work.target == SHELL_JOB:
        work.task = f"cd {shlex.quote(folder)} || exit\n{work.task}"


async def _set_caps(turn: Turn, limits: dict[str, Any]) -> None:
    """A root sets its tree's caps. Further down, they can only be lowered, for the new child."""
    given = {name: limits[name] for name in ("depth", "fanout") if name in limits}
    if turn.session.parent:
        for name, value in given.items():
            cap = getattr(turn.scope, name)
            if value > cap:
                message = f"only the root session can raise the {name} cap, which is {cap}."
                raise Refused(message, code="CAP_REACHED")
        return

    def change(tx: Transaction) -> None:
        row = tx.turn(turn.row.id)
        scope = structs.replace(row.spec.scope, **given)
        tx.update(row, spec=structs.replace(row.spec, scope=scope))

    if given:
        await turn.write(change)
        turn.scope = structs.replace(turn.scope, **given)
