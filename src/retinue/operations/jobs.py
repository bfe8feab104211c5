"""Jobs: those of the calling session, or, outside one, those of the caller's folder."""

import time
from typing import Any

from retinue.definitions.bundle import SHELL_JOB
from retinue.engines.programs import captured
from retinue.errors import NotFound, Refused, suggestion
from retinue.journal.events import Reply
from retinue.journal.records import SessionRow, TurnRow
from retinue.journal.transaction import Transaction
from retinue.library.collector import result_of
from retinue.operations.arguments import About, Arguments, Folder, Id, Name, Seconds
from retinue.operations.caller import Caller
from retinue.operations.collecting import collect, consume
from retinue.operations.dispatching import Start, start
from retinue.runtime import groups, lifecycle
from retinue.runtime.dispatch import Dispatch
from retinue.runtime.jobs import has_failed

DEFAULT_GROUP = "default"


class Run(Start, kw_only=True):
    agent: Id | None = None
    """Without one, the prompt is a shell command."""
    group: Name | None = None


class Group(Arguments, kw_only=True):
    group: Name | None = None
    folder: Folder = ""


class Wait(Group, kw_only=True):
    id: Id | None = None
    timeout: Seconds | None = None
    attended: bool = False


async def run(caller: Caller, arguments: Run) -> dict[str, Any]:
    request = Dispatch(
        task=arguments.prompt,
        target=arguments.agent or SHELL_JOB,
        group=arguments.group or DEFAULT_GROUP,
        group_folder=arguments.folder,
        queues=True,
    )
    turn = await start(caller, arguments, request)
    return await caller.read(lambda tx: _summary(tx, turn))


async def listing(caller: Caller, arguments: Group) -> list[dict[str, Any]]:
    return await caller.read(lambda tx: [_summary(tx, j) for j in _jobs(tx, caller, arguments)])


async def result(caller: Caller, arguments: About) -> dict[str, Any]:
    return await caller.read(lambda tx: _report(tx, _job(tx, caller, arguments.id)))


async def wait(caller: Caller, arguments: Wait) -> list[dict[str, Any]]:
    """Every job's report, failures first, once all have ended or the wait cannot go on."""
    if bool(arguments.id) == bool(arguments.group):
        raise Refused("give a job's id or a group, but not both.")
    deadline = None if arguments.timeout is None else time.monotonic() + arguments.timeout

    def chosen(tx: Transaction) -> list[TurnRow]:
        return [_job(tx, caller, arguments.id)] if arguments.id else _jobs(tx, caller, arguments)

    def unfinished(tx: Transaction) -> TurnRow | None:
        """A running one first, since a queued one cannot say that it waits for a person."""
        where = "parent = ? AND job_group = ? AND state != 'done' ORDER BY state DESC LIMIT 1"
        jobs = (
            [tx.turn(first.id)] if arguments.id else tx.turns(where, first.parent, first.job_group)
        )
        return next((job for job in jobs if not job.outcome), None)

    why, first = "the turn is not over.", (await caller.read(chosen))[0]
    with caller.waiting():
        while job := await caller.read(unfinished):
            left = deadline and max(0, deadline - time.monotonic())
            session = await caller.row(job.session)
            found = await collect(caller, session, job.number, left, arguments.attended)
            if found.outcome == "pending":
                timed_out = deadline and time.monotonic() >= deadline
                why = "the wait timed out." if timed_out else found.error or why
                break
    known = await caller.read(chosen)
    await consume(caller, [job.id for job in known if job.outcome])
    known.sort(key=lambda job: (not has_failed(job), job.outcome is not None))
    return await caller.read(lambda tx: [_report(tx, job, why) for job in known])


async def stop(caller: Caller, arguments: Group) -> dict[str, Any]:
    if not arguments.group:
        raise Refused("name the group to stop.")
    found = await caller.read(lambda tx: _jobs(tx, caller, arguments))

    def change(tx: Transaction) -> list[str]:
        # The queued ones go first, so that none starts in the room that another leaves.
        order = sorted((tx.turn(job.id) for job in found), key=lambda job: job.state)
        reason = f"{caller.name} stopped its group."
        return [j.session for j in order if lifecycle.stop(tx, tx.session(j.session), reason)]

    stopped = await caller.host.journal.write(found[0].root, change)
    return {"group": arguments.group, "stopped": stopped}


def _jobs(tx: Transaction, caller: Caller, arguments: Group) -> list[TurnRow]:
    def under(name: str | None) -> list[TurnRow]:
        parents: list[SessionRow] = (
            [caller.access.turn.session]
            if caller.access
            else groups.roots(tx, caller.app, arguments.folder, name)
        )
        where = "parent = ? AND job_group = coalesce(?, job_group) ORDER BY created"
        return [job for parent in parents for job in tx.turns(where, parent.id, name)]

    if not (found := under(arguments.group)) and arguments.group:
        hint = suggestion(arguments.group, {job.job_group or "" for job in under(None)})
        place = "this session" if caller.access else f"the folder {arguments.folder}"
        raise NotFound(f'{place} has no job group "{arguments.group}".{hint}')
    return found


def _job(tx: Transaction, caller: Caller, id: str) -> TurnRow:
    session = caller.find(tx, id)
    where = "root = ? AND session = ? AND number = 1"
    turns = tx.turns(where, session.root, session.id)
    if not turns or turns[0].job_group is None:
        raise NotFound(f"session {session.id} is not a job. Use: retinue result {id}")
    return turns[0]


def _summary(tx: Transaction, job: TurnRow) -> dict[str, Any]:
    session = tx.session(job.session)
    return {
        "job_id": job.session,
        "group": job.job_group,
        "target": session.target,
        "title": session.title,
        "state": "running" if not job.outcome else "failed" if has_failed(job) else "done",
        "started_at": job.created,
        "ended_at": job.ended,
    }


def _report(tx: Transaction, job: TurnRow, why: str = "the job is running.") -> dict[str, Any]:
    """Without a result, the output is all that the job has printed or said so far."""
    report = _summary(tx, job) | result_of(tx, job, why).to_data()
    if report["outcome"] != "result":
        where = "session = ? AND turn = ? AND type IN ('note', 'reply') ORDER BY seq"
        events = [entry.event for entry in tx.entries(where, job.session, job.number)]
        said = "\n".join(e.text for e in events if isinstance(e, Reply) and e.text)
        report["output"] = captured(events) or report["output"] or said
    return report
