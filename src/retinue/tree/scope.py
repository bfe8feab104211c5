"""Working out a turn's scope. A root sets it; below the root it can only narrow."""

from typing import Any

from msgspec.structs import replace

from retinue.core.records import PERMISSION_MODES, Budget, Grant, Overrides, Scope
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.bundle import Target

DEFAULT_TOKENS = 20_000_000
DEFAULT_STEPS = 50
DEFAULT_STEP_SECONDS = 600


def scope_for(target: Target, chosen: Overrides, above: Scope | None, meter: str) -> Scope:
    """`above` is the dispatcher's scope, and `meter` the turn that holds any new budget."""
    limits: dict[str, Any] = (target.limits.given() if target.limits else {}) | chosen.limits
    tokens, usd = limits.pop("tokens", None), limits.pop("usd", None)
    agent = target.agent
    mode = chosen.permission_mode or (agent.permission_mode if agent else None)
    is_root = above is None
    if above is None:
        budget = first_budget(meter, tokens, usd)
        above = Scope(**limits, budgets=(budget,), permission_mode=mode or "ask")
    elif tokens is not None or usd is not None:
        above = replace(above, budgets=(*above.budgets, Budget(meter, tokens, usd)))

    changes = {n: v for n, v in limits.items() if (cap := getattr(above, n)) is None or v < cap}
    if fanout := limits.get("fanout"):
        changes["chosen_fanout"] = min(fanout, above.chosen_fanout or fanout)
    if chosen.batch:
        changes["batch"] = True
    if chosen.own_keys:
        changes["own_keys"] = True
    if mode:
        changes["permission_mode"] = min(mode, above.permission_mode, key=PERMISSION_MODES.index)
    if allow := (*(agent.allow if agent else ()), *chosen.allow):
        higher = () if is_root else _grants_above(above)
        changes["grants"] = (
            *higher,
            Grant(changes.get("permission_mode", above.permission_mode), allow),
        )
    if deny := (*(agent.deny if agent else ()), *chosen.deny):
        changes["deny"] = tuple(dict.fromkeys((*above.deny, *deny)))
    # Another engine's model names mean nothing to the built-in agents below it.
    if target.engine in ("loop", "orchestration", "workflow"):
        changes["model"] = chosen.model or (agent and agent.model) or above.model
    if agent and agent.environment and agent.environment not in above.environments:
        changes["environments"] = (*above.environments, agent.environment)
    if agent and agent.vaults:
        allowed = agent.vaults if above.vaults is None else above.vaults
        changes["vaults"] = tuple(vault for vault in agent.vaults if vault in allowed)
    if chosen.workspace and not above.environments:  # which a dispatch may not leave
        changes["workspace"] = chosen.workspace
    if paths := target.definition.middleware:
        added = [(path, target.definition.folder) for path in paths]
        changes["middleware"] = tuple(dict.fromkeys([*above.middleware, *added]))
    if agent and agent.queue:
        changes["queue"] = agent.queue
    if chosen.reuse:
        changes["reuse"] = chosen.reuse
    changes["account"] = chosen.account or above.account
    return replace(above, **changes)


def sponsored(scope: Scope, sponsor: Scope, root: str) -> Scope:
    """It also spends from the budgets of a turn of the tree `root`, and may do no more."""
    shared = (replace(each, root=each.root or root) for each in sponsor.budgets)
    mode = min(scope.permission_mode, sponsor.permission_mode, key=PERMISSION_MODES.index)
    own = scope.grants[-1].rules if scope.grants else ()
    return replace(
        scope,
        budgets=(*scope.budgets, *shared),
        permission_mode=mode,
        grants=(*_grants_above(sponsor), Grant(mode, own)) if own else sponsor.grants,
        deny=tuple(dict.fromkeys((*sponsor.deny, *scope.deny))),
    )


def _grants_above(above: Scope) -> tuple[Grant, ...]:
    rules = above.grants[-1].rules if above.grants else ()
    return (*above.grants[:-1], Grant(above.permission_mode, rules))


def first_budget(meter: str, tokens: int | None, usd: float | None) -> Budget:
    """Every outside input has one. Setting `usd` lifts the default on tokens."""
    return Budget(meter, DEFAULT_TOKENS if tokens is None and usd is None else tokens, usd)


def needs_workspace(agent: AgentDefinition) -> bool:
    """Whether `workspaces` has anything to do for it. Other turns never import that."""
    return bool(agent.environment or agent.repository or agent.has_worktree or agent.vaults)


def remetered(scope: Scope, meter: str) -> Scope:
    """The same caps on a new meter, for an outside input to a session below the root."""
    budgets = (replace(each, meter=meter, root=None) for each in scope.budgets)
    return replace(scope, budgets=tuple(budgets))
