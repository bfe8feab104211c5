"""What a token may run, and what it may choose when it does.

| With | It may |
|---|---|
| `chat` | Run saved targets that take chat, as they were saved, with lower limits |
| `sessions:write` | Also run any saved target or `provider:model`, and choose a model and limits |
| `admin` | Also run what acts on the host, choose an account and loosen the permission mode |
"""

from typing import Any

import msgspec

from retinue.core.records import PERMISSION_MODES, Overrides, Scope, SessionRow, TurnRow
from retinue.definitions.agents import AgentDefinition, Team
from retinue.definitions.bundle import KIND_OF, TARGET_KINDS, Definitions, Target, noun
from retinue.definitions.limits import Limits
from retinue.definitions.models import OBJECT_PREFIX
from retinue.errors import Conflict, Forbidden, NotFound, Refused, suggestion
from retinue.journal.transaction import Transaction
from retinue.models.providers import KEY_VARIABLES
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.tree.dispatch import session_target
from retinue.tree.requests import Start, Work
from retinue.tree.scope import DEFAULT_STEP_SECONDS, DEFAULT_STEPS, scope_for

_ON_HOST = ("local:", OBJECT_PREFIX)


def usable_target(
    caller: Caller, saved: Definitions, name: str, kind: str | None, *, chat: bool
) -> Target:
    """`kind` is what the name must be saved as, if that matters."""
    runs_anything = caller.has("sessions:write")
    found = saved.index.get(("targets", name))
    if found is None and not kind and runs_anything:
        target = saved.target(name)
        is_saved_profile = (
            target.agent and saved.find(AgentDefinition, target.agent.name) is target.agent
        )
        if name.startswith(_ON_HOST) or (target.engine != "loop" and not is_saved_profile):
            caller.require("admin")
        return target
    if found is None and not kind and ":" in name:
        raise Forbidden("running a model by its name needs the scope sessions:write.")
    if found is None or (kind and KIND_OF[type(found)] != kind):
        raise _not_found(caller, saved, name, kind)
    try:
        target = saved.target(name)
    except Refused:  # its message names teams
        if runs_anything:
            raise
        raise _not_found(caller, saved, name, kind) from None
    if chat or not runs_anything:
        _require_chat(target)
    if not runs_anything and _is_internal(saved, name):
        raise _not_found(caller, saved, name, kind)
    return target


async def check_continuing(
    caller: Caller, given: operations.Task[Any], work: Work, session: SessionRow, root: SessionRow
) -> None:
    def last_turns(tx: Transaction) -> list[TurnRow | None]:
        return [tx.last_turn(each) if each.turns else None for each in (session, root)]

    if session.is_group:  # which takes no message from anyone
        return
    last, roots_last = await caller.read(last_turns)
    if not root.is_group and (root.chat or not caller.has("sessions:write")):
        _require_chat(session_target(await _definitions_of(caller, roots_last), root))
    target = session_target(await _definitions_of(caller, last), session)
    check_choices(caller, given, work, target, last)


def check_choices(
    caller: Caller, given: operations.Task[Any], work: Work, target: Target, last: TurnRow | None
) -> None:
    """`last` is the session's latest turn, whose choices hold unless they are changed."""
    if given.environ is not None:
        raise Refused("a server takes no variables. Give provider keys as keys.")
    for name in (given.keys or {}).keys() - KEY_VARIABLES:  # another could choose an address
        raise Refused(f'"{name[:80]}" is no provider\'s key.{suggestion(name, KEY_VARIABLES)}')
    chosen = work.overrides
    unchanged = scope_for(target, last.spec.overrides if last else Overrides(), None, "")
    mode = last.spec.scope.permission_mode if last else unchanged.permission_mode
    is_looser = PERMISSION_MODES.index(chosen.permission_mode or mode) > PERMISSION_MODES.index(
        mode
    )
    is_looser = is_looser or bool(chosen.allow or chosen.worktree)
    if is_looser or chosen.account or (chosen.model or "").startswith(_ON_HOST):
        caller.require("admin")
    if not caller.has("sessions:write"):
        if chosen.model:
            raise Forbidden("choosing a model needs the scope sessions:write.")
        _only_lower(chosen.limits, unchanged)


async def require_narrower(caller: Caller, work: Start) -> None:
    """The target must be a name, since a file could declare anything."""
    if caller.access:
        turn = caller.access.turn
        definitions = turn.plan.definitions
        target = definitions.target(work.target, definitions.find(Team, turn.session.team))
        unchanged = scope_for(target, Overrides(), turn.scope, "")
    else:
        target = (await caller.saved_definitions()).target(work.target)
        unchanged = scope_for(target, Overrides(), None, "")
    mode, chosen = unchanged.permission_mode, work.overrides.permission_mode
    if chosen and PERMISSION_MODES.index(chosen) > PERMISSION_MODES.index(mode):
        raise Forbidden(f'"{target.name}" runs in the mode {mode}, which can only be narrowed.')
    _only_lower(work.overrides.limits, unchanged, "a person")


def limits_of(scope: Scope) -> dict[str, float | None]:
    """Each limit's value in a scope, with the defaults filled in."""
    budget, data = scope.budgets[-1], msgspec.structs.asdict(scope)
    return {name: data.get(name) for name in Limits.model_fields} | {
        "tokens": budget.tokens,
        "usd": budget.usd,
        "steps": scope.steps or DEFAULT_STEPS,
        "step_seconds": scope.step_seconds or DEFAULT_STEP_SECONDS,
    }


def _only_lower(
    limits: dict[str, Any], unchanged: Scope, needs: str = "the scope sessions:write"
) -> None:
    ceilings = limits_of(unchanged)
    for name, value in limits.items():
        ceiling = ceilings[name]
        if ceiling is not None and value > ceiling:
            raise Forbidden(f"the {name} limit is {ceiling:,}, and raising it needs {needs}.")
    if "usd" in limits and ceilings["tokens"] is not None:  # or else it would lift the default
        limits.setdefault("tokens", ceilings["tokens"])


async def _definitions_of(caller: Caller, turn: TurnRow | None) -> Definitions:
    snapshots = caller.host.shared.snapshots
    own = await snapshots.get(turn.spec.own if turn else "")
    return snapshots.merged(own, await snapshots.saved(caller.app))


def _takes_chat(target: Target) -> bool:
    """An entry agent is run with its team, so it is closed to chat with it."""
    return not target.team or target.team.chat_enabled


def _is_internal(saved: Definitions, name: str) -> bool:
    """Whether it is delegated to, and only by teams that take no chat."""
    teams = [team for team in saved.teams if any(each.target == name for each in team.relations)]
    return bool(teams) and not any(team.chat_enabled for team in teams)


def _require_chat(target: Target) -> None:
    if not _takes_chat(target):
        message = f'"{target.name}" takes no chat. Its team needs chat_enabled.'
        raise Conflict(message, code="CHAT_DISABLED")


def _not_found(caller: Caller, saved: Definitions, name: str, kind: str | None) -> NotFound:
    """It suggests only names that the caller could use."""

    def is_usable(candidate: str) -> bool:
        try:
            target = saved.target(candidate)
        except Refused:
            return False
        is_enabled = target.agent is None or target.agent.enabled
        return is_enabled and _takes_chat(target) and not _is_internal(saved, candidate)

    names = saved.names(kind) if kind else saved.names(*TARGET_KINDS)
    if not caller.has("sessions:write"):
        names = list(filter(is_usable, names))
    what = noun(kind) if kind else "agent, team or orchestration"
    return NotFound(f'no {what} named "{name[:80]}".{suggestion(name, names)}')
