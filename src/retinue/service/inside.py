"""Dispatching from inside a session, on behalf of its process."""

import shlex
from typing import Any

from msgspec import structs

from retinue.core.records import TurnRow
from retinue.definitions.agents import Team
from retinue.definitions.bundle import SHELL_JOB
from retinue.errors import Refused
from retinue.host.access import Access
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tree.requests import Continue, Start


async def dispatch(access: Access, work: Start | Continue, folder: str) -> TurnRow:
    """`folder` is where the process is working."""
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
        turn.preflight(definitions.target(work.target, team), work.overrides)
    return await turn.dispatch(work)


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
