"""Jobs are turns that nobody blocks on. A barrier wakes their parent once for a whole group."""

from retinue.errors import Refused, suggestion
from retinue.journal.events import Message
from retinue.journal.records import SessionRow, TurnRow
from retinue.journal.transaction import Transaction
from retinue.runtime import inbox

_GROUP = "parent = ? AND job_group = ?"
_IN_INBOX = f"session = ? AND turn IN (SELECT id FROM turns WHERE {_GROUP})"


def group(tx: Transaction, parent: SessionRow, name: str) -> list[TurnRow]:
    return tx.turns(f"{_GROUP} ORDER BY created", parent.id, name)


def require_group(tx: Transaction, parent: SessionRow, name: str) -> None:
    sql = "SELECT DISTINCT job_group FROM turns WHERE parent = ? AND job_group IS NOT NULL"
    if name not in (names := [row[0] for row in tx.all(sql, parent.id)]):
        raise Refused(f'this session has no job group "{name}".{suggestion(name, names)}')


def arm(tx: Transaction, session: SessionRow, name: str, seconds: float | None) -> None:
    tx.execute(f"UPDATE inbox SET wakes = 0 WHERE {_IN_INBOX}", session.id, session.id, name)
    tx.update(session, barrier=name, barrier_deadline=tx.now + seconds if seconds else None)


def take_digest(
    tx: Transaction, parent: SessionRow, name: str
) -> tuple[Message, str | None] | None:
    """Once every job has ended, swap their inbox entries for one message, and name its cause."""
    if tx.one(f"SELECT 1 FROM turns WHERE {_GROUP} AND state != 'done' LIMIT 1", parent.id, name):
        return None
    jobs = group(tx, parent, name)
    waiting = tx.all(f"SELECT turn FROM inbox WHERE {_IN_INBOX}", parent.id, parent.id, name)
    tx.execute(f"DELETE FROM inbox WHERE {_IN_INBOX}", parent.id, parent.id, name)
    failed = sum(map(has_failed, jobs))
    heading = f"[Job group {name} has ended: {len(jobs) - failed} done, {failed} failed]"
    body = report(tx, jobs, unread={row[0] for row in waiting})
    return Message(f"{heading}\n\n{body}", source="child", sender=name), jobs[-1].parent_turn


def has_failed(job: TurnRow) -> bool:
    return job.outcome is not None and job.outcome.kind != "result"


def report(tx: Transaction, jobs: list[TurnRow], unread: set[str] | None = None) -> str:
    """Each ended job's result under its title, failures first."""
    sections = []
    for job in sorted(jobs, key=lambda job: not has_failed(job)):
        if job.outcome:
            state = "failed" if has_failed(job) else "done"
            new = unread is None or job.id in unread
            text = inbox.describe(job.outcome, job.session) if new else "(reported earlier)"
            sections.append(f"## {tx.session(job.session).title} ({state}, {job.session})\n{text}")
    return "\n\n".join(sections)
