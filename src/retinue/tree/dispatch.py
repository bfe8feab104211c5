"""The one way to give work to a session. Users, relations, approvals and caps are checked here."""

from collections.abc import Sequence
from typing import Literal

from msgspec import structs
from msgspec.structs import replace

from retinue.core.events import Item, Message
from retinue.core.records import Overrides, SessionRow, Spec, TurnRow, turn_id
from retinue.core.values import storable
from retinue.definitions.bundle import SHELL_JOB, Definitions, Target
from retinue.errors import Blocked, Forbidden, Refused, suggestion
from retinue.journal.transaction import Transaction
from retinue.tree import caps, groups, handoffs, inbox, jobs, lifecycle, periods, repeats
from retinue.tree.new_sessions import insert_session, new_session, subagent_session
from retinue.tree.requests import Continue, Dispatch, Join, Mirror, Outsider, Start, TurnDefinitions
from retinue.tree.scope import remetered, sponsored

MAX_TASK_CHARACTERS = 10_000_000

Dispatcher = TurnRow | Outsider


def dispatch(
    tx: Transaction, root: str, request: Dispatch, known: TurnDefinitions, by: Dispatcher
) -> TurnRow:
    """Add a turn, or return the one that this request already made."""
    if len(request.task) > MAX_TASK_CHARACTERS:
        raise Refused(f"the task is longer than the limit of {MAX_TASK_CHARACTERS:,} characters.")
    caller = by if isinstance(by, TurnRow) else None
    if isinstance(request, Mirror):
        assert caller
        return _mirror(tx, request, caller)
    if isinstance(by, Outsider):
        _act_as_user(tx, root, request, by)

    key = repeats.turn_key(request, caller, root)
    if key and isinstance(request, Continue) and (joined := repeats.joined_turn(tx, request, key)):
        return joined
    if earlier := repeats.earlier_turn(tx, request, key):
        if earlier.job_round:
            jobs.add_again(tx, earlier)
        if repeats.is_retried(tx, earlier, request, caller):
            return _retry(tx, earlier, request, known, by)
        return earlier
    if not request.task.strip() and not request.attachments and request.blocked is None:
        raise Refused("the task is empty. Say what is to be done.")
    if isinstance(request, Start):
        return _start(tx, root, request, known, by, key)
    return _continue(tx, request, known, by, key)


def open_chat(tx: Transaction, target: Target, title: str, by: Outsider) -> SessionRow:
    """A root session with no turn yet, which waits for its first message."""
    request = Start(task="", target=target.name, title=title, chat=True)
    _require_enabled(target)
    session = new_session(tx, repeats.root_id(by.app, None), request, target, None, by)
    session.awaiting, session.state = 1, "AWAITING"
    tx.sessions.insert(session)
    return session


def session_target(definitions: Definitions, session: SessionRow) -> Target:
    """What the session is with now."""
    return handoffs.holders_of(definitions, session)[-1]


def merged_overrides(new: Overrides, previous: TurnRow | None) -> Overrides:
    """What an earlier dispatch to a session chose holds until another chooses otherwise."""
    if not previous:
        return new
    old = previous.spec.overrides
    given = {name: value for name, value in structs.asdict(new).items() if value}
    given["batch"] = old.batch if new.batch is None else new.batch
    given["deny"] = tuple(dict.fromkeys((*old.deny, *new.deny)))
    return replace(replace(old, **given), limits=old.limits | new.limits)


def require_user(root: SessionRow, by: Outsider) -> None:
    """A tree is one user's."""
    is_free = root.user_id is None and by.may_take_over
    if by.user is not None and by.user != root.user_id and not is_free:
        raise Forbidden("that session or id belongs to another user. Start a new one.")


def _act_as_user(tx: Transaction, id: str, request: Start | Continue, by: Outsider) -> None:
    may_exist = isinstance(request, Continue) or request.key or request.group
    if by.user is None or not may_exist or not (root := tx.find_session(id)):
        return
    require_user(root, by)
    if root.user_id is None:
        for session in tx.sessions.of_tree(id):
            tx.update(session, user_id=by.user)


def _start(
    tx: Transaction,
    root: str,
    request: Start,
    known: TurnDefinitions,
    by: Dispatcher,
    key: str | None,
) -> TurnRow:
    parent = tx.session(by.session) if isinstance(by, TurnRow) else None
    if parent and not request.approved:
        _require_no_approval(known.definitions, parent, request.target)
    if parent and request.conversation:
        session = tx.sessions.conversation(parent.id, request.conversation)
        if session:
            target = _open_target(known.definitions, session, request.target)
            return _add_turn(tx, session, target, request, known, by, key)
    target = _permitted_target(known.definitions, request, parent)
    if isinstance(by, Outsider) and request.group:
        parent = groups.enter(tx, root, request, by)
    elif parent and request.group:
        jobs.start_afresh(tx, parent.id, request.group)
    session = new_session(tx, root, request, target, parent, by)
    return _add_turn(tx, session, target, request, known, by, key, is_new=True)


