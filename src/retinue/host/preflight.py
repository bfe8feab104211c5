"""Refusing a run that could not finish, before its first model call."""

from collections.abc import Callable

from retinue.core.records import Overrides, Scope
from retinue.definitions.bundle import Target
from retinue.definitions.orchestrations import OrchestrationDefinition
from retinue.errors import DefinitionError
from retinue.host.middleware import require_applicable
from retinue.host.plan import Plan
from retinue.host.turn import Engine
from retinue.tree.handoffs import narrowed
from retinue.tree.scope import needs_workspace, scope_for

_NO_OWN_REQUESTS = ("loop", "workflow", "orchestration", "command", "shell")


def preflight(engine: Callable[[str], Engine], plan: Plan, target: Target, scope: Scope) -> None:
    """Have each target that can be reached checked by its engine, in the scope it would get."""
    pending, seen = [(target, scope)], set()
    while pending:
        target, scope = pending.pop()
        key = (
            target.name,
            target.team and target.team.name,
            scope.model,
            scope.caps_usd,
            scope.batch,
            scope.vaults,
            scope.middleware,
        )
        is_recorded = plan.is_replay and target.agent and target.engine != "loop"
        if key not in seen and not is_recorded:
            seen.add(key)
            if target.agent and needs_workspace(target.agent):
                from retinue.host import workspaces

                workspaces.check(plan, target.agent, scope)
            if scope.middleware:
                require_applicable(plan, target, scope)
            _check_engine(target, scope)
            engine(target.engine).check(plan, target, scope)
            for holder in plan.definitions.handoffs(target):
                pending.append((holder, narrowed(scope, holder, "")))
            for child in plan.definitions.delegates(target):
                chosen = Overrides(model=child_model(target, child))
                pending.append((child, scope_for(child, chosen, scope, "")))


def _check_engine(target: Target, scope: Scope) -> None:
    """A coding agent makes its own requests, with its own login."""
    if target.engine in _NO_OWN_REQUESTS:
        return
    who = f'"{target.name}" runs on {target.engine}'
    if scope.batch:
        raise DefinitionError(f"{who}, whose requests cannot be batched. Run it without batch.")
    if scope.own_keys:
        raise DefinitionError(f"{who}, which could use this machine's login. Run it without keys.")


def child_model(parent: Target, child: Target) -> str | None:
    """The model that an orchestration's settings choose for its coordinator."""
    definition = parent.definition
    if isinstance(definition, OrchestrationDefinition) and definition.coordinator() == child.name:
        return definition.settings.model
    return None
