"""Jobs are turns that nobody blocks on. A barrier wakes their parent once for a whole group."""

from retinue.core.events import Message
from retinue.core.records import SessionRow, TurnRow
from retinue.errors import Refused, suggestion
from retinue.journal.transaction import Transaction
from retinue.tree import inbox


def require_group(tx: Transaction, parent: SessionRow, name: str) -> None:
    names = tx.turns.job_group_names(parent.id)
    if name not in names:
        raise Refused(f'this session has no job group "{name}".{suggestion(name, names)}')


def mark_reported(tx: Transaction, parent: str, name: str, reported: set[str]) -> None:
    """Unless a job was added meanwhile, the next one starts the group afresh."""
    jobs = tx.turns.jobs(parent, name)
    if all(job.id in reported for job in jobs):
        for job in jobs:
            tx.update(job, job_round="reported")


def start_afresh(tx: Transaction, parent: str, name: str) -> bool:
    """Before a job is added: leave the group's jobs behind if a wait has reported them all."""
    earlier = [] if tx.turns.has_unreported_job(parent, name) else tx.turns.jobs(parent, name)
    for job in earlier:
        tx.update(job, job_round="past")
    return bool(earlier)


def add_again(tx: Transaction, job: TurnRow) -> None:
    """A script that is run again gets the same job for the same id, as one of this round's."""
    start_afresh(tx, job.parent or "", job.job_group or "")
    tx.update(job, job_round=None)


def arm(tx: Transaction, session: SessionRow, name: str, seconds: float | None) -> None:
    tx.inbox.silence_group(session.id, name)
    tx.update(session, barrier=name, barrier_deadline=tx.now + seconds if seconds else None)


def take_digest(
    tx: Transaction, parent: SessionRow, name: str
) -> tuple[Message, str | None] | None:
    """Once every job has ended, swap their inbox entries for one message, and name its cause."""
    if tx.turns.unfinished_job(parent.id, name):
        return None
    jobs = tx.turns.jobs(parent.id, name)
    unread = tx.inbox.take_group(parent.id, name)
    failed = sum(map(has_failed, jobs))
    heading = f"[Job group {name} has ended: {len(jobs) - failed} done, {failed} failed]"
    body = _report(tx, jobs, unread)
    return Message(f"{heading}\n\n{body}", source="child", sender=name), jobs[-1].parent_turn


def has_failed(job: TurnRow) -> bool:
    return job.outcome is not None and job.outcome.kind != "result"


def _report(tx: Transaction, jobs: list[TurnRow], unread: set[str]) -> str:
    """Each ended job's result under its title, failures first."""
    sections = []
    for job in sorted(jobs, key=lambda job: not has_failed(job)):
        if job.outcome:
            state = "failed" if has_failed(job) else "done"
            text = (
                inbox.describe(job.outcome, job.session)
                if job.id in unread
                else "(reported earlier)"
            )
            sections.append(f"## {tx.session(job.session).title} ({state}, {job.session})\n{text}")
    return "\n\n".join(sections)
