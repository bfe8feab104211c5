"""Idempotency: finding the turn that a request has already made."""

import hashlib

from retinue.core.ids import new_session_id
from retinue.core.outcomes import OutcomeKind
from retinue.core.records import SessionRow, TurnRow, turn_id
from retinue.core.values import storable, to_json
from retinue.errors import Conflict
from retinue.journal.transaction import Transaction
from retinue.tree.requests import Continue, Start, Work

RETRYABLE: tuple[OutcomeKind, ...] = (
    "api-error",
    "failed",
    "failed-unreturned",
    "limit-reached",
    "hangup",
)


def root_id(app: str, key: str | None) -> str:
    """Derived from the caller's id, so that two callers meet at the same tree."""
    if not key:
        return new_session_id()
    return hashlib.sha256(storable(f"{app}/{key}").encode()).hexdigest()[:16]


def turn_key(request: Work, caller: TurnRow | None, root: str) -> str | None:
    """A key is its caller's own: a turn's and its retries', or else the addressed session's."""
    if not request.key:
        return None
    if caller:
        owner = f"{caller.session}.{caller.chain}"
    else:
        owner = request.session if isinstance(request, Continue) else root
    return f"{owner}/{key_digest(request.key)}"


def message_id(turn: TurnRow) -> str:
    """Names a turn's message, also in a fork's copy. Its sender's id is stored only as a digest."""
    return key_digest(f"{turn.number}/{turn.created!r}")


def message_digest(request: Work) -> str:
    """Of the message as it was given, whatever middleware has made of it."""
    return request.screened or key_digest(to_json([storable(request.task), request.attachments]))


def screened_digest(request: Work) -> str:
    """The id goes into it, since the text may be a short secret that middleware removes."""
    return key_digest(to_json([request.key, storable(request.task)])) if request.key else ""


def joined_turn(tx: Transaction, request: Continue, key: str) -> TurnRow | None:
    """The running turn that a message with this key has reached."""
    if not (joined := tx.turns.joined(key)):
        return None
    turn, digest = joined
    if digest not in (None, message_digest(request)):
        raise _conflict(request, "task")
    return tx.turn(turn)


def earlier_turn(tx: Transaction, request: Start | Continue, key: str | None) -> TurnRow | None:
    """The turn that has this key, or that a retry without one means."""
    if not key:
        if request.retry and isinstance(request, Continue):
            return tx.last_turn(tx.session(request.session))
        return None
    if not (earlier := tx.turns.with_key(key)):
        return None
    if isinstance(request, Start) and request.folder and not earlier.parent:
        _require_same_folder(request, tx.session(earlier.session))
    if request.target and request.target != tx.session(earlier.session).target:
        raise _conflict(request, "target")
    if isinstance(request, Start) and request.replayed:
        return earlier
    if earlier.spec.screened:
        if earlier.spec.screened != (request.screened or screened_digest(request)):
            raise _conflict(request, "task")
        return earlier
    if earlier.spec.task != storable(request.task):
        raise _conflict(request, "task")
    # A resumed parent reads an attached file again, and it may have changed since.
    if earlier.origin == earlier.id and earlier.spec.attachments != request.attachments:
        raise _conflict(request, "set of attachments")
    return earlier


def is_unfinished(turn: TurnRow) -> bool:
    """Whether it has ended in a way that a retry goes on from."""
    if not turn.outcome or turn.spec.blocked is not None:
        return False
    return turn.outcome.kind in RETRYABLE or bool(turn.outcome.failed_calls)


def is_retried(tx: Transaction, turn: TurnRow, request: Work, caller: TurnRow | None) -> bool:
    if turn.spec.blocked is not None:
        return False
    kind = turn.outcome.kind if turn.outcome else None
    continues = isinstance(request, Start) and request.replayed == "continue"
    if continues and caller and turn.parent_turn != caller.id:
        return (is_unfinished(turn) or kind == "abandoned") and not tx.session(turn.session).closed
    return request.retry and is_unfinished(turn)


def children_to_continue(tx: Transaction, session: SessionRow, turn: TurnRow) -> list[TurnRow]:
    """Those that were stopped only because this turn ended, or ran out of a budget with it.

    A workflow or a tool calls its own again, and a program may not be safe to start over.
    """
    if not turn.outcome or session.engine in ("workflow", "orchestration"):
        return []
    stopped = (tx.last_turn(tx.session(id)) for id in turn.outcome.stopped)
    ended = [last for last in stopped if last.outcome and last.outcome.kind == "abandoned"]
    if turn.outcome.meter or turn.outcome.kind == "abandoned":
        ended += filter(_ran_out_of_shared_budget, tx.turns.dispatched_by(turn.id))
    return [each for each in ended if _can_go_on(tx.session(each.session), each)]


def _ran_out_of_shared_budget(turn: TurnRow) -> bool:
    meter = turn.outcome.meter if turn.outcome else ""
    return meter not in ("", turn_id(turn.session, turn.chain))


def _can_go_on(child: SessionRow, turn: TurnRow) -> bool:
    is_program = child.kind == "subagent" or child.engine in ("shell", "command")
    return turn.number == child.turns and not (child.closed or is_program or turn.spec.nested)


def _require_same_folder(request: Start, root: SessionRow) -> None:
    if root.folder not in (None, storable(request.folder)):
        message = f'the id "{request.key}" was used in another folder, {root.folder}. Use a new id.'
        raise Conflict(message, code="IDEMPOTENCY_KEY_CONFLICT")


def key_digest(text: str) -> str:
    return hashlib.blake2b(storable(text).encode(), digest_size=12).hexdigest()


def _conflict(request: Work, what: str) -> Conflict:
    message = f'the id "{request.key}" was used with a different {what}. Use a new id.'
    return Conflict(message, code="IDEMPOTENCY_KEY_CONFLICT")
