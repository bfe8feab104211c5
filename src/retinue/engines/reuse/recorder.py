"""Making a recording of a tree in the store."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, cast, get_args

from retinue.core import events
from retinue.core.events import Entry
from retinue.core.interactions import Answer, Interaction
from retinue.core.outcomes import Usage
from retinue.core.prompts import ModelSpec
from retinue.core.recordings import (
    RecordedEvent,
    RecordedProgram,
    RecordedSession,
    RecordedTurn,
    Recording,
)
from retinue.core.records import SessionRow, Spec, TurnRow, turn_id
from retinue.definitions.bundle import Definitions
from retinue.engines.loop.sent_requests import read_prompts, reply_of_request
from retinue.engines.reuse.earlier import names_in
from retinue.engines.reuse.programs import digests_of, input_of
from retinue.engines.reuse.track import has_task
from retinue.journal.snapshots import Snapshot
from retinue.journal.transaction import Transaction
from retinue.tree.repeats import key_digest

_RECORDED = frozenset(get_args(RecordedEvent))
_SEEN_INTO = ("loop", "workflow", "orchestration")


@dataclass
class StoredTree:
    """A session and all below it, as one read of the store found them."""

    top: SessionRow
    sessions: dict[str, SessionRow]
    turns: dict[str, list[TurnRow]]
    """By session, in the order that the sessions began."""
    entries: dict[str, list[Entry]]
    """By turn."""
    children: dict[str, list[TurnRow]] = field(default_factory=lambda: defaultdict(list))
    """By the turn that dispatched them."""

    @classmethod
    def read(cls, tx: Transaction, top: SessionRow) -> "StoredTree":
        rows = {row.id: row for row in tx.sessions.of_tree(top.root) if top.id in row.path}
        tree = cls(top, rows, {top.id: []}, defaultdict(list))
        for turn in tx.turns.of_tree(top.root):
            if turn.session in rows:
                tree.turns.setdefault(turn.session, []).append(turn)
                tree.children[turn.parent_turn or ""].append(turn)
        for entry in tx.history.all_of_tree(top.root):
            if entry.session_id in rows:
                tree.entries[turn_id(entry.session_id, entry.turn)].append(entry)
        return tree

    def entries_of(self, session: str) -> Iterator[Entry]:
        """One for each place in the recorded session's events."""
        yield from self.began_with(session)
        for turn in self.turns[session]:
            entries = self.entries[turn.id]
            yield entries[0]
            yield from (each for each in entries if _is_recorded(self.sessions[session], each))

    def began_with(self, session: str) -> list[Entry]:
        """An earlier conversation that it was given."""
        given = self.entries.get(turn_id(session, 0), ())
        return [each for each in given if isinstance(each.event, events.Item)]

    def below(self, turn: TurnRow) -> Iterator[TurnRow]:
        pending = [turn]
        while pending:
            yield (found := pending.pop())
            pending += self.children[found.id]


def record(tx: Transaction, tree: StoredTree, cut: Entry | None = None) -> Recording:
    """`cut` is the event from which a fork goes its own way."""
    return _Recorder(tx, tree, cut).recording()


