"""Showing, merging and clearing away sessions' worktrees, for people and for parents alike."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from retinue.core.changes import ChangedFile, Changes, MergeReport, WorktreeState
from retinue.core.events import Log, Merged, WorkspaceChosen
from retinue.core.records import SessionRow, turn_id
from retinue.core.values import storable
from retinue.errors import NotFound, Refused
from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction
from retinue.tree.rules import unreadable
from retinue.workspace import committing, merging
from retinue.workspace.boundary import SetupError, within
from retinue.workspace.checkouts import listed, require_this_homes
from retinue.workspace.merging import MergeOptions, NotMerged
from retinue.workspace.preparing import top_of
from retinue.workspace.scratch import Scratch
from retinue.workspace.worktrees import Record, Worktree

MAX_PATCH_CHARACTERS = 10_000_000
_THE_WORKERS_TO_MEND = ("conflict", "failed", "rejected")


@dataclass
class Work:
    """A worktree, and what the store knows of it."""

    worktree: Worktree
    session: SessionRow | None
    """None when it has been pruned."""
    merged: Merged | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self.session and self.session.has_work)


def own_work(tx: Transaction, session: SessionRow, path: str) -> Work | None:
    """`path` is the PATH of whoever asks."""
    for entry in tx.history.workspaces(session.id):
        if isinstance(entry.event, WorkspaceChosen) and entry.event.worktree:
            merges = tx.history.of_session(
                session.id, Merged, after=entry.seq, newest_first=True, limit=1
            )
            merged = next((each.event for each in merges if isinstance(each.event, Merged)), None)
            scope = tx.turn(turn_id(session.id, entry.turn)).spec.scope
            confines = (scope.sandbox, scope.network, scope.readable)
            record = Record(session.app, session.id, entry.event.worktree, *confines)
            return Work(Worktree(record, path), session, merged)
    return None


def work_of(tx: Transaction, session: SessionRow, path: str) -> Work:
    if work := own_work(tx, session, path):
        return work
    below = (each for each in tx.sessions.of_tree(session.root) if session.id in each.lineage)
    others = [f"{each.id} ({each.agent})" for each in below if own_work(tx, each, path)]
    advice = "Give its agent isolation: worktree, or start it with --worktree."
    hint = f"Below it, these have one: {listed(others)}." if others else advice
    raise NotFound(f"session {session.id} has no worktree of its own. {hint}", code="NO_WORKTREE")


async def state_of(work: Work) -> WorktreeState:
    worktree = work.worktree
    if work.is_busy:
        return "working"
    if not (tip := await worktree.tip()):
        is_stranded = worktree.is_ready  # its repository has gone, so only its files are left
        return "uncommitted" if is_stranded else "merged" if work.merged else "empty"
    is_empty = tip == worktree.checkout.base
    if await worktree.uncommitted(ignored=is_empty):  # an ignored file may be all that it made
        return "uncommitted"
    if is_empty:
        return "empty"
    return "merged" if await _has_all_of(worktree, await worktree.target(), tip) else "unmerged"


async def changes_of(work: Work, paths: Sequence[str] = (), deny: Sequence[str] = ()) -> Changes:
    """`deny` are the reader's rules."""
    worktree, state = work.worktree, await state_of(work)
    git, tip = worktree.repository, await worktree.tip()
    changed = await worktree.uncommitted() if tip else []
    uncommitted = [name for _, name in changed]
    found = Changes(
        session_id=worktree.record.session,
        branch=worktree.branch,
        into=work.merged.into if work.merged else await worktree.target(),
        worktree=worktree.folder if worktree.is_ready else None,
        state=state,
        files=[],
        patch="",
        is_cut=False,
        uncommitted=list(map(storable, uncommitted)),
        withheld=[],
    )
    if tip:
        nested = worktree.nested_repositories([name for how, name in changed if how == "??"])
        files = [name for name in uncommitted if name not in nested]
        start = await worktree.start_of(tip)
        end = await worktree.snapshot(files) if files else tip
        found.version = await _version(worktree, start, end)
        ends = (worktree.checkout.base if state == "merged" else start, end)
    elif work.merged:
        ends = (work.merged.before, work.merged.after)
    else:
        return found
    diff = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", *ends)
    chosen = [f":(literal){path}" for path in paths]
    is_withheld = unreadable(deny, worktree.folder)
    is_withheld_below = unreadable(deny, os.path.join(worktree.folder, worktree.checkout.prefix))
    for line in await git.names(*diff, "-z", "--numstat", "--no-renames", "--", *chosen):
        added, removed, name = line.split("\t", 2)
        if deny and (is_withheld(name) or is_withheld_below(os.path.join(worktree.folder, name))):
            found.withheld.append(storable(name))
            chosen.append(f":(exclude,literal){name}")
        elif added == "-":
            found.files.append(ChangedFile(storable(name), None, None))
        else:
            found.files.append(ChangedFile(storable(name), int(added), int(removed)))
    if found.files:
        patch = await git.git(*diff, "--src-prefix=a/", "--dst-prefix=b/", "--", *chosen)
        found.patch = storable(patch[:MAX_PATCH_CHARACTERS]) + "\n"
        found.is_cut = len(patch) > MAX_PATCH_CHARACTERS
    return found


