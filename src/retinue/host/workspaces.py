"""Choosing where a session works, before any engine runs, and reporting what changed there.

The choice is stored as an event, so that a resumed or later turn finds the same place, and in the
turn's scope, from which its children inherit it.
"""

import asyncio
import os
import shutil
from contextlib import suppress
from dataclasses import replace as changed

from msgspec import structs
from msgspec.structs import replace

from retinue import settings
from retinue.core.events import Log, WorkspaceChosen
from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.core.values import storable
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.resources import Environment
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.host.shared import Shared
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tree import caps
from retinue.workspace import sandbox
from retinue.workspace.boundary import Boundary, SetupError, resolved, within
from retinue.workspace.repositories import Source, Worktree, clone, is_remote


def _checkout_lock(_: Shared) -> asyncio.Lock:
    """Git fails when it lists a worktree that another command is adding or removing."""
    return asyncio.Lock()


def check(plan: Plan, agent: AgentDefinition, scope: Scope) -> None:
    """Refuse what could not be set up on this machine."""
    plan.keyring(scope.vaults)
    boundary = Boundary.of(plan.definitions, scope)
    try:
        if (agent.repository or agent.isolation) and not shutil.which("git"):
            raise SetupError("a repository or a worktree needs git. Install it.")
        url = agent.repository and Source.parse(agent.repository, agent.folder).url
        if url and not is_remote(url) and not os.path.exists(url):
            raise SetupError(f"its repository {url} does not exist.")
        sandbox.check_programs(boundary)
    except SetupError as error:
        raise DefinitionError(f'"{agent.name}" cannot start: {error}') from None


async def prepare(turn: Turn, agent: AgentDefinition) -> Worktree | None:
    """Give the turn its workspace and boundary. Returns its worktree, if it has one."""
    turn.plan.keyring(turn.scope.vaults)
    if not turn.scope.sandbox:
        turn.scope = replace(turn.scope, workspace=resolved(turn.scope.workspace))
    boundary = Boundary.of(turn.plan.definitions, turn.scope)
    asked = (await _own_workspace(turn, agent), agent.repository or "", agent.isolation or "")
    places = [event for event in turn.events if isinstance(event, WorkspaceChosen)]
    if not any(asked):
        place = WorkspaceChosen(asked, turn.scope.workspace, turn.scope.git_folder)
    elif places and places[-1].asked == asked:
        place = places[-1]
    else:
        place = await _choose(turn, agent, boundary, asked, len(places))
        branch = f", on branch {place.worktree.branch}" if place.worktree else ""
        said = Log("info", storable(f"Working in {place.workspace}{branch}."))
        await turn.record(place, said)
    worktree = Worktree(*structs.astuple(place.worktree)) if place.worktree else None
    if worktree:
        async with turn.shared.single(_checkout_lock):
            await worktree.check_out(boundary)
    sandbox.check(changed(boundary, workspace=place.workspace))
    scope = replace(
        turn.scope,
        workspace=place.workspace,
        git_folder=place.git_folder,
        sandbox=boundary.sandbox,
        network=boundary.network,
        readable=boundary.readable,
    )
    if scope != turn.row.spec.scope:
        spec = replace(turn.row.spec, scope=scope)
        await turn.write(lambda tx: tx.update(tx.turn(turn.row.id), spec=spec))
        turn.scope, turn.row.spec = scope, spec
    return worktree


async def report(turn: Turn, worktree: Worktree, outcome: Outcome) -> Outcome:
    """Commit the session's changes, and have its outcome say where they are."""
    boundary = Boundary.of(turn.plan.definitions, turn.scope)
    try:
        changes = await worktree.commit(boundary, f"{turn.session.agent}: {turn.session.title}")
    except SetupError as error:
        changes = (
            f"Changes for branch {worktree.branch} are not committed in {worktree.folder}: {error}"
        )
    children = await turn.read(lambda tx: tx.session(turn.session.id).children)
    if not changes and not children:
        with suppress(SetupError):
            async with turn.shared.single(_checkout_lock):
                await worktree.remove_if_untouched(boundary)
    changes = storable(changes or f"No changes were committed on branch {worktree.branch}.")
    if turn.target.typed_by:  # its output must stay valid JSON
        return replace(outcome, changes=changes)
    return replace(outcome, output=f"{outcome.output}\n\n{changes}".lstrip("\n"))


async def _own_workspace(turn: Turn, agent: AgentDefinition) -> str:
    """That of the agent's environment, unless the session is already in that environment."""
    environment = turn.plan.definitions.find(Environment, agent.environment)
    if not environment or not environment.workspace:
        return ""

    def read(tx: Transaction) -> Scope:
        return caps.scope_above(tx, turn.session, turn.row.parent_turn) or Scope()

    above = await turn.read(read)
    if environment.name in above.environments:
        return ""
    start = environment.folder or above.workspace or turn.row.spec.overrides.workspace
    workspace = resolved(environment.workspace, start)
    if above.sandbox and not within(workspace, above.workspace):
        raise SetupError(
            f'the workspace of the environment "{environment.name}" is outside the sandbox of '
            f"its parent, {above.workspace}. Choose a folder inside it."
        )
    return workspace


async def _choose(
    turn: Turn,
    agent: AgentDefinition,
    boundary: Boundary,
    asked: tuple[str, str, str],
    earlier: int,
) -> WorkspaceChosen:
    name = turn.session.id + (f"-{earlier + 1}" if earlier else "")
    own = os.path.join(resolved("workspaces", settings.home()), name)
    workspace, git_folder = asked[0] or turn.scope.workspace, turn.scope.git_folder
    try:
        os.makedirs(workspace, exist_ok=True)
    except OSError as error:
        raise SetupError(f"cannot make the workspace {workspace}: {error.strerror}.") from None
    if agent.repository:
        source, keyring = (
            Source.parse(agent.repository, agent.folder),
            turn.plan.keyring(turn.scope.vaults),
        )
        workspace, git_folder = await clone(source, os.path.join(own, "clone"), keyring), ""
    if not agent.isolation:
        return WorkspaceChosen(asked, workspace, git_folder)
    origin = changed(boundary, workspace=workspace)
    worktree = await Worktree.plan(
        origin, os.path.join(own, "worktree"), f"retinue/{agent.name}-{name}"
    )
    return WorkspaceChosen(asked, worktree.workspace, worktree.git_folder, worktree)
