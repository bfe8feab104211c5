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
