"""The one way to give work to a session. Relations, caps and idempotency are checked here."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from msgspec.structs import asdict, replace

from retinue.definitions.agents import Team
from retinue.definitions.bundle import SHELL_JOB, Definitions, Target
from retinue.errors import Conflict, Refused, suggestion
from retinue.journal.events import Message, storable
from retinue.journal.records import Overrides, Scope, SessionRow, Spec, TurnRow, turn_id
from retinue.journal.transaction import Transaction
from retinue.runtime import inbox, lifecycle
from retinue.runtime.plan import Plan, Program
from retinue.runtime.scope import remetered, scope_for

RETRYABLE = ("api-error", "failed", "failed-unreturned", "limit-reached", "hangup")
MAX_TASK_CHARACTERS = 10_000_000


@dataclass(kw_only=True, slots=True)
class Dispatch:
    task: str
    target: str = ""
    program: Program | None = None
    """The definitions that hold `target`, if they are not the caller's or the saved ones."""
    session: str | None = None
    """Continue this session instead of starting one."""
    conversation: str | None = None
    """Continue the caller's child of this name, or start it."""
    key: str | None = None
    """The same key again gives the same turn."""
    retry: bool = False
    """If that turn, or the last of `session`, failed or was capped, go on from there."""
    replayed: Literal["keep", "continue"] | None = None
    """A workflow's call, which its key alone identifies. It says what becomes of the call if an
    earlier attempt of the workflow left it without a result."""
    joins: bool = False
    """If the session is mid-turn, reach that turn at its next step instead of queueing."""
    images: tuple[str, ...] = ()
    title: str = ""
    overrides: Overrides = field(default_factory=Overrides)

    blocking: bool = False
    """The caller waits for the outcome and consumes it, rather than being woken."""
    queues: bool = False
    """Past the fan-out cap, wait for room instead of failing. Blocking calls always do."""
    counted: bool = True
    """Whether a new session counts toward the sessions cap."""
    group: str | None = None
    group_folder: str = ""
    """Outside a session, the folder that `group` belongs to."""
    subagent: str | None = None
    """The caller's program has started a subagent of this name itself. The turn only mirrors it,
    in the caller's process and scope, so no relation or cap applies and nothing is delivered."""
    stoppable: bool = True
    interactive: bool = False
    """The program takes over this process's terminal."""

    user: str | None = None
    principal: str | None = None
    chat: bool = False
    environ: Mapping[str, str] | None = field(default=None, repr=False)
    """Provider keys for the tree to use in place of its owner's."""


def root_id(app: str, key: str | None) -> str:
    """Derived from the caller's id, so that two callers meet at the same tree."""
    return hashlib.sha256(f"{app}/{key}".encode()).hexdigest()[:16] if key else os.urandom(8).hex()


def session_target(definitions: Definitions, session: SessionRow) -> Target:
    return definitions.target(session.target, definitions.find(Team, session.team))


def turn_key(request: Dispatch, caller: TurnRow | None, root: str) -> str | None:
    if not request.key:
        return None
    owner = f"{caller.session}.{caller.chain}" if caller else f"{request.session or root}"
    return f"{owner}/{hashlib.blake2b(storable(request.key).encode(), digest_size=12).hexdigest()}"


def dispatch(
    tx: Transaction, app: str, root: str, request: Dispatch, plan: Plan, caller: TurnRow | None
) -> TurnRow:
    """Add a turn, or return the one that this request already made. A refusal writes nothing."""
    task = storable(request.task)
    if len(task) > MAX_TASK_CHARACTERS:
        raise Refused(f"the task is longer than the limit of {MAX_TASK_CHARACTERS:,} characters.")
    key = turn_key(request, caller, root)
    if request.joins and (joined := tx.value("SELECT turn FROM joined WHERE key = ?", key)):
        return tx.turn(joined)
    earlier = _earlier_turn(tx, request, key, task)
    if earlier and not _is_retried(tx, earlier, request, caller):
        return earlier
    if not earlier and not task.strip() and not request.images:
        raise Refused("the task is empty. Say what is to be done.")

    parent = tx.session(caller.session) if caller else None
    session = tx.session(earlier.session) if earlier else _existing(tx, root, request, parent)
    if request.subagent and caller and parent:
        return _mirror(tx, request, caller, parent, session)
    if session:
        lifecycle.require_open(session)
        if session.engine == "shell" and not earlier:
            raise Refused(f"{session.id} is a shell job, which reads no messages. Run another.")
        if session.kind == "subagent":
            raise Refused(f"session {session.id} is a coding agent's own subagent. Ask its parent.")
        if request.joins and session.running:
            return _join(tx, session, task, request, key, caller)
        if request.target and request.target != session.target:
            raise Refused(
                f'session {session.id} is with "{session.target}", not "{request.target}".'
            )
        target = session_target(plan.definitions, session)
    else:
        target = _permitted_target(plan, request, parent)
        session = _session(tx, app, root, request, target, parent)
    if caller and parent:
        _check_caps(tx, request, caller, parent, session)
    _check_ancestors(tx, session)

    previous = tx.last_turn(session) if session.turns else None
    chain = earlier.chain if earlier else session.turns + 1
    direct = caller is not None and session.parent == caller.session
    parent_turn = caller.id if caller and direct else previous.parent_turn if previous else None
    overrides = _merged(request.overrides, previous) if previous else request.overrides
    scope = turn_scope(tx, target, overrides, parent_turn, caller, turn_id(session.id, chain))
    spec = Spec(task, scope, plan.own, plan.saved, overrides, request.images)
    spec.blocking, spec.interactive = request.blocking and direct, request.interactive
    if earlier and earlier.outcome:
        spec.task = earlier.spec.task
        if earlier.started or earlier.spec.retry_of:  # or else the session never got its task
            spec.retry_of = earlier.outcome.error or earlier.outcome.kind
        key = earlier.key
        tx.update(earlier, key=None)
        if session.parent:
            inbox.consume(tx, session.parent, earlier.id)
    if not tx.find_session(session.id):
        _add_session(tx, session, parent, request.counted)
    return lifecycle.add_turn(
        tx, session, spec, chain=chain, parent_turn=parent_turn, key=key, job_group=request.group
    )