def _continue(
    tx: Transaction, request: Continue, known: TurnDefinitions, by: Dispatcher, key: str | None
) -> TurnRow:
    session = tx.session(request.session)
    if isinstance(by, TurnRow):
        parent = tx.session(by.session)
        if session.id in parent.lineage:
            raise Refused("a session cannot wait on itself or on an ancestor.")
        if parent.id not in session.lineage:
            raise Refused(f"session {session.id} is not below this one.")
        _require_no_approval(known.definitions, parent, session.target)
    lifecycle.require_open(session)
    if session.engine == "shell":
        raise Refused(f"{session.id} is a shell job, which reads no messages. Run another.")
    if isinstance(request, Join) and session.running and session.kind != "subagent":
        return _join(tx, session, request, by, key)
    target = _open_target(known.definitions, session, request.target)
    return _add_turn(tx, session, target, request, known, by, key)


def _join(
    tx: Transaction, session: SessionRow, request: Join, by: Dispatcher, key: str | None
) -> TurnRow:
    if session.engine in ("orchestration", "workflow"):
        raise Refused(
            f"a running {session.kind} reads no messages. Send it to one of its children."
        )
    if request.blocked is not None:
        raise Refused(request.blocked, code=Blocked.code)
    if request.instructions:
        raise Refused("a running turn keeps its prompt. Send instructions with a turn of its own.")
    turn = tx.running_turn(session)
    if key:
        tx.turns.note_joined(key, turn.id, repeats.message_digest(request))
    source: Literal["parent", "user"] = "parent" if isinstance(by, TurnRow) else "user"
    message = Message(storable(request.task), request.attachments, source)
    inbox.put(tx, session, message, turn.id, wakes=True)
    return turn


def _retry(
    tx: Transaction,
    earlier: TurnRow,
    request: Start | Continue,
    known: TurnDefinitions,
    by: Dispatcher,
) -> TurnRow:
    """The new turn takes the earlier one's task, key and place in its parent's inbox.

    The children that ended with the earlier one go on too, and report to the new one.
    """
    session, key = tx.session(earlier.session), earlier.key
    target = _open_target(known.definitions, session, request.target)
    tx.update(earlier, key=None)
    if session.parent:
        tx.inbox.consume(session.parent, earlier.id)
    children = repeats.children_to_continue(tx, session, earlier)
    for child in children:  # before the turn begins, and reads them
        tx.inbox.consume(session.id, child.id)
    turn = _add_turn(tx, session, target, request, known, by, key, retried=earlier)
    go_on(tx, children, known, turn)
    return turn


def go_on(tx: Transaction, stopped: list[TurnRow], known: TurnDefinitions, by: TurnRow) -> None:
    """Have children's turns continue from where they were stopped, and report to this one."""
    for child in stopped:
        _retry(tx, child, Continue(task="", session=child.session), known, by)


def _mirror(tx: Transaction, request: Mirror, caller: TurnRow) -> TurnRow:
    if not request.task.strip():
        raise Refused("the task is empty. Say what is to be done.")
    parent = tx.session(caller.session)
    session = tx.sessions.conversation(parent.id, request.conversation)
    if not session:
        session = subagent_session(tx, request, parent)
        caps.check_sessions(tx, session, caller.spec.scope)
        insert_session(tx, session)
        tx.meters.count_session(caller.spec.scope.budgets[0], session.root)
    above = caller.spec
    spec = Spec(storable(request.task), above.scope, above.own, above.saved)
    spec.blocking, spec.stoppable = True, request.stoppable
    return lifecycle.add_turn(
        tx, session, spec, cause=caller, chain=session.turns + 1, parent_turn=caller.id
    )


