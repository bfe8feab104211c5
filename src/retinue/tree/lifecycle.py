"""How turns start and end, and what that means for the sessions above and below them."""

import time
from typing import Any, Literal

from msgspec.structs import replace

from retinue.core.events import (
    Answered,
    Closed,
    Mail,
    Message,
    Reply,
    ToolResult,
    ToolStarted,
    TurnEnded,
    TurnQueued,
    TurnStarted,
)
from retinue.core.interactions import Answer
from retinue.core.outcomes import Outcome
from retinue.core.records import SessionRow, Spec, State, TurnRow, turn_id
from retinue.errors import Conflict, Refused
from retinue.journal.queries.turns import TurnBrief
from retinue.journal.snapshots import keep_saved_snapshot
from retinue.journal.transaction import Transaction
from retinue.tree import caps, handoffs, inbox, jobs, placement


def refresh(tx: Transaction, session: SessionRow, **changes: Any) -> None:
    """Change a session, derive its state, and tell its parent if it became live or idle."""
    for name, value in changes.items():
        setattr(session, name, value)
    was_busy = session.busy
    busy = int(bool(session.running or session.live or session.barrier))
    tree_is_quiet = not busy and not session.parent
    if tree_is_quiet:
        changes |= {"owner": None, "restored": 0}
    elif session.apart and not busy and not session.queued:
        changes["owner"] = None
    tx.update(session, **changes, busy=busy, state=_state(session), updated=tx.now)
    if tree_is_quiet:
        tx.keys.forget_unneeded(session.id)
    if busy == was_busy or not session.parent:
        return
    parent = tx.session(session.parent)
    parent.live += busy - was_busy
    if not busy:
        _admit_queued(tx, parent)
    if not parent.live and parent.running:
        tx.append(parent.root, parent.id, parent.running, Mail())
    refresh(tx, parent, live=parent.live)


def _state(session: SessionRow) -> State:
    if session.closed:
        return "CLOSED"
    if session.running:
        return "NEEDS_INPUT" if session.asks else "WAITING" if session.waiting else "RUNNING"
    if session.queued:
        return "QUEUED"
    if session.live and not session.barrier:
        return "BACKGROUND_RUNNING"
    return "AWAITING" if session.awaiting else "FINISHED"


def add_turn(
    tx: Transaction,
    session: SessionRow,
    spec: Spec,
    *,
    cause: TurnRow | None,
    chain: int,
    parent_turn: str | None,
    key: str | None = None,
    group: str | None = None,
) -> TurnRow:
    """Add a turn, and start it unless it has to wait. Only `dispatch` and a wake-up call this.

    It runs as the same caller as its `cause`. A turn without one has come from outside the tree.
    """
    number = session.turns + 1
    id = turn_id(session.id, number)
    turn = TurnRow(
        id=id,
        root=session.root,
        session=session.id,
        number=number,
        chain=chain,
        origin=cause.origin if cause else id,
        user_id=cause.user_id if cause else session.user_id,
        parent=session.parent,
        parent_turn=parent_turn,
        key=key,
        job_group=group,
        created=time.time(),
        spec=spec,
    )
    session.turns = number
    if session.outcome:
        tx.update(session, outcome=None)
    if (
        not session.running
        and not session.queued
        and caps.has_room(tx, session, parent_turn, spec.scope)
    ):
        turn.state, turn.started = "running", tx.now
        tx.turns.insert(turn)
        _begin(tx, session, turn)
    else:
        tx.turns.insert(turn)
        tx.append(session.root, session.id, number, TurnQueued())
        refresh(tx, session, turns=number, queued=session.queued + 1)
    return turn


