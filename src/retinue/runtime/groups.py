"""Outside any session, a job group is a root of its own, which holds the caps and one budget."""

from dataclasses import replace
from itertools import count

from msgspec import structs

from retinue.definitions.agents import AgentDefinition
from retinue.definitions.bundle import Target
from retinue.journal.events import Outcome
from retinue.journal.records import Overrides, SessionRow, Spec, TurnRow, turn_id
from retinue.journal.transaction import Transaction
from retinue.runtime import lifecycle
from retinue.runtime.dispatch import Dispatch, root_id
from retinue.runtime.plan import Plan
from retinue.runtime.scope import scope_for

SHARED_LIMITS = ("depth", "fanout", "sessions", "tokens", "usd")

_OPEN = "parent IS NULL AND app = ? AND kind = 'group' AND closed = 0"


def roots(tx: Transaction, app: str, folder: str, name: str | None = None) -> list[SessionRow]:
    """The open groups of a folder, or the one of that name."""
    if name is not None:
        return tx.sessions(f"{_OPEN} AND conversation = ?", app, f"{folder}\n{name}")
    where = f"{_OPEN} AND substr(conversation, 1, ?) = ? ORDER BY created"
    return tx.sessions(where, app, len(folder) + 1, f"{folder}\n")


def group_root_id(tx: Transaction, app: str, request: Dispatch) -> str:
    """Callers that race to begin a group arrive at the same id."""
    if found := roots(tx, app, request.group_folder, request.group):
        return found[0].id
    ids = (root_id(app, f"\0{request.group_folder}\0{request.group}\0{n}") for n in count())
    return next(id for id in ids if not tx.find_session(id))


def enter(
    tx: Transaction, app: str, root: str, request: Dispatch, plan: Plan
) -> tuple[Dispatch, TurnRow]:
    """The job as its group dispatches it, and the group's one turn, which is its caller."""
    given, session = request.overrides, tx.find_session(root)
    shared = {name: value for name, value in given.limits.items() if name in SHARED_LIMITS}
    if session:
        lifecycle.require_open(session)
        turn = tx.last_turn(session)
        if shared:
            limits = turn.spec.overrides.limits | shared
            tx.update(turn, spec=_spec(root, limits, turn.spec.overrides.workspace))
    else:
        turn = _begin(tx, app, root, request, _spec(root, shared, given.workspace))
    agent = plan.definitions.target(request.target).agent
    own = structs.replace(
        given,
        limits={name: value for name, value in given.limits.items() if name not in shared},
        permission_mode=given.permission_mode or (agent and agent.permission_mode) or "ask",
    )
    return replace(request, overrides=own, counted=False), turn


def _spec(root: str, limits: dict[str, object], workspace: str | None) -> Spec:
    """The group narrows no permissions: each job has the mode that it would have as a root."""
    chosen = Overrides(limits, permission_mode="unrestricted", workspace=workspace)
    nobody = Target("jobs", "agent", AgentDefinition(name="jobs"))
    return Spec("", scope_for(nobody, chosen, None, turn_id(root, 1)), overrides=chosen)


def _begin(tx: Transaction, app: str, root: str, request: Dispatch, spec: Spec) -> TurnRow:
    session = SessionRow(
        *(root, app, root, None, root, "jobs", "group", "jobs", "group"),
        title=f"{request.group} in {request.group_folder}",
        conversation=f"{request.group_folder}\n{request.group}",
        principal=request.principal,
        created=tx.now,
        updated=tx.now,
    )
    tx.insert(session)
    turn = lifecycle.add_turn(tx, session, spec, chain=1)
    lifecycle.end_turn(tx, turn, Outcome("result", f"The job group {request.group} is open."))
    return turn
