"""What ends a replay: its first difference from the recording."""

from collections.abc import Sequence

from retinue.core.events import CallEnded, Item, StepEnded
from retinue.core.outcomes import Outcome
from retinue.core.prompts import StoredPrompt
from retinue.engines.loop.sent_requests import models_tried, reply_of_request
from retinue.engines.reuse.differences import diff, request_lines
from retinue.engines.reuse.earlier import OldSession, Work, names_in
from retinue.engines.reuse.track import Track
from retinue.host.reusing import Interruption
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tree import lifecycle

_ADVICE = "If the change is meant, run it for real and record it again."


class Difference(Interruption):
    @property
    def outcome(self) -> Outcome:
        return Outcome("failed", error=f"{self.args[0]}\n{_ADVICE}")

    def end_tree(self, tx: Transaction, root: str) -> None:
        """A parent would take a child's failure for part of its work, and hide the cause."""
        session = tx.session(root)
        if session.running:
            lifecycle.end_turn(tx, tx.running_turn(session), self.outcome)


def other_request(track: Track, prompt: StoredPrompt, items: Sequence[Item]) -> Difference:
    turn, taking, earlier = track.turn, track.taking, track.taking.earlier
    number = sum(1 for event in turn.events if reply_of_request(event)) + 1
    work = track.next or _nearest(track)
    if not work:
        return other_work(turn, f"makes a request {number}")
    old = earlier.request(work)
    assert old.prompt
    tried = models_tried(old.prompt, old.reply)
    before = request_lines(old.prompt, tried, old.items, earlier.is_id, earlier.scrub)
    after = request_lines(prompt, prompt.models[: len(tried)], items, taking.is_id, earlier.scrub)
    if not (changes := diff(before, after, ("recorded", "now"))):
        return other_work(turn, f"makes its request {number} once more")
    who = f'request {old.number} of "{turn.session.agent}"'
    return Difference(f"{who} differs from the recording:\n{changes}")


def other_work(turn: Turn, deed: str) -> Difference:
    return Difference(f'"{turn.session.agent}" {deed[:500]}, which the recording does not have.')


def unused_work(track: Track, taken: dict[str, str]) -> Difference | None:
    """At the end of a root's turn. A run that does less than the recorded one differs too."""
    again, pending = track.taking.rerun.again, [track.taking.earlier.root]
    while pending:
        session = pending.pop()
        if {session.recorded.target, *session.recorded.agents} & set(again):
            continue
        for work in (work for task in session.tasks for work in task.work):
            is_due = work.turn.input == track.ordinal + 1 and not work.turn.stopped_by_parent
            if is_due and work.key and work.id not in taken and (deed := _deed(work, again)):
                return Difference(f'"{session.recorded.target}" did not {deed}, as was recorded.')
        pending += reversed([child for child in session.children if _was_due(child, taken)])
    return None


def _deed(work: Work, again: Sequence[str]) -> str | None:
    if isinstance(step := work.event, StepEnded):
        return None if set(names_in(step)) & set(again) else f'run the step "{step.name}"'
    return f"make its request {work.number}" if work.number else "run its program"


def _was_due(child: OldSession, taken: dict[str, str]) -> bool:
    """One that a tool, a step or a program started is skipped with that."""
    assert child.parent
    calls = (event for event in child.parent.events if isinstance(event, CallEnded))
    has_begun = any(work.id in taken for task in child.tasks for work in task.work)
    return has_begun or any((call.turn or "").startswith(child.id) for call in calls)


def _nearest(track: Track) -> Work | None:
    """For a session whose task is new: the first request of its agent that nothing has taken."""
    if track.task and track.task.work:
        return None
    for work in track.taking.earlier.work.values():
        is_its_agents = work.task.session.recorded.target == track.turn.session.target
        if is_its_agents and work.number and not track.taking.is_taken(work):
            return work
    return None