def from_root(work: Work, paths: Sequence[str], folder: str) -> list[str]:
    """A path may be given from the repository's root, as a diff shows it, or from `folder`."""
    tops = (work.worktree.folder, top_of(work.worktree.checkout))
    found = []
    for path in paths:
        full = os.path.normpath(os.path.join(folder, path))
        readings = [os.path.relpath(full, top) for top in tops if folder and within(full, top)]
        if within(os.path.normpath(os.path.join(tops[0], path)), tops[0]):
            readings += [] if os.path.isabs(path) and readings else [path]
        if not readings:
            raise Refused(f"{path} is outside the repository.")
        found += readings
    return found


async def merge(
    journal: Journal, work: Work, options: MergeOptions, scratch: Scratch
) -> MergeReport:
    """Land the branch, and then remove it with its worktree. It is safe to do again."""
    worktree, session = work.worktree, work.session
    into, tip = options.into or await worktree.target(), await worktree.tip()
    report = MergeReport(worktree.record.session, worktree.branch, into, "merged")
    try:
        require_this_homes(worktree.folder)
        if work.is_busy:
            raise NotMerged("blocked", "The session is still working. Wait for it, or stop it.")
        if not tip:
            await scratch.clear(worktree, into)
            report.status = "merged" if work.merged else "empty"
            report.detail = "It was merged before." if work.merged else "It has no changes."
            return report
        title = f"{session.agent}: {session.title}" if session else worktree.branch
        if await worktree.finished_tree():
            await committing.commit(worktree, options.message or title)
            tip = await worktree.inside.git("rev-parse", "HEAD")
        if changed := [name for _, name in await worktree.uncommitted()]:
            raise NotMerged(
                "blocked",
                f"{worktree.folder} has uncommitted changes: {listed(changed)}. "
                "Have the session finish its work, or commit them there.",
            )
        if options.seen is not None:  # `tip` is what lands, whatever is committed from now on
            await _require_seen(worktree, tip, into, options.seen)
        before = after = tip
        if tip != worktree.checkout.base:
            before, after = await merging.land(worktree, tip, into, title, options, scratch)
    except NotMerged as refusal:
        report.status, report.detail = refusal.status, storable(refusal.detail)
        report.conflicts = list(map(storable, refusal.conflicts))
        return report
    except SetupError as error:
        report.status, report.detail = "blocked", storable(str(error))
        return report
    if tip == worktree.checkout.base:
        report.status, report.detail = "empty", "It has no changes."
    elif before == after:
        report.commit, report.detail = after, f"{into} had all of it already."
    else:
        report.commit, report.detail = after, f"{into} is now at {after[:12]}."
        if session:
            await journal.write(
                session.root, lambda tx: _note(tx, session, Merged(into, before, after))
            )
    if not await remove_if_unchanged(journal, work, tip):
        report.detail += " Its worktree holds more, and is kept."
    return report


async def follow_up_for(work: Work, report: MergeReport) -> str | None:
    """Bring the target into the worktree, and say what its session is to do about the report."""
    if report.status not in _THE_WORKERS_TO_MEND or not work.session or work.session.closed:
        return None
    await work.worktree.check_out()
    conflicts = await merging.bring_in(work.worktree, report.into)
    if conflicts:
        task = f"Resolve the conflicts in {listed(conflicts, 100)}: "
        task += "keep what both sides meant, and remove the markers."
    else:
        task = "Put that right."
    return storable(
        f"Your changes could not be merged into {report.into}. {report.detail}\n\n"
        f"Your worktree now has the latest {report.into} merged in. {task} "
        "What you leave there is committed when you answer."
    )


async def remove_if_unchanged(journal: Journal, work: Work, tip: str | None) -> bool:
    """Unless it has more than `tip`, or its session has gone back to work."""
    worktree = work.worktree
    async with worktree.changing_worktrees():
        session = await journal.read(lambda tx: tx.find_session(worktree.record.session))
        if (session and session.has_work) or await worktree.tip() != tip:
            return False
        if tip and await worktree.uncommitted(ignored=tip == worktree.checkout.base):
            return False
        branch = tip and await worktree.repository.commit_of(f"refs/heads/{worktree.branch}")
        has_other_work = tip and branch and not await worktree.repository.contains(tip, branch)
        await worktree.remove(keep_branch=bool(has_other_work))
    return True


async def _require_seen(worktree: Worktree, tip: str, into: str, seen: Sequence[str]) -> None:
    if await _version(worktree, await worktree.start_of(tip), tip) in seen:
        return
    if not await worktree.repository.contains(f"refs/heads/{into}", tip):  # as after a kill
        raise NotMerged("blocked", "The changes are not those you saw. Read them again.")


async def _version(worktree: Worktree, start: str, end: str) -> str:
    """By content, so that committing what was read as uncommitted does not change it."""
    trees = await worktree.repository.git("rev-parse", f"{start}^{{tree}}", f"{end}^{{tree}}")
    named = f"{worktree.record.session} {await worktree.target()} {trees}"
    return hashlib.sha256(storable(named).encode()).hexdigest()[:32]


def _note(tx: Transaction, session: SessionRow, merged: Merged) -> None:
    if tx.find_session(session.id):
        for event in (merged, Log("info", f"Merged into {merged.into} as {merged.after[:12]}.")):
            tx.append(session.root, session.id, session.turns, event)


async def _has_all_of(worktree: Worktree, branch: str, tip: str) -> bool:
    """Also after a squash: merging it again would then change nothing."""
    git, target = worktree.repository, f"refs/heads/{branch}"
    if not branch or await git.contains(target, tip):
        return bool(branch)
    merged = await git.ask("merge-tree", "--write-tree", target, tip)
    return bool(merged) and merged == await git.ask("rev-parse", f"{target}^{{tree}}")