def _mirror(
    tx: Transaction,
    request: Dispatch,
    caller: TurnRow,
    parent: SessionRow,
    session: SessionRow | None,
) -> TurnRow:
    if not session:
        id = os.urandom(8).hex()
        session = SessionRow(
            *(id, parent.app, parent.root, parent.id, f"{parent.path}/{id}", parent.target),
            kind="subagent",
            agent=_one_line(request.subagent or "")[:64],
            engine=parent.engine,
            title=_one_line(request.title or request.task[:200])[:80],
            team=parent.team,
            user_id=parent.user_id,
            principal=parent.principal,
            conversation=request.conversation,
            created=tx.now,
            updated=tx.now,
        )
        _add_session(tx, session, parent, counted=False)
    above = caller.spec
    spec = Spec(storable(request.task), above.scope, above.own, above.saved)
    spec.blocking, spec.stoppable = True, request.stoppable
    return lifecycle.add_turn(tx, session, spec, chain=session.turns + 1, parent_turn=caller.id)


def _one_line(text: str) -> str:
    return " ".join(storable(text).replace("\0", "").split())


def open_chat(tx: Transaction, app: str, request: Dispatch, plan: Plan) -> SessionRow:
    """A root session with no turn yet, which waits for its first message."""
    target = _permitted_target(plan, request, None)
    session = _session(tx, app, root_id(app, None), request, target, None)
    session.chat, session.awaiting, session.state = 1, 1, "AWAITING"
    tx.insert(session)
    return session


def turn_scope(
    tx: Transaction,
    target: Target,
    overrides: Overrides,
    parent_turn: str | None,
    caller: TurnRow | None,
    meter: str,
) -> Scope:
    above = tx.turn(parent_turn).spec.scope if parent_turn else None
    if above and not caller:
        above = remetered(above, meter)
    return scope_for(target, overrides, above, meter)


def _earlier_turn(tx: Transaction, request: Dispatch, key: str | None, task: str) -> TurnRow | None:
    if not key:
        return (
            tx.last_turn(tx.session(request.session)) if request.retry and request.session else None
        )
    earlier = next(iter(tx.turns("key = ?", key)), None)
    if earlier:
        same_target = not request.target or request.target == tx.session(earlier.session).target
        if (earlier.spec.task != task and not request.replayed) or not same_target:
            what = "task" if same_target else "target"
            message = f'the id "{request.key}" was used with a different {what}. Use a new id.'
            raise Conflict(message, code="IDEMPOTENCY_KEY_CONFLICT")
    return earlier


def _is_retried(tx: Transaction, turn: TurnRow, request: Dispatch, caller: TurnRow | None) -> bool:
    kind = turn.outcome.kind if turn.outcome else None
    if request.replayed == "continue" and caller and turn.parent_turn != caller.id:
        return kind in (*RETRYABLE, "abandoned") and not tx.session(turn.session).closed
    return request.retry and kind in RETRYABLE


def _existing(
    tx: Transaction, root: str, request: Dispatch, parent: SessionRow | None
) -> SessionRow | None:
    if request.session:
        session = tx.session(request.session)
        if parent and session.id in parent.lineage:
            raise Refused("a session cannot wait on itself or on an ancestor.")
        if parent and parent.id not in session.lineage:
            raise Refused(f"session {session.id} is not below this one.")
        return session
    if request.conversation and parent:
        where = "parent = ? AND conversation = ? AND closed = 0"
        return next(iter(tx.sessions(where, parent.id, request.conversation)), None)
    return None


