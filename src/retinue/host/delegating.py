"""How a running turn gives work to a child, and waits for it."""

from typing import Any

from retinue.core.outcomes import Outcome
from retinue.core.records import Overrides, TurnRow
from retinue.definitions.bundle import Target
from retinue.definitions.captures import require_same_captures
from retinue.definitions.program import Program
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.host.screening import screen
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tree import dispatch as rules
from retinue.tree.dispatch import session_target
from retinue.tree.requests import Dispatch, Mirror, Start
from retinue.tree.scope import scope_for


def preflight(turn: Turn, target: Target, overrides: Overrides) -> None:
    """Raise `DefinitionError` if a child could not run."""
    turn.shared.preflight(turn.plan, target, scope_for(target, overrides, turn.scope, ""))


async def dispatch(turn: Turn, request: Dispatch, deps: Any = None) -> TurnRow:
    """Give work to a child. With a `key`, a resumed turn gets the same child back."""
    plan, own = turn.plan, None
    program = None if isinstance(request, Mirror) else request.program
    if program:
        own = turn.shared.snapshots.of_program(program)
        saved = await turn.shared.snapshots.get(plan.saved)
        plan = turn.tree.plan(turn.session.app, turn.caller, own, saved, program.code)
        _require_same_middleware(turn, plan)
        if isinstance(request, Start):
            _preflight_once(turn, plan, request)
    is_guarded = turn.scope.middleware or plan.definitions.has_middleware
    if is_guarded and not isinstance(request, Mirror):
        await screen(
            turn.journal,
            plan,
            request,
            root=turn.row.root,
            caller=turn.row,
            user=turn.user,
            dependencies=lambda _: turn.dependencies(),
            sponsor=lambda context, _: turn.sponsor(context),
        )

    def add(tx: Transaction) -> TurnRow:
        child = rules.dispatch(tx, turn.row.root, request, plan, tx.turn(turn.row.id))
        if own:
            own.keep(tx, turn.row.root)
        tx.on_commit.append(lambda: _dispatched(turn, child, program, deps))
        return child

    return await turn.write(add)


def _require_same_middleware(turn: Turn, plan: Plan) -> None:
    for path, _ in turn.scope.middleware:
        if plan.code.get(path) is not turn.plan.code.get(path) and "<" in path:
            raise DefinitionError(f'two different things would be "{path}". Rename an agent.')


def _preflight_once(turn: Turn, plan: Plan, request: Start) -> None:
    target = plan.definitions.target(request.target)
    scope = scope_for(target, request.overrides, turn.scope, "")
    key = ("checked", target.name, scope.model, scope.caps_usd, scope.batch, scope.middleware)
    plan.once(key, lambda: turn.shared.preflight(plan, target, scope))


def _dispatched(turn: Turn, child: TurnRow, program: Program | None, deps: Any) -> None:
    if deps is not None:
        turn.caller.nested_deps[child.session] = deps
    if program:
        turn.caller.code[child.session] = turn.tree.code[child.session] = program.code
    if replay := turn.tree.unreplayed.get(child.session):
        replay.set()


async def revive(turn: Turn, child: TurnRow) -> bool:
    """Let a run go on without the tool that began it, if this process has all that it needs."""
    nested, session = child.spec.nested, await turn.read(lambda tx: tx.session(child.session))
    assert nested
    if nested.has_own_deps:
        return False
    try:
        plan = await turn.tree.plan_of(child, session)
        require_same_captures(nested.captured, plan.code)
        turn.shared.preflight(plan, session_target(plan.definitions, session), child.spec.scope)
    except DefinitionError:
        return False
    _dispatched(turn, child, None, None)
    return True


async def collect(turn: Turn, child: TurnRow) -> Outcome:
    """Wait for a child's turn. Name it in `consumes` when recording what it returned."""
    if child.outcome:
        return child.outcome
    with turn.activity.blocked:
        return await turn.shared.news.until(child.id, lambda tx: tx.turns.outcome(child.id))