def _add_turn(
    tx: Transaction,
    session: SessionRow,
    target: Target,
    request: Start | Continue,
    known: TurnDefinitions,
    by: Dispatcher,
    key: str | None,
    *,
    is_new: bool = False,
    retried: TurnRow | None = None,
) -> TurnRow:
    caller = by if isinstance(by, TurnRow) else None
    group = request.group if isinstance(request, Start) else None
    previous = tx.last_turn(session) if session.turns else None
    is_own_child = caller is not None and session.parent == caller.session
    parent_turn = previous.parent_turn if previous else None
    if caller and is_own_child:
        parent_turn = caller.id
    above = caps.scope_above(tx, session, parent_turn)

    is_workflows_call = isinstance(request, Start) and request.replayed is not None
    counted = caller is not None and not is_workflows_call
    if is_new and above:
        caps.check_new_session(tx, session, above, counted)
    if caller and not request.blocking and not group and not retried:
        caps.check_fanout(tx, session, caller)
    caps.check_ancestors(tx, session)

    chain = retried.chain if retried else session.turns + 1
    meter = turn_id(session.id, chain)
    chosen = request.overrides
    if group and not caller:
        chosen = groups.job_overrides(chosen, target)
    elif above and not caller:
        above = remetered(above, meter)
    overrides = merged_overrides(chosen, previous)
    holders = handoffs.holders_of(known.definitions, session) if session.holders else [target]
    scope = handoffs.scope_of(holders, overrides, above, meter)
    if isinstance(by, Outsider) and by.sponsor:
        scope = sponsored(scope, *by.sponsor)
    inherited = by.budgets if isinstance(by, Outsider) else scope.recurring
    if known.definitions.budgets or scope.recurring or inherited:
        scope.recurring = periods.recurring(known.definitions.budgets, inherited)
    if request.instructions and target.engine in ("command", "orchestration", "shell", "workflow"):
        raise Refused(f'"{target.name}" has no prompt, so it takes no instructions.')

    spec = Spec(storable(request.task), scope, known.own, known.saved, overrides)
    spec.attachments, spec.blocking = request.attachments, request.blocking and is_own_child
    spec.shared = request.shared
    spec.interactive = isinstance(request, Start) and request.interactive
    spec.position = request.position if isinstance(request, Start) else 0
    spec.instructions = storable(request.instructions)
    spec.screened, spec.blocked, spec.nested = request.screened, request.blocked, request.nested
    spec.note = request.note
    if caller and previous and previous.spec.pinned:
        spec.own, spec.saved, spec.pinned = previous.spec.own, previous.spec.saved, True
    spec.captured = by.captured if isinstance(by, Outsider) else {}
    if retried and retried.outcome:
        spec.task, spec.attachments = retried.spec.task, retried.spec.attachments
        spec.instructions = spec.instructions or retried.spec.instructions
        spec.screened, spec.blocked = retried.spec.screened, retried.spec.blocked
        spec.shared = retried.spec.shared
        if retried.started or retried.spec.retry_of:  # or else the session never got its task
            spec.retry_of = retried.outcome.error or retried.outcome.kind
            if going_on := repeats.children_to_continue(tx, session, retried):
                ids = ", ".join(child.session for child in going_on)
                spec.retry_of += f" Your children {ids} are at work again, and will report."
    if is_new:
        insert_session(tx, session)
        if isinstance(request, Start) and request.history:
            _import_history(tx, session, request.history)
        if above and counted:
            tx.meters.count_session(above.budgets[0], session.root)
    return lifecycle.add_turn(
        tx, session, spec, cause=caller, chain=chain, parent_turn=parent_turn, key=key, group=group
    )


def _import_history(tx: Transaction, session: SessionRow, history: Sequence[Item]) -> None:
    if session.engine != "loop":
        raise Refused(f'"{session.agent}" is no built-in agent, so it takes no history.')
    for item in history:
        tx.append(session.root, session.id, 0, item)


def _require_no_approval(definitions: Definitions, parent: SessionRow, child: str) -> None:
    """Any other way to give a child work would get round the approval of its delegation tool."""
    agent = session_target(definitions, parent).agent
    tools = {f"spawn_{child}", f"transfer_to_{child}"}
    if agent and (gated := tools.intersection(agent.confirm_before)):
        raise Refused(
            f"work for {child} needs approval, which only its delegation tool asks for. "
            f"Call {min(gated)} instead."
        )


def _open_target(definitions: Definitions, session: SessionRow, expected: str | None) -> Target:
    """What a session that is to go on is with."""
    lifecycle.require_open(session)
    if session.kind == "subagent":
        raise Refused(f"session {session.id} is a coding agent's own subagent. Ask its parent.")
    require_target(session, expected)
    return session_target(definitions, session)


def require_target(session: SessionRow, expected: str | None) -> None:
    if not expected or expected == session.target:
        return
    if session.holders and expected == session.agent:
        raise Refused(
            f'session {session.id} began with "{session.target}". Go on running that: the '
            f'session knows that "{expected}" holds it.'
        )
    raise Refused(f'session {session.id} is with "{session.target}", not "{expected}".')


def _permitted_target(
    definitions: Definitions, request: Start, parent: SessionRow | None
) -> Target:
    """In a team, its relations are the only authority for delegation."""
    if request.target == SHELL_JOB:
        if not request.group:
            raise Refused("a shell command runs as a job. Use: retinue job run COMMAND")
    elif parent and not request.program:
        source = session_target(definitions, parent)
        if source.team:
            related = definitions.delegates_by_name(source)
            if request.target not in related:
                hint = suggestion(request.target, related)
                raise Refused(f'"{parent.agent}" has no relation to "{request.target}".{hint}')
            return related[request.target]
    target = definitions.target(request.target)
    _require_enabled(target)
    return target


def _require_enabled(target: Target) -> None:
    if target.agent and not target.agent.enabled:
        raise Refused(f'the agent "{target.agent.name}" is disabled. Enable it first.')
