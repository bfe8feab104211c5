"""Whether this machine has what a turn needs."""

import os

from retinue.core.records import Scope, SessionRow
from retinue.definitions.agents import WORKSPACE_TOOLS
from retinue.definitions.bundle import Target
from retinue.engines import engine
from retinue.errors import DefinitionError, RetinueError
from retinue.host.middleware import chain_of
from retinue.host.plan import Plan
from retinue.tree.dispatch import session_target
from retinue.tree.placement import DEFAULT_QUEUE
from retinue.tree.scope import needs_workspace


def check_needs(plan: Plan, session: SessionRow, scope: Scope) -> None:
    """Raise if a module, key, engine, account or workspace is missing here."""
    if session.kind == "subagent":
        return
    try:
        target = session_target(plan.definitions, session)
    except RetinueError:  # its definition is gone, so it fails anywhere
        return
    agent = target.agent

    def check() -> None:
        if agent and needs_workspace(agent):
            from retinue.host import workspaces

            workspaces.check(plan, agent, scope)
        if scope.middleware:
            chain_of(plan, scope)
        engine(target.engine).check(plan, target, scope)

    place = (scope.model, scope.vaults, scope.account, scope.environments, scope.middleware)
    plan.once(("needs", session.target, session.team, session.holders, place), check)
    if agent and not (agent.environment or agent.repository):
        works_there = target.engine != "loop" or agent.has_worktree or scope.git_folder
        if (works_there or set(agent.tools) & set(WORKSPACE_TOOLS)) and not os.path.isdir(
            scope.workspace
        ):
            raise DefinitionError(f"its workspace {scope.workspace} is not on this machine.")


def queues_reached(plan: Plan, target: Target, scope: Scope) -> set[str]:
    """The queues of a target and of all that it can delegate to."""
    pending, seen, queues = [target], set(), {scope.queue or DEFAULT_QUEUE}
    while pending:
        target = pending.pop()
        if target.agent and target.agent.queue:
            queues.add(target.agent.queue)
        if (key := (target.name, target.team and target.team.name)) not in seen:
            seen.add(key)
            pending += [*plan.definitions.delegates(target), *plan.definitions.handoffs(target)]
    return queues