def _begin(tx: Transaction, session: SessionRow, turn: TurnRow) -> None:
    refresh(tx, session, running=turn.number, turns=session.turns, queued=session.queued, waiting=0)
    tx.append(turn.root, session.id, turn.number, TurnStarted())
    if placement.is_placed(tx, turn.root):
        placement.offer(tx, turn)
    spec = turn.spec
    if turn.number > 1:
        follows_old_order = bool(spec.scope.reuse) and session.engine == "loop"
        inbox.drain(tx, session, outcomes=not follows_old_order)
    if spec.note:
        tx.append(turn.root, session.id, turn.number, Message(spec.note, source="runtime"))
    if spec.retry_of:
        text = f"The last attempt ended early: {spec.retry_of} Go on from where it stopped."
        tx.append(turn.root, session.id, turn.number, Message(text, source="runtime"))
    elif spec.task or spec.attachments:
        message = Message(spec.task, spec.attachments, source_of(turn))
        message.shared = spec.shared
        tx.append(turn.root, session.id, turn.number, message)


def source_of(turn: TurnRow) -> Literal["user", "parent"]:
    """Who gave a turn its task. A person can also write straight to a child."""
    return "parent" if turn.parent and turn.origin != turn.id else "user"


def _start_queued(tx: Transaction, session: SessionRow) -> bool:
    turn = next(iter(tx.turns.queued(session)), None)
    if not turn or not caps.has_room(tx, session, turn.parent_turn, turn.spec.scope):
        return False
    tx.update(turn, state="running", started=tx.now)
    session.queued -= 1
    _begin(tx, session, turn)
    return True


def _admit_queued(tx: Transaction, parent: SessionRow) -> None:
    if next_in_line := tx.turns.next_in_line(parent.id):
        _start_queued(tx, tx.session(next_in_line))


def deliver(
    tx: Transaction, session: SessionRow, item: TurnRow | Message, cause: str | None, wakes: bool
) -> None:
    """Put something in a session's inbox, and start a turn for it if the session is wakeable."""
    inbox.put(tx, session, item, cause, wakes)
    if wakes and not session.running:
        _wake(tx, session)


def _wake(tx: Transaction, session: SessionRow) -> None:
    cause_id = tx.inbox.waking_cause(session.id, outcomes=bool(session.awaiting))
    if not cause_id or session.closed or session.queued:
        return
    cause = tx.turn(cause_id)
    saved = keep_saved_snapshot(tx, session.app, session.root)
    given = cause.spec
    spec = Spec("", handoffs.scope_to_wake(tx, session, cause), given.own, saved, given.overrides)
    spec.instructions, spec.pinned = given.instructions, given.pinned
    add_turn(tx, session, spec, cause=cause, chain=cause.chain, parent_turn=cause.parent_turn)


def may_end(tx: Transaction, session: SessionRow, outcome: Outcome) -> bool:
    """An answer is premature while mail is unread or, outside a root chat, work is live."""
    if outcome.kind != "result" or outcome.then:
        return True
    if session.live and not session.chat:
        return False
    return not tx.inbox.waking_cause(session.id, outcomes=True)


def end_turn(tx: Transaction, turn: TurnRow, outcome: Outcome, *, tell: bool = True) -> None:
    """Record a turn's one outcome. With `tell`, it may wake the parent."""
    session = tx.session(turn.session)
    was_running = turn.state == "running"
    abandoned = outcome.kind == "abandoned"
    stays = outcome.then == "await" or outcome.kind == "adopted"
    stays = stays or bool(session.chat and not abandoned and not outcome.then)
    if was_running:
        if outcome.until_group:
            jobs.require_group(tx, session, outcome.until_group)
        if session.children and not stays:
            stopped = _end_children(tx, session, f"its parent's turn ended ({outcome.kind}).")
            outcome = replace(outcome, stopped=stopped)
        if outcome.kind != "result" or outcome.then:
            outcome = _wrap_up(tx, session, turn, outcome)
    if session.holders is not None:
        outcome = replace(outcome, agent=session.agent)
    tx.update(turn, state="done", ended=tx.now, outcome=outcome)
    if turn.number == session.turns:
        tx.update(session, outcome=outcome.kind)
    tx.append(turn.root, session.id, turn.number, TurnEnded(outcome))
    if parent := _listening_parent(tx, session):
        _report(tx, parent, turn, tell)
    if not was_running:
        refresh(tx, session, queued=session.queued - 1)
        return

    session.running, session.awaiting = 0, int(stays or bool(session.chat))
    if abandoned:
        tx.inbox.silence(session.id)
    if outcome.until_group:
        jobs.arm(tx, session, outcome.until_group, outcome.barrier_seconds)
    elif session.barrier and not stays:
        tx.update(session, barrier=None, barrier_deadline=None)
    release_barrier(tx, session)
    if not session.running and not _start_queued(tx, session):
        _wake(tx, session)
    refresh(tx, session, running=session.running, awaiting=session.awaiting, waiting=0)


