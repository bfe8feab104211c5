"""Which row names the process that runs a session.

That is its root, except in a job group. There, a job that runs users' Python code is `apart`: it
has an owner of its own, since its neighbours may have come with other code or other variables.
"""

from retinue.core.records import SessionRow, TurnRow
from retinue.journal.transaction import Transaction


def top_of(tx: Transaction, session: SessionRow) -> SessionRow:
    """The root, or the job apart, whose owner runs the session."""
    if not session.parent:
        return session
    root = tx.session(session.root)
    if root.is_group and not root.placed and (job := tx.session(session.lineage[1])).apart:
        return job
    return root


def is_suspended(tx: Transaction, session: SessionRow) -> bool:
    """Whether its tree, or its job apart, has work that no process runs."""
    top = top_of(tx, session)
    return bool(top.busy) and not top.placed and not tx.is_alive(top.owner)


def set_apart(tx: Transaction, turn: TurnRow) -> None:
    """Have a turn's job run apart, unless it is already at work on something else."""
    root = tx.session(turn.root)
    if not root.is_group or root.placed:
        return
    job = tx.session(tx.session(turn.session).lineage[1])
    has_just_begun = job.id == turn.session and turn.started == tx.now and not job.live
    if has_just_begun or not job.busy:
        tx.update(job, apart=1)


def running_under(tx: Transaction, top: SessionRow) -> list[TurnRow]:
    """The running turns that are its owner's to run."""
    if top.running and not top.children:
        return [tx.running_turn(top)]
    running = tx.turns.running_in_tree(top.root)
    if top.is_group or top.apart:
        return [turn for turn in running if top_of(tx, tx.session(turn.session)).id == top.id]
    return running