class _Recorder:
    def __init__(self, tx: Transaction, tree: StoredTree, cut: Entry | None) -> None:
        self._tx, self._tree, self._cut = tx, tree, cut
        self._rows = {turn.id: turn for turns in tree.turns.values() for turn in turns}
        given = [turn for turn in tree.turns[tree.top.id] if has_task(turn.spec)]
        self._inputs = {turn.origin: number for number, turn in enumerate(given, 1)}
        self._snapshots: dict[str, Definitions] = {}
        self._files: dict[str, bytes] = {}

    def recording(self) -> Recording:
        tree = self._tree
        sessions = []
        for id, turns in tree.turns.items():
            row = tree.sessions[id]
            if row.kind != "subagent":
                parent = None if row.id == tree.top.id else row.parent
                recorded = [self._turn(row, turn) for turn in turns]
                agents = tuple(sorted(self._agents_of(row) - {row.target}))
                given = [cast(RecordedEvent, each.event) for each in tree.began_with(id)]
                sessions.append(
                    RecordedSession(id, row.target, row.engine, parent, recorded, agents, given)
                )
        every = (e for session in sessions for turn in session.turns for e in turn.events)
        recording = Recording(sessions, read_prompts(self._tx, every), files=self._files)
        recording.default_model = next(self._default_models(recording), None)
        return recording

    def _agents_of(self, session: SessionRow) -> set[str]:
        names = {session.agent}
        for turn in self._tree.turns[session.id] if session.holders is not None else ():
            for entry in self._tree.entries[turn.id]:
                if isinstance(entry.event, events.Handoff):
                    names |= {entry.event.source or session.agent, entry.event.target}
        return names

    def _default_models(self, recording: Recording) -> Iterator[ModelSpec]:
        for turn in self._rows.values():
            for entry in () if turn.spec.scope.model else self._tree.entries[turn.id]:
                if (reply := reply_of_request(entry.event)) and reply.prompt in recording.prompts:
                    yield recording.prompts[reply.prompt].models[0]

    def _turn(self, session: SessionRow, turn: TurnRow) -> RecordedTurn:
        entries, spec = self._tree.entries[turn.id], turn.spec
        cause: Literal["task", "retry", "mail"] = "task" if has_task(spec) else "mail"
        recorded = RecordedTurn(
            input=self._inputs.get(turn.origin, 0),
            cause="retry" if spec.retry_of else cause,
            key=(turn.key or "").rpartition("/")[2] if turn.parent else "",
            events=[cast(RecordedEvent, e.event) for e in entries if _is_recorded(session, e)],
            outcome=turn.outcome,
        )
        if self._cut and turn.outcome:
            recorded.settled = entries[-1].seq < self._cut.seq
        said = {n: e for n, e in enumerate(recorded.events) if isinstance(e, events.Message)}
        if has_task(spec):
            recorded.opening = next((n for n, e in said.items() if _is_task(e, spec)), 0)
            said.pop(recorded.opening, None)
        joined = [each for each in said.values() if each.source in ("user", "parent")]
        if turn.outcome and turn.outcome.kind == "abandoned":
            recorded.stopped_by_parent = self._was_stopped_by_parent(turn)
        if (joined or recorded.stopped_by_parent) and turn.ended and turn.started:
            recorded.seconds = round(turn.ended - turn.started, 1)
        if session.engine == "loop":
            _note_calls(recorded, [entry.event for entry in entries])
            results = [e for e in recorded.events if isinstance(e, events.ToolResult)]
            self._keep_files([*joined, *results])
        elif session.engine == "workflow":
            recorded.unanswered = _unanswered([entry.event for entry in entries])
        elif session.engine not in _SEEN_INTO and cause == "task":
            recorded.program = self._program(turn)
        parent = self._tree.sessions.get(session.parent or "")
        if parent and parent.engine == "loop" and (task := recorded.delegated_task()):
            self._keep_files([task])
        return recorded

    def _keep_files(self, items: list[events.Message | events.ToolResult]) -> None:
        for attachment in (each for item in items for each in item.attachments):
            if attachment.hash and attachment.hash not in self._files:
                self._files[attachment.hash] = self._tx.blobs.read(attachment.hash)

    def _program(self, turn: TurnRow) -> RecordedProgram | None:
        """None if it cannot be taken whole: it left work running, or a fork's cut is inside it."""
        tree, below = self._tree, list(self._tree.below(turn))
        left_work = turn.outcome and turn.outcome.then == "await" and len(below) > 1
        if left_work or (self._cut and self._cut.session_id in {each.session for each in below}):
            return None
        program = RecordedProgram(input_of(turn.spec), {})
        names: set[str] = set()
        for each in below:
            session = tree.sessions[each.session]
            names |= {session.agent, session.target}
            program.uses |= digests_of(self._definitions(each), [session.target])
            for entry in tree.entries[each.id]:
                if isinstance(entry.event, events.ReusedWhole):
                    program.uses |= entry.event.uses
                names.update(names_in(entry.event))
        program.names = tuple(sorted(names))
        program.usage = sum((each.usage for each in below), Usage())
        return program

    def _definitions(self, turn: TurnRow) -> Definitions:
        own, saved = turn.spec.own, turn.spec.saved
        if own + saved not in self._snapshots:
            first, second = (Snapshot.read(self._tx, id).definitions for id in (own, saved))
            self._snapshots[own + saved] = first.over(second)
        return self._snapshots[own + saved]

    def _was_stopped_by_parent(self, turn: TurnRow) -> bool:
        """By ending, by cancelling its call, or with `manage_children`. A person may also have."""
        parent = self._rows.get(turn.parent_turn or "")
        if not parent:
            return False
        if parent.outcome and turn.session in parent.outcome.stopped:
            return parent.outcome.kind == "result" or self._was_stopped_by_parent(parent)
        for each in self._tree.turns[parent.session]:
            for event in (entry.event for entry in self._tree.entries[each.id]):
                if isinstance(event, events.CallCancelled):
                    if (turn.key or "").endswith(key_digest(event.key)):
                        return True
                elif isinstance(event, events.ToolResult) and event.data == {
                    "stopped": turn.session
                }:
                    return True
        return False


def _is_task(message: events.Message, spec: Spec) -> bool:
    return message.source == "runtime" if spec.retry_of else message.text == spec.task


def _is_recorded(session: SessionRow, entry: Entry) -> bool:
    if session.engine not in _SEEN_INTO:
        return isinstance(entry.event, events.Message)
    return type(entry.event) in _RECORDED


def _note_calls(turn: RecordedTurn, happened: list[events.Event]) -> None:
    calls: list[str] = []
    started: set[str] = set()
    asked: dict[str, Interaction] = {}
    denied: set[str] = set()

    def note(call: str, tool: str, answer: Answer) -> None:
        if answer.approved:
            turn.answers.setdefault(call, {}).setdefault(tool, answer)
        else:
            turn.answers.setdefault(call, {})[tool] = answer
            denied.add(call)

    for event in happened:
        if isinstance(event, events.Reply):
            calls += [call.id for call in event.calls]
        elif isinstance(event, events.ToolStarted) or (
            isinstance(event, events.ToolResult) and event.reused
        ):
            started.add(event.call_id)
        elif isinstance(event, events.Asked) and event.interaction.kind == "approval":
            asked[event.interaction.id] = event.interaction
        elif isinstance(event, events.Answered) and event.answer.by != "runtime":
            approval = asked.get(event.interaction_id)
            if approval and approval.call_id:
                note(approval.call_id, approval.tool or "", event.answer)
        elif isinstance(event, events.AnswerReused):
            note(event.call_id, event.tool, event.answer)
    turn.not_run = tuple(id for id in calls if id not in started and id not in denied)


def _unanswered(happened: list[events.Event]) -> tuple[str, ...]:
    waiting: dict[str, str] = {}
    for event in happened:
        if isinstance(event, events.Asked):
            waiting[event.interaction.id] = event.interaction.wording
        elif isinstance(event, events.Answered) and event.answer.by != "runtime":
            waiting.pop(event.interaction_id, None)
    return tuple(waiting.values())