def _listening_parent(tx: Transaction, session: SessionRow) -> SessionRow | None:
    """A subagent's program tells its parent itself, and a job group reads nothing."""
    if not session.parent or session.kind == "subagent":
        return None
    parent = tx.session(session.parent)
    return None if parent.is_group else parent


def _report(tx: Transaction, parent: SessionRow, turn: TurnRow, tell: bool) -> None:
    under_barrier = turn.job_group is not None and turn.job_group == parent.barrier
    wakes = tell and not under_barrier and not (turn.spec.blocking and parent.running)
    deliver(tx, parent, turn, turn.parent_turn, wakes)
    if under_barrier and tell:
        release_barrier(tx, parent)


def release_barrier(tx: Transaction, session: SessionRow) -> None:
    if session.barrier and (digest := jobs.take_digest(tx, session, session.barrier)):
        tx.update(session, barrier=None, barrier_deadline=None)
        deliver(tx, session, *digest, wakes=True)


def expire_barrier(tx: Transaction, session: SessionRow) -> None:
    """Fail the jobs that a barrier's timeout has passed, which releases it."""
    if not session.barrier or not session.barrier_deadline or session.barrier_deadline > tx.now:
        return
    timed_out = Outcome("failed", error="the barrier timed out before this job ended.")
    for job in sorted(tx.turns.jobs(session.id, session.barrier), key=lambda job: job.state):
        if job.state != "done":  # the queued ones first, so that none starts
            end_turn(tx, job, timed_out)


def _wrap_up(tx: Transaction, session: SessionRow, turn: TurnRow, outcome: Outcome) -> Outcome:
    """Give each open call a result, withdraw open interactions, and find any partial work."""
    this_turn = (turn.number, turn.number)
    entries = tx.history.of_session(session.id, Reply, ToolStarted, ToolResult, turns=this_turn)
    events = [entry.event for entry in entries]
    done = {event.call_id for event in events if isinstance(event, ToolResult)}
    started = {event.call_id for event in events if isinstance(event, ToolStarted)}
    for call in (call for event in events if isinstance(event, Reply) for call in event.calls):
        if call.id not in done:
            fate = "Its outcome is unknown." if call.id in started else "It did not run."
            text = f"The turn ended ({outcome.kind}) before this call returned. {fate}"
            result = ToolResult(call.id, call.name, text, error=True, interrupted=True)
            tx.append(turn.root, session.id, turn.number, result)
    if session.asks:
        for id in tx.interactions.unanswered_ids(session):
            resolve(tx, session, id, Answer(False, "the turn ended.", by="runtime"))
    if outcome.output or outcome.kind == "result" or outcome.blocked:
        return outcome
    texts = [
        f"[{event.tool}] {event.text}" if isinstance(event, ToolResult) else event.text
        for event in events
        if isinstance(event, Reply | ToolResult) and event.text
    ]
    if (scope := turn.spec.scope).git_folder:
        texts.append(f"Any changes are kept in the worktree {scope.workspace}")
    shown = [text if len(text) <= 2000 else f"{text[:2000]} [cut]" for text in texts[-8:]]
    if len(texts) > len(shown):
        shown.insert(0, f"[{len(texts) - len(shown)} earlier steps are in the transcript.]")
    return replace(outcome, output="\n".join(shown))


