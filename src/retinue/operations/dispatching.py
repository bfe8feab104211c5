"""Starting turns, from outside a tree or from inside a session, and returning from one."""

import os
import shlex
from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from retinue.definitions.agents import Team
from retinue.definitions.bundle import SHELL_JOB
from retinue.definitions.limits import PERMISSION_MODES, Limits, PermissionMode
from retinue.definitions.models import OBJECT_PREFIX
from retinue.errors import Refused
from retinue.journal.events import Outcome
from retinue.journal.records import Overrides, SessionRow, TurnRow
from retinue.journal.secrets import VARIABLE
from retinue.journal.transaction import Transaction
from retinue.models.providers import PROVIDER_VARIABLES
from retinue.operations.arguments import Arguments, Folder, Id, Name
from retinue.operations.caller import Caller
from retinue.runtime import jobs
from retinue.runtime.access import Access
from retinue.runtime.dispatch import Dispatch
from retinue.runtime.scope import scope_for
from retinue.runtime.turn import Turn

_KEPT_PREFIXES = ("ANTHROPIC_", "CLAUDE_", "CODEX_", "OPENAI_")
"""Where coding agents look for their logins."""
_Image = Annotated[str, Meta(pattern="^(https?://|data:image/)")]


class Start(Arguments, kw_only=True):
    prompt: str
    id: Id | None = None
    title: str = ""
    model: Id | None = None
    account: Id | None = None
    limits: dict[str, Any] = {}
    permission_mode: PermissionMode | None = None
    images: list[_Image] = []
    folder: Folder = ""
    environ: dict[str, str] | None = None
    """All of the caller's variables. Only those that the tree can use are kept."""


class Request(Start, kw_only=True):
    target: Id | None = None
    session: Id | None = None
    joins: bool = False


class Return(Arguments, kw_only=True):
    result: Annotated[str, Meta(max_length=10_000_000)]
    then: Literal["finish", "await"]
    until_group: Name | None = None
    barrier_timeout: Annotated[float, Meta(gt=0, le=10**9)] | None = None


async def dispatch(caller: Caller, arguments: Request) -> dict[str, Any]:
    if bool(arguments.target) == bool(arguments.session):
        raise Refused("give a target, or a session to continue, but not both.")
    request = Dispatch(task=arguments.prompt, target=arguments.target or "", joins=arguments.joins)
    turn = await start(caller, arguments, request, arguments.session)
    return {"session_id": turn.session, "turn": turn.number}


async def start(
    caller: Caller, given: Start, request: Dispatch, continued: str | None = None
) -> TurnRow:
    """Fill in `request` with what the caller chose and is allowed to, and dispatch it."""
    session = await caller.below(continued, write=True) if continued else None
    limits = Limits.parse(given.limits).given()
    request = replace(
        request,
        session=session.id if session else None,
        key=given.id and caller.key(given.id),
        title=given.title,
        images=tuple(given.images),
        principal=caller.principal,
        overrides=Overrides(limits, given.model, given.permission_mode, given.account),
    )
    if caller.access:
        return await _start_inside(caller.access, request, given.folder, session)
    if caller.local:
        request.environ = await _variables(caller, given.environ or {}, session)
        if not session or not session.turns:
            request.overrides.workspace = given.folder or None
    else:
        await _check_privileges(caller, given, request, session)
    return await caller.host.dispatch(caller.app, request)


async def give_return(caller: Caller, arguments: Return) -> dict[str, Any]:
    if not (access := caller.access):
        raise Refused("only a session returns. To wait for jobs: retinue job wait --group GROUP")
    turn, group = access.turn, arguments.until_group
    if not arguments.result.strip():
        raise Refused("the result is empty. Say what came of the work.")
    if group and arguments.then != "await":
        raise Refused("--until-group goes with --await.")
    if arguments.barrier_timeout and not group:
        raise Refused("--barrier-timeout goes with --until-group.")
    if arguments.then == "await" and turn.session.engine == "shell":
        raise Refused("a shell job runs once, so it cannot await. Use: retinue job wait")
    if group:
        await caller.read(lambda tx: jobs.require_group(tx, turn.session, group))
    outcome = Outcome(
        "result", arguments.result, None, arguments.then, group, arguments.barrier_timeout
    )
    await access.give(outcome)
    return {"session_id": turn.session.id, "turn": turn.row.number}


