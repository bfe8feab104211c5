"""Choosing where a session works, before any engine runs, and reporting what changed there.

The choice is stored as an event, so that a resumed or later turn finds the same place, and in the
turn's scope, from which its children inherit it.
"""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace as changed
from itertools import pairwise

from msgspec.structs import replace

from retinue.core.events import Checkout, Log, WorkspaceChosen
from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.core.values import storable
from retinue.definitions.agents import AgentDefinition, WorktreeSettings
from retinue.definitions.resources import Environment
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tree import caps
from retinue.workspace import committing, sandbox, worktrees
from retinue.workspace.boundary import Boundary, SetupError, resolved, within
from retinue.workspace.checkouts import (
    GitFolder,
    MessageRejected,
    require_this_homes,
    workspaces_folder,
)
from retinue.workspace.repositories import Source, clone, is_remote
from retinue.workspace.worktrees import Record, Worktree

_LEFT_OUT = "It started from the last commit, without the uncommitted changes in: "


def check(plan: Plan, agent: AgentDefinition, scope: Scope) -> None:
    """Refuse what could not be set up on this machine."""
    plan.keyring(scope.vaults)
    boundary = Boundary.of(plan.definitions, scope)
    try:
        if (agent.repository or agent.has_worktree) and not shutil.which("git"):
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
    wanted = _worktree_wanted(turn, agent)
    asked = (
        await _own_workspace(turn, agent),
        agent.repository or "",
        "worktree" if wanted else "",
    )
    places = [event for event in turn.events if isinstance(event, WorkspaceChosen)]
    if places:
        require_this_homes(places[-1].workspace)
    if not any(asked):
        place = WorkspaceChosen(asked, turn.scope.workspace, turn.scope.git_folder)
    elif places and places[-1].asked == asked and not await _is_gone(turn, places[-1], boundary):
        place = places[-1]
    else:
        moves = sum(a.asked != b.asked for a, b in pairwise([*places, WorkspaceChosen(asked, "")]))
        start = asked[0] or _inherited_workspace(turn, places)
        place = await _choose(turn, agent, changed(boundary, workspace=start), asked, moves)
        await turn.record(place, *_remarks(place))
    worktree = _worktree(turn, place.worktree, boundary) if place.worktree else None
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
    if worktree and turn.row.crashes:
        await worktree.unlock()
    for warning in await worktree.check_out() if worktree else ():
        turn.log(Log("warning", warning))
    return worktree


async def report(turn: Turn, worktree: Worktree, outcome: Outcome) -> Outcome:
    """Commit the session's changes, and have its outcome say where they are."""
    session = await turn.read(lambda tx: tx.session(turn.session.id))
    branch: str | None = worktree.branch
    try:
        await committing.commit(worktree, turn.plan.redact(f"{session.agent}: {session.title}"))
        if summary := await committing.summary(worktree):
            changes = (
                f"Changes are on branch {branch}, checked out in {worktree.folder}:\n{summary}"
            )
        else:
            branch, changes = None, f"No changes were committed on branch {branch}."
            if not session.children:
                await _remove_if_untouched(worktree)
    except MessageRejected as error:  # the work is sound, and whoever merges it can name it
        summary = await committing.summary(worktree)
        changes = (
            f"Changes for branch {branch} are staged in {worktree.folder}:\n{summary}\n{error}"
        )
        turn.log(Log("warning", turn.plan.redact(storable(str(error)))))
    except SetupError as error:
        cause = storable(f"its changes are not committed, because {error}")
        changes = f"The work for branch {branch} is kept, uncommitted, in {worktree.folder}."
        if outcome.kind == "result" and not session.live:  # or else the turn is not over yet
            outcome = replace(outcome, kind="failed", error=cause)
        else:
            changes += f" Note that {cause}"
    if left_out := worktree.checkout.left_out:
        changes += f"\n{_LEFT_OUT}{left_out}."
    if branch is not None:
        outcome = replace(outcome, branch=branch, worktree=worktree.folder)
    changes = storable(changes)
    if turn.target.typed_by:  # its output must stay valid JSON
        return replace(outcome, changes=changes)
    return replace(outcome, output=f"{outcome.output}\n\n{changes}".lstrip("\n"))


async def _remove_if_untouched(worktree: Worktree) -> None:
    """Any commit or file of its own keeps it, even a file that git ignores."""
    tips = await worktree.inside.ask("rev-parse", "HEAD", worktree.branch) or ""
    if set(tips.split()) == {worktree.checkout.base} and not await worktree.uncommitted(
        ignored=True
    ):
        async with worktree.changing_worktrees():
            await worktree.remove()


def _worktree_wanted(turn: Turn, agent: AgentDefinition) -> WorktreeSettings | None:
    chosen = turn.row.spec.overrides
    if not (agent.has_worktree or chosen.worktree):
        return None
    wanted = agent.worktree or WorktreeSettings()
    return wanted.model_copy(update={"base": chosen.base or wanted.base})


def _worktree(turn: Turn, checkout: Checkout, boundary: Boundary) -> Worktree:
    confines = (boundary.sandbox, boundary.network, boundary.readable)
    return Worktree(Record(turn.session.app, turn.session.id, checkout, *confines), _path(turn))


def _path(turn: Turn) -> str:
    return turn.plan.environ.get("PATH") or os.defpath


async def _is_gone(turn: Turn, place: WorkspaceChosen, boundary: Boundary) -> bool:
    """Whether its worktree and branch were removed, so that it starts again from today's base."""
    if not place.worktree:
        return False
    worktree = _worktree(turn, place.worktree, boundary)
    async with worktree.changing_worktrees():  # a merge may be removing it just now
        return not worktree.is_ready and not await worktree.tip()


def _inherited_workspace(turn: Turn, places: list[WorkspaceChosen]) -> str:
    """The scope of a resumed turn names the worktree that it had chosen, and may not have made."""
    if places and places[-1].worktree and places[-1].workspace == turn.scope.workspace:
        return places[-1].worktree.origin
    return turn.scope.workspace


def _remarks(place: WorkspaceChosen) -> Iterator[Log]:
    branch = f", on branch {place.worktree.branch}" if place.worktree else ""
    yield Log("info", storable(f"Working in {place.workspace}{branch}."))
    if place.worktree and place.worktree.left_out:
        yield Log("warning", f"{_LEFT_OUT}{place.worktree.left_out}.")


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
    own = os.path.join(workspaces_folder(), name)
    workspace, git_folder = boundary.workspace, turn.scope.git_folder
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
    if not (wanted := _worktree_wanted(turn, agent)):
        return WorkspaceChosen(asked, workspace, git_folder)
    origin = GitFolder(changed(boundary, workspace=workspace), _path(turn))
    folder, branch = os.path.join(own, "worktree"), f"retinue/{agent.name}-{name}"
    checkout = await worktrees.plan(origin, folder, branch, wanted)
    checkout.left_out = storable(checkout.left_out)
    workspace = os.path.normpath(os.path.join(folder, checkout.prefix))
    return WorkspaceChosen(asked, workspace, checkout.git_folder, checkout)
