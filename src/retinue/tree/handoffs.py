"""Handoffs: a session that goes on as another agent, in a scope that is no wider."""

from msgspec.structs import replace

from retinue.core.events import Handoff
from retinue.core.records import Budget, Overrides, Scope, SessionRow, TurnRow, turn_id
from retinue.definitions.agents import Team
from retinue.definitions.bundle import Definitions, Target
from retinue.journal.transaction import Transaction
from retinue.tree.scope import DEFAULT_STEP_SECONDS, DEFAULT_STEPS, scope_for


def holders_of(definitions: Definitions, session: SessionRow) -> list[Target]:
    """What the session began with, and each agent on the way from there to its present one."""
    first = definitions.target(session.target, definitions.find(Team, session.team))
    return [first, *(definitions.handed_to(first, n) for n in (session.holders or "").split())]


def scope_of(holders: list[Target], chosen: Overrides, above: Scope | None, meter: str) -> Scope:
    """Of a new turn. Every holder narrows it."""
    scope = scope_for(holders[0], chosen, above, meter)
    for holder in holders[1:]:
        scope = narrowed(scope, holder, meter)
    return scope


def narrowed(scope: Scope, holder: Target, meter: str) -> Scope:
    """Unlike a child, a holder cannot even raise a limit that was left at its default."""
    bounded = replace(
        scope,
        steps=scope.steps or DEFAULT_STEPS,
        step_seconds=scope.step_seconds or DEFAULT_STEP_SECONDS,
    )
    result = scope_for(holder, Overrides(), bounded, meter)
    return replace(result, budgets=_distinct(result.budgets))


def hand_off(
    tx: Transaction, definitions: Definitions, turn: TurnRow, handoff: Handoff
) -> tuple[SessionRow, Scope]:
    """Returning to an earlier holder forgets those in between, but only from the next turn."""
    session = tx.session(turn.session)
    holders = holders_of(definitions, session)
    names = [holder.definition.name for holder in holders]
    scope, meter = turn.spec.scope, turn_id(session.id, turn.chain)
    if handoff.target in names:
        holders = holders[: names.index(handoff.target) + 1]
    else:
        holders.append(definitions.handed_to(holders[0], handoff.target))
    if len(holders) > 1:
        scope = narrowed(scope, holders[-1], meter)
    above = tx.turn(turn.parent_turn).spec.scope if turn.parent_turn else None
    scope = replace(scope, model=scope_of(holders, turn.spec.overrides, above, meter).model)

    tx.update(turn, spec=replace(turn.spec, scope=scope))
    tx.update(session, agent=handoff.target, holders=" ".join(each.name for each in holders[1:]))
    tx.append(turn.root, session.id, turn.number, handoff)
    return session, scope


def scope_to_wake(tx: Transaction, session: SessionRow, cause: TurnRow) -> Scope:
    """A wake-up spends its cause's budget, as the agent that holds the session now."""
    if session.holders is None:
        return cause.spec.scope
    latest = tx.last_turn(session).spec.scope
    return replace(latest, budgets=_distinct(cause.spec.scope.budgets + latest.budgets[1:]))


def as_of(tx: Transaction, session: SessionRow, seq: int) -> SessionRow:
    """The session with the agent that held it when that event was stored."""
    if session.holders is None or not seq:
        return session
    later = tx.history.of_session(session.id, Handoff, after=seq - 1, limit=1)
    if later and isinstance(handoff := later[0].event, Handoff) and handoff.source:
        return replace(session, agent=handoff.source)
    return session


def _distinct(budgets: tuple[Budget, ...]) -> tuple[Budget, ...]:
    return tuple(each for place, each in enumerate(budgets) if each not in budgets[:place])