def _join(
    tx: Transaction,
    session: SessionRow,
    text: str,
    request: Dispatch,
    key: str | None,
    caller: TurnRow | None,
) -> TurnRow:
    if session.engine in ("orchestration", "workflow"):
        raise Refused(
            f"a running {session.kind} reads no messages. Send it to one of its children."
        )
    turn = tx.turn(turn_id(session.id, session.running))
    if key:
        tx.execute("INSERT INTO joined (key, turn) VALUES (?, ?)", key, turn.id)
    message = Message(text, request.images, "parent" if caller else "user")
    inbox.put(tx, session, message, turn.id, wakes=True)
    return turn


def _permitted_target(plan: Plan, request: Dispatch, parent: SessionRow | None) -> Target:
    """In a team, its relations are the only authority for delegation."""
    definitions = plan.definitions

    def relations() -> dict[str, Target] | None:
        source = session_target(definitions, parent) if parent else None
        if not source or not source.team:
            return None
        return {child.name: child for child in definitions.delegates(source)}

    if request.target == SHELL_JOB:
        if not parent or not request.group:
            raise Refused("a shell command runs as a job. Use: retinue job run COMMAND")
    elif parent and parent.kind != "group" and not request.program:
        allowed = plan.once(("relations", parent.target, parent.team), relations)
        if allowed is not None:
            if request.target not in allowed:
                hint = suggestion(request.target, allowed)
                raise Refused(f'"{parent.agent}" has no relation to "{request.target}".{hint}')
            return allowed[request.target]
    target = definitions.target(request.target)
    if target.agent and not target.agent.enabled:
        raise Refused(f'the agent "{target.agent.name}" is disabled. Enable it first.')
    return target


def _session(
    tx: Transaction,
    app: str,
    root: str,
    request: Dispatch,
    target: Target,
    parent: SessionRow | None,
) -> SessionRow:
    id = os.urandom(8).hex() if parent else root
    title = _one_line(request.title or request.task[:200])
    session = SessionRow(
        *(id, app, root, None, id, target.name, target.kind, target.definition.name, target.engine),
        title=title[: 500 if request.title else 80],
        team=target.team.name if target.team and target.kind == "agent" else None,
        user_id=request.user,
        principal=request.principal,
        chat=int(request.chat and not parent),
        created=tx.now,
        updated=tx.now,
    )
    if parent:
        session.parent, session.path = parent.id, f"{parent.path}/{id}"
        session.user_id, session.principal = parent.user_id, parent.principal
        session.conversation = request.conversation
    return session


def _check_caps(
    tx: Transaction, request: Dispatch, caller: TurnRow, parent: SessionRow, session: SessionRow
) -> None:
    scope, new = caller.spec.scope, not session.turns
    waits = request.blocking or request.queues
    if new and session.depth > scope.depth:
        cap = f"depth cap of {scope.depth}"
    elif new and request.counted and tx.session(parent.root).size + 1 >= scope.sessions:
        cap = f"sessions cap of {scope.sessions}"
    elif not waits and not lifecycle.has_room(tx, session, caller.id):
        cap = f"fanout cap of {scope.fanout} live children"
    else:
        return
    raise _past(tx, cap, session)


def _check_ancestors(tx: Transaction, session: SessionRow) -> None:
    """Work for a session whose ancestors are idle makes them live, so they need room too."""
    for idle in takewhile(lambda each: not each.busy, map(tx.session, session.lineage[-2::-1])):
        if idle.parent and not lifecycle.has_room(tx, idle, tx.last_turn(idle).parent_turn):
            raise _past(tx, "fanout cap of an ancestor", session)


def _past(tx: Transaction, cap: str, session: SessionRow) -> Refused:
    above = map(tx.session, session.lineage[:-1])
    chain = " -> ".join([*(f"{each.agent} ({each.id})" for each in above), session.target])
    return Refused(f"this would pass the {cap}: {chain}.", code="CAP_REACHED")


def _add_session(
    tx: Transaction, session: SessionRow, parent: SessionRow | None, counted: bool
) -> None:
    tx.insert(session)
    if parent:
        tx.update(parent, children=parent.children + 1)
    if parent and counted:
        root = tx.session(session.root)
        tx.update(root, size=root.size + 1)


def _merged(new: Overrides, previous: TurnRow) -> Overrides:
    """What an earlier dispatch to a session chose holds until another chooses otherwise."""
    old = previous.spec.overrides
    given = {name: value for name, value in asdict(new).items() if value}
    return replace(replace(old, **given), limits=old.limits | new.limits)
