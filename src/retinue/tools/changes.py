"""`show_changes` and `merge_changes`: reviewing and landing the work in sessions' worktrees."""

import os
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial

from pydantic import Field

from retinue.core.changes import Changes, MergeReport
from retinue.core.interactions import Action, Preview
from retinue.core.records import SessionRow
from retinue.errors import DefinitionError, Refused
from retinue.host import changes, delegating
from retinue.host.changes import Work
from retinue.host.turn import Turn
from retinue.journal.journal import Journal
from retinue.journal.transaction import Transaction
from retinue.tools.paging import page
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in
from retinue.tree.requests import Continue
from retinue.workspace.merging import MergeOptions
from retinue.workspace.scratch import Scratch

_ID = "A session's id, its branch, or its agent's name if only one has it."


class _Show(Arguments):
    """Show the diff of any session of your tree that has a worktree. With no id, list those."""

    id: str = Field("", description=_ID)
    paths: list[str] = Field([], description="Only these files or folders.")
    offset: int = Field(0, ge=0, description="For the next page of a long diff.")


class _Merge(Arguments):
    """Merge the branches of your finished children, one at a time, and remove their worktrees. A
    conflict or a failed check changes nothing."""

    ids: list[str] = Field(min_length=1, description=_ID)
    verify: str = Field("", description="A command that must pass on the merged result.")
    squash: bool = False
    message: str = Field("", description="The commit message.")
    send_back: bool = Field(
        False, description="Have the child put a failure right. Then merge again."
    )


@cache
def change_tools() -> dict[str, Tool]:
    """A merge runs hooks and commands on what a model wrote, so it is gated like the shell."""
    show = built_in("show_changes", _Show, _show, idempotent=True, read_only=True)
    merge = built_in(
        "merge_changes",
        _Merge,
        _merge,
        idempotent=True,
        waits=True,
        effect="shell",
        actions=lambda given: merge_actions(given.verify),
        preview=_preview,
    )
    return {tool.name: tool for tool in (show, merge)}


def merge_actions(verify: str | None) -> list[Action]:
    return [Action("merge_changes"), *([Action("shell", verify)] if verify else ())]


async def merge_preview(found: list[Work]) -> Preview:
    """What a person is shown who is asked to approve a merge."""
    shown = [await changes.changes_of(work) for work in found]
    return Preview("\n".join(map(_described, shown)), tuple(each.version for each in shown))


async def merge_each(
    journal: Journal,
    ids: Iterable[str],
    find: Callable[..., Work],
    options: MergeOptions,
    send_back: Callable[[str, str], Awaitable[int | None]] | None,
) -> list[MergeReport]:
    """Merge these sessions' branches one at a time, each as `find(tx, id)` has it by then.

    `send_back(id, task)` has a session put its failure right, and returns that turn's number.
    """
    reports = []
    async with Scratch() as scratch:
        for id in dict.fromkeys(ids):
            work = await journal.read(partial(find, id=id))
            report = await changes.merge(journal, work, options, scratch)
            reports.append(report)
            if send_back and (task := await changes.follow_up_for(work, report)):
                try:
                    report.follow_up = await send_back(id, task)
                except (Refused, DefinitionError) as error:
                    report.detail += f"\nIt could not be sent back: {error}"
    return reports


async def _show(ctx: ToolContext, arguments: _Show) -> Output:
    turn = ctx.turn
    if not arguments.id:
        return Output(_listing(await turn.read(lambda tx: _in_tree(tx, turn, below=False))))
    work = await turn.read(lambda tx: _find(tx, turn, arguments.id, below=False))
    found = await changes.changes_of(work, arguments.paths, turn.scope.deny)
    return Output(page(turn, turn.plan.redact(_described(found)), arguments.offset))


async def _merge(ctx: ToolContext, arguments: _Merge) -> Output:
    turn = ctx.turn
    options = MergeOptions(
        squash=arguments.squash,
        verify=arguments.verify,
        message=arguments.message,
        environ=turn.plan.environ,
        seen=ctx.approval.seen if ctx.approval else None,
    )

    def find(tx: Transaction, id: str) -> Work:
        return _find(tx, turn, id, below=True)

    async def send_back(id: str, task: str) -> int:
        request = Continue(task=turn.plan.redact(task), session=id, key=f"{ctx.call_id} {id}")
        return (await delegating.dispatch(turn, request)).number

    ids = await turn.read(lambda tx: _ids(tx, turn, arguments))
    reports = await merge_each(
        turn.journal, ids, find, options, send_back if arguments.send_back else None
    )
    text = "\n\n".join(report.describe() for report in reports)
    return Output(text, error=not all(report.has_landed for report in reports))


async def _preview(turn: Turn, arguments: _Merge) -> Preview:
    def find(tx: Transaction) -> list[Work]:
        return [_find(tx, turn, id, below=True) for id in _ids(tx, turn, arguments)]

    return await merge_preview(await turn.read(find))


def _ids(tx: Transaction, turn: Turn, arguments: _Merge) -> list[str]:
    """All are found before any is merged."""
    found = (_find(tx, turn, id, below=True) for id in arguments.ids)
    return list(dict.fromkeys(work.worktree.record.session for work in found))


def _in_tree(tx: Transaction, turn: Turn, *, below: bool) -> list[tuple[SessionRow, Work]]:
    path, me = turn.plan.environ.get("PATH") or os.defpath, turn.session
    sessions = sorted(tx.sessions.of_tree(me.root), key=lambda session: session.created)
    reached = (each for each in sessions if not below or me.id in each.lineage[:-1])
    return [(each, work) for each in reached if (work := changes.own_work(tx, each, path))]


def _find(tx: Transaction, turn: Turn, id: str, *, below: bool) -> Work:
    known = _in_tree(tx, turn, below=below)
    named = [work for each, work in known if id in (each.target, work.worktree.branch)]
    found = named or [work for each, work in known if id and each.id.startswith(id)]
    if len(found) != 1:
        raise ToolError(f'"{id}" does not name exactly one of these:\n{_listing(known)}')
    return found[0]


def _listing(known: list[tuple[SessionRow, Work]]) -> str:
    lines = (
        f"{each.id} {each.target}{' (merged)' * bool(work.merged)}: {each.title}"
        for each, work in known
    )
    return "\n".join(lines) or "No such session has a worktree."


def _described(found: Changes) -> str:
    lines = [f"{found.branch} -> {found.into} ({found.state}), {len(found.files)} files"]
    if found.withheld:
        lines.append(f"Left out, since you may not read them: {', '.join(found.withheld)}")
    return "\n".join([*lines, found.patch or "No changes.", *["[The rest is cut.]"] * found.is_cut])