async def _variables(
    caller: Caller, environ: dict[str, str], session: SessionRow | None
) -> dict[str, str]:
    """Never empty, so that a tree with no keys does not fall back on this process's."""
    saved = await caller.host.snapshots.latest(caller.app)

    def named(tx: Transaction) -> set[str]:
        own = tx.last_turn(session).spec.own if session and session.turns else ""
        bodies = tx.all("SELECT body FROM snapshots WHERE id IN (?, ?)", saved, own)
        return {match[1] for (body,) in bodies for match in VARIABLE.finditer(body)}

    wanted = PROVIDER_VARIABLES | await caller.read(named)
    kept = {n: v for n, v in environ.items() if n in wanted or n.startswith(_KEPT_PREFIXES)}
    return kept | {"PATH": environ.get("PATH", os.defpath)}


async def _check_privileges(
    caller: Caller, given: Start, request: Dispatch, session: SessionRow | None
) -> None:
    """A token uses what an admin saved, as it was saved."""
    if given.environ is not None:
        raise Refused("a server uses its own keys, so it takes none.")
    declared: PermissionMode = "ask"
    if session and session.turns:
        declared = await caller.read(lambda tx: tx.last_turn(session).spec.scope.permission_mode)
    elif not session:
        saved = await caller.runtime.saved()
        agent = saved.target(request.target).agent
        declared = (agent and agent.permission_mode) or "ask"
        if agent and agent.engine != "loop" and saved.find(type(agent), agent.name) is not agent:
            caller.require("admin")
    rank, on_host = PERMISSION_MODES.index, ("local:", OBJECT_PREFIX)
    if request.target.startswith(on_host) or (given.model or "").startswith(on_host):
        caller.require("admin")
    if given.account or rank(given.permission_mode or declared) > rank(declared):
        caller.require("admin")


async def _start_inside(
    access: Access, request: Dispatch, folder: str, session: SessionRow | None
) -> TurnRow:
    turn, agent = access.turn, access.turn.target.agent
    name = session.target if session else request.target
    if agent and {f"spawn_{name}", f"transfer_to_{name}"}.intersection(agent.confirm_before):
        raise Refused(f"work for {name} needs approval, which only its delegation tool asks for.")
    request.key = request.key or access.key_for(
        f"{request.target} {request.session} {request.group}\0{request.task}"
    )
    await _set_caps(turn, request.overrides.limits)
    if not session:
        _settle_folder(turn, request, folder)
        definitions = turn.plan.definitions
        target = definitions.target(name, definitions.find(Team, turn.session.team))
        scope = scope_for(target, request.overrides, turn.scope, "")
        turn.host.preflight(turn.plan, target, scope)
    return await turn.dispatch(request)


def _settle_folder(turn: Turn, request: Dispatch, folder: str) -> None:
    """A child works where its caller does, but no dispatch moves an environment's workspace."""
    if not folder or folder == turn.scope.workspace:
        return
    if not turn.scope.environments:
        request.overrides.workspace = folder
    elif request.target == SHELL_JOB:
        request.task = f"cd {shlex.quote(folder)} || exit\n{request.task}"


async def _set_caps(turn: Turn, limits: dict[str, Any]) -> None:
    """A root sets its tree's caps. Further down, they can only be lowered, for the new child."""
    caps = {name: limits[name] for name in ("depth", "fanout") if name in limits}
    for name, value in caps.items() if turn.session.parent else ():
        if value > (cap := getattr(turn.scope, name)):
            raise Refused(
                f"only the root session can raise the {name} cap, which is {cap}.",
                code="CAP_REACHED",
            )

    def change(tx: Transaction) -> None:
        row = tx.turn(turn.row.id)
        scope = structs.replace(row.spec.scope, **caps)
        tx.update(row, spec=structs.replace(row.spec, scope=scope))

    if caps and not turn.session.parent:
        await turn.write(change)
        turn.scope = structs.replace(turn.scope, **caps)