def resolve(tx: Transaction, session: SessionRow, interaction_id: str, answer: Answer) -> None:
    tx.interactions.set_answer(interaction_id, answer)
    tx.append(session.root, session.id, session.running, Answered(interaction_id, answer))
    count_asks(tx, session, -1)


def count_asks(tx: Transaction, session: SessionRow, change: int) -> None:
    for each in map(tx.session, session.lineage):
        refresh(tx, each, asks=each.asks + change)


def _end_children(tx: Transaction, parent: SessionRow, reason: str) -> tuple[str, ...]:
    stopped: dict[str, None] = {}
    for turn in tx.turns.queued_under(parent.id):
        end_turn(tx, turn, Outcome("abandoned", error=reason), tell=False)
        stopped[turn.session] = None
    for child in tx.sessions.busy_or_awaiting_children(parent.id):
        if child.busy:
            stopped[child.id] = None
            stop(tx, child, reason, tell=False)
        elif not ((last := tx.last_turn(child).outcome) and last.kind == "adopted"):
            close(tx, child, reason)
    return tuple(stopped)


def can_stop(session: SessionRow, last: TurnRow | TurnBrief | None) -> bool:
    """Whether it has work that can be stopped without its parent, given its latest turn."""
    return session.has_work and (last is None or last.spec.stoppable)


def _require_control(tx: Transaction, session: SessionRow) -> None:
    if session.running and not can_stop(session, tx.last_turn(session)):
        raise Conflict(
            f"the program of session {session.id} cannot stop it alone. Stop its parent.",
            code="CHILD_RUN_CONTROL_UNAVAILABLE",
        )


def stop(tx: Transaction, session: SessionRow, reason: str, *, tell: bool = True) -> bool:
    """Abandon all work in a subtree. Returns whether there was any. Follow-ups stay possible."""
    if tell:  # else it ends with its parent
        _require_control(tx, session)
    queued, was_busy = tx.turns.queued(session), session.busy
    abandoned = Outcome("abandoned", error=reason)
    for turn in queued:
        end_turn(tx, turn, abandoned, tell=tell)
    if session.running:
        end_turn(tx, tx.running_turn(session), abandoned, tell=tell)
    elif was_busy:
        parent = _listening_parent(tx, session)
        if parent and tell:  # which expects one more outcome from it
            text = f"[Your child {session.target}, id {session.id}, ended: {reason}]"
            message = Message(text, source="child", sender=session.id)
            deliver(tx, parent, message, tx.last_turn(session).parent_turn, wakes=True)
        _end_children(tx, session, reason)
        tx.inbox.silence(session.id)
        refresh(tx, session, barrier=None, barrier_deadline=None, awaiting=session.chat)
    return bool(queued or was_busy)


def close(tx: Transaction, session: SessionRow, reason: str) -> None:
    """Stop a subtree, and make every session in it final."""
    stop(tx, session, reason)
    for each in tx.sessions.open_under(session):
        refresh(tx, each, closed=1, awaiting=0)
        tx.append(each.root, each.id, each.turns, Closed())
    if not tx.session(session.root).busy:
        tx.keys.forget_unneeded(session.root)


def adopt(tx: Transaction, session: SessionRow, by: str) -> None:
    """Release a turn's collectors. The session then awaits the person who took it over."""
    if not session.running:
        raise Conflict(f"session {session.id} has no turn under way.")
    if session.kind == "subagent":
        raise Refused(f"session {session.id} is a coding agent's own subagent. Adopt its parent.")
    outcome = Outcome("adopted", error=f"{by} took the session over.")
    end_turn(tx, tx.running_turn(session), outcome)


def require_open(session: SessionRow) -> None:
    if session.closed:
        raise Refused(f"session {session.id} is closed. Start a new one.", code="SESSION_CLOSED")
