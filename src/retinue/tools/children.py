"""`manage_children`: one compact tool for all that a parent does with its children."""

from functools import cache
from typing import Literal

from pydantic import Field

from retinue.core.outcomes import Outcome
from retinue.core.records import SessionRow, TurnRow
from retinue.host import delegating
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tools.delegation import collected
from retinue.tools.paging import page
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in
from retinue.tree import inbox, lifecycle
from retinue.tree.requests import Continue, Join


class _Arguments(Arguments):
    """Manage your children. list: their ids and states. wait: for one or all. message: steer one.
    follow_up: ask one more and wait for its answer. stop. read: page through one's result.
    forward: give one's result as your final answer."""

    action: Literal["list", "wait", "message", "follow_up", "stop", "read", "forward"]
    id: str = Field("", description="A child's id, or its name if unique.")
    text: str = Field("", description="For message and follow_up.")
    offset: int = Field(0, ge=0, description="For read.")


@cache
def manage_children() -> Tool:
    return built_in(
        "manage_children",
        _Arguments,
        _call,
        idempotent=True,
        read_only=True,
        waits=True,
        internal=True,
    )


async def _call(ctx: ToolContext, arguments: _Arguments) -> Output:
    turn, action = ctx.turn, arguments.action
    if action == "list":
        return Output(await turn.read(lambda tx: _listing(tx, turn)))
    if action == "wait" and not arguments.id:
        return await _wait(turn, None)
    child, last = await turn.read(lambda tx: _find(tx, turn, arguments.id))
    match action:
        case "wait":
            return await _wait(turn, child.id)
        case "message" | "follow_up":
            return await _send(ctx, child, arguments.text, blocking=action == "follow_up")
        case "stop":
            reason = f"its parent, {turn.session.agent}, stopped it."
            stopped = await turn.write(lambda tx: lifecycle.stop(tx, tx.session(child.id), reason))
            if not stopped:
                return Output(f"{child.id} had already ended.")
            return Output(f"Stopped {child.id}.", data={"stopped": child.id})
        case "read":
            return _read(turn, child, last, arguments)
    outcome = await delegating.collect(turn, last)
    if outcome.kind != "result":
        raise ToolError(f"{child.id} has no result to forward ({outcome.kind}): {outcome.error}")
    text = f"The result of {child.id} is now your answer."
    return Output(text, consumes=(last.id,), ends=Outcome("result", outcome.output))


def _read(turn: Turn, child: SessionRow, chosen: TurnRow, arguments: _Arguments) -> Output:
    """Pages of one result must not turn into pages of the next."""
    if arguments.offset and child.turns > 1 and "." not in arguments.id:
        results = f"{child.id}.1 to {child.id}.{child.turns}"
        raise ToolError(f"{child.id} has several results. Give the id of one: {results}.")
    if not chosen.outcome:
        raise ToolError(f"{child.id} is still working. Wait for it first.")
    text = page(turn, inbox.describe(chosen.outcome, child.id), arguments.offset)
    return Output(f"[{chosen.id}]\n{text}" if child.turns > 1 else text, data={"child": child.id})


async def _send(ctx: ToolContext, child: SessionRow, text: str, *, blocking: bool) -> Output:
    kind = Continue if blocking else Join
    request = kind(task=text, session=child.id, key=ctx.call_id, blocking=blocking)
    started = await delegating.dispatch(ctx.turn, request)
    if blocking:
        return await collected(ctx.turn, started)
    return Output(f"Sent to {child.id}. Its report will follow.")


def _children(tx: Transaction, turn: Turn) -> list[SessionRow]:
    return tx.sessions.delegated_children(turn.session.id)


def _listing(tx: Transaction, turn: Turn) -> str:
    lines = []
    for child in _children(tx, turn):
        outcome = tx.last_turn(child).outcome
        state = outcome.kind if outcome and not child.busy else child.state.lower()
        lines.append(f"{child.id} {child.target} ({state}): {child.title}")
    return "\n".join(lines) or "You have no children."


def _find(tx: Transaction, turn: Turn, id: str) -> tuple[SessionRow, TurnRow]:
    """With its latest turn, or the one whose number follows the id."""
    id, _, number = id.partition(".")
    children = _children(tx, turn)
    named = [child for child in children if child.target == id]
    found = named or [child for child in children if id and child.id.startswith(id)]
    if len(found) != 1:
        raise ToolError(f'"{id}" is not the id of one of your children:\n{_listing(tx, turn)}')
    return found[0], tx.turn(f"{found[0].id}.{number}") if number else tx.last_turn(found[0])


async def _wait(turn: Turn, only: str | None) -> Output:
    """Hand over the unread reports once the children are idle, or as soon as a message comes."""
    me = turn.session.id

    def reports(tx: Transaction) -> tuple[list[TurnRow], bool] | None:
        busy = tx.sessions.busy_children(me)
        working = any(only in (None, c.id) and not tx.last_turn(c).spec.blocking for c in busy)
        if working and not tx.inbox.waking_cause(me, outcomes=False):
            return None
        unread = tx.inbox.unread_turns(me)
        return [t for t in unread if only in (None, t.session) and not t.spec.blocking], working

    with turn.activity.blocked:
        unread, working = await turn.until_news(reports)
    unread = [each for each in unread if each.id not in turn.claimed]
    unread.sort(key=lambda each: each.created)  # the same from run to run, unlike their ends
    turn.claimed.update(each.id for each in unread)
    texts = [f"[{t.session}]\n{inbox.describe(t.outcome, t.session)}" for t in unread if t.outcome]
    if working:
        texts.append("A message for you ended the wait. Some children are still working.")
    text = "\n\n".join(texts) or "Nothing to wait for: every report is already above."
    return Output(text, consumes=tuple(each.id for each in unread))
