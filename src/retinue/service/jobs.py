"""Jobs: those of the calling session, or, outside one, those of the caller's folder."""

import asyncio
from contextlib import suppress
from functools import partial

from msgspec import structs

from retinue.core.events import Printed, Reply, printed
from retinue.core.records import SessionRow, TurnRow, turn_id
from retinue.core.views import Job, JobReport, JobsStopped
from retinue.errors import NotFound, Refused, suggestion
from retinue.host.waiter import Waiter
from retinue.journal.transaction import Transaction
from retinue.service import dispatching, operations
from retinue.service.callers import Caller
from retinue.service.collecting import mark_collected
from retinue.service.steering import end_work
from retinue.tree import lifecycle
from retinue.tree.jobs import has_failed, mark_reported
from retinue.tree.summaries import result_of

DEFAULT_GROUP = "default"


async def run_job(caller: Caller, request: operations.RunJob) -> Job:
    caller.require("sessions:write")
    work = dispatching.job_of(request, request.group or DEFAULT_GROUP)
    turn = await dispatching.start(caller, request, work)
    return await caller.read(lambda tx: _summary(tx, turn))


async def list_jobs(caller: Caller, request: operations.ListJobs) -> list[Job]:
    caller.require("sessions:read")
    return await caller.read(
        lambda tx: [_summary(tx, job) for job in _jobs(tx, caller, request.folder, request.group)]
    )


async def get_job(caller: Caller, request: operations.GetJob) -> JobReport:
    caller.require("sessions:read")
    return await caller.read(
        lambda tx: _report(tx, _job(tx, caller, request.id), "the job is running.")
    )


async def wait_for_jobs(caller: Caller, request: operations.WaitForJobs) -> list[JobReport]:
    caller.require("sessions:read")
    if bool(request.id) == bool(request.group):
        raise Refused("give a job's id or a group, but not both.")
    attended = request.attended or caller.access is not None

    def chosen(tx: Transaction) -> list[TurnRow]:
        if request.id:
            return [_job(tx, caller, request.id)]
        return _jobs(tx, caller, request.folder, request.group)

    def unfinished(tx: Transaction) -> tuple[SessionRow, int] | None:
        """A running one first, since a queued one cannot say that it waits for a person."""
        if request.group:
            candidates = [tx.turns.unfinished_job(parent, request.group) for parent in parents]
        else:
            candidates = list(chosen(tx))
        job = next((job for job in candidates if job and not job.outcome), None)
        return (tx.session(job.session), job.number) if job else None

    async def all_ended() -> str:
        """Returns why the wait ended, which matters if it is early."""
        while job := await caller.read(unfinished):
            result = await Waiter(caller.host, *job, attended=attended).wait()
            if result.outcome == "pending":
                return result.error or ""
        return "the turn is not over."

    parents = {job.parent or "" for job in await caller.read(chosen)}
    why = "the wait timed out."
    with caller.waiting(), suppress(TimeoutError):
        async with asyncio.timeout(request.timeout):
            why = await all_ended()
    known = await caller.read(chosen)
    await mark_collected(caller, [job.id for job in known if job.outcome])
    if request.group and caller.has("sessions:write") and all(job.outcome for job in known):
        for root, parent in {(job.root, job.parent or "") for job in known if not job.job_round}:
            mark = partial(
                mark_reported, parent=parent, name=request.group, reported={job.id for job in known}
            )
            await caller.host.journal.write(root, mark)
    known.sort(key=lambda job: (not has_failed(job), job.outcome is not None))
    return await caller.read(lambda tx: [_report(tx, job, why) for job in known])


async def stop_jobs(caller: Caller, request: operations.StopJobs) -> JobsStopped:
    caller.require("sessions:write")
    reason = f"{caller.name} stopped its group."

    def stop(tx: Transaction, member: SessionRow) -> list[str]:
        # The queued ones go first, so that none starts in the room that another leaves.
        order = sorted(tx.turns.jobs(member.parent or "", request.group), key=lambda job: job.state)
        return [job.session for job in order if lifecycle.stop(tx, tx.session(job.session), reason)]

    def one_of_each_group(tx: Transaction) -> list[SessionRow]:
        by_parent = {job.parent: job for job in _jobs(tx, caller, request.folder, request.group)}
        return [tx.session(job.session) for job in by_parent.values()]

    stopped = []
    for member in await caller.read(one_of_each_group):
        stopped += await end_work(caller, member, stop)
    return JobsStopped(request.group, stopped)


def _jobs(tx: Transaction, caller: Caller, folder: str, group: str | None) -> list[TurnRow]:
    def named(name: str | None) -> list[TurnRow]:
        parents = _parents(tx, caller, folder, name)
        return [job for parent in parents for job in tx.turns.jobs(parent, name)]

    found = named(group)
    if group and not found:
        hint = suggestion(group, {job.job_group or "" for job in named(None)})
        place = "this session" if caller.access else f"the folder {folder}"
        raise NotFound(f'{place} has no job group "{group}".{hint}')
    return found


def _parents(tx: Transaction, caller: Caller, folder: str, name: str | None) -> list[str]:
    """A name means the caller's own group, and only if there is none the other users' groups."""
    if caller.access:
        return [caller.access.turn.session.id]
    found = tx.groups.open_in(caller.visible(), folder, name)
    own = [group for group in found if group.user_id == caller.user]
    return [group.session for group in (own if name and own else found)]


def _job(tx: Transaction, caller: Caller, id: str) -> TurnRow:
    session = caller.find(tx, id)
    first = tx.turn(turn_id(session.id, 1)) if session.turns else None
    if not first or first.job_group is None:
        raise NotFound(f"session {session.id} is not a job. Use: retinue result {id}")
    return first


def _summary(tx: Transaction, job: TurnRow) -> Job:
    session = tx.session(job.session)
    return Job(
        job_id=job.session,
        session_id=job.session,
        group=job.job_group or "",
        target=session.target,
        title=session.title,
        state="failed" if has_failed(job) else job.state,
        started_at=job.created,
        ended_at=job.ended,
    )


def _report(tx: Transaction, job: TurnRow, why_pending: str) -> JobReport:
    result = result_of(tx, job, why_pending)
    if result.outcome != "result":
        entries = tx.history.of_session(job.session, Printed, Reply, turns=(job.number, job.number))
        events = [entry.event for entry in entries]
        said = "\n".join(event.text for event in events if isinstance(event, Reply) and event.text)
        result.output = printed(events) or result.output or said
    return JobReport(**structs.asdict(_summary(tx, job)) | structs.asdict(result))
