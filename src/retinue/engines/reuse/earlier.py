"""A recording, arranged for finding work in it."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from retinue.core.events import (
    Aside,
    Call,
    Event,
    Message,
    Reply,
    ReusedWhole,
    StepEnded,
    ToolResult,
)
from retinue.core.outcomes import Outcome
from retinue.core.recordings import RecordedSession, RecordedTurn, Recording
from retinue.engines.loop.sent_requests import SentRequest, models_tried, sent_requests
from retinue.engines.reuse.meaning import Meaning, Scrub, models_of, without_ids
from retinue.engines.reuse.secrets import scrubbed


@dataclass(eq=False)
class OldSession:
    recorded: RecordedSession
    parent: "OldSession | None"
    events: list[Event]
    tasks: list["OldTask"] = field(default_factory=list)
    children: list["OldSession"] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.recorded.id


@dataclass(eq=False)
class OldTask:
    """A turn that was given a task, with the turns that mail then woke the session for."""

    session: OldSession
    turns: list[RecordedTurn]
    start: int
    end: int
    """Its places in the session's events."""
    work: list["Work"] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome | None:
        return self.turns[-1].outcome


@dataclass(eq=False, slots=True)
class Work:
    """One reply, step or outcome of a program, which a new tree can take once."""

    id: str
    task: OldTask
    turn: RecordedTurn
    place: int
    key: str = ""
    """What a new piece of work must have, to take it. Empty if none may."""
    number: int = 0
    """Of a request, among its session's."""
    ids: tuple[str, ...] = ()
    models: Sequence[str] = ()

    @property
    def event(self) -> Event:
        return self.task.session.events[self.place]


@dataclass(slots=True)
class OldCall:
    call: Call
    turn: RecordedTurn
    result: ToolResult | None = None


class Earlier:
    def __init__(self, recording: Recording, scrub: Scrub | None = None, settled: bool = False):
        """With `settled`, every turn that ended is."""
        self.recording, self.scrub, self._all_settled = recording, scrub, settled
        self.sessions: dict[str, OldSession] = {}
        self.work: dict[str, Work] = {}
        self.calls: dict[str, OldCall] = {}
        self.tasks_with_files: dict[str, Message] = {}
        """By the key of the call that dispatched each."""
        self.prompt_digests: dict[str, str] = {}
        self._by_key: dict[str, deque[Work]] = {}
        self._by_key_in: dict[tuple[str, OldSession], deque[Work]] = {}
        self._by_dispatch: dict[tuple[str, str], list[OldSession]] = {}
        self._by_task: dict[tuple[str, str], list[OldSession]] = {}
        self._ids = {session.id for session in recording.sessions}
        for session in recording.sessions:
            self._add(session)
        self.root = self.sessions[recording.sessions[0].id]

    def is_settled(self, turn: RecordedTurn) -> bool:
        return turn.settled or (self._all_settled and turn.outcome is not None)

    def find(
        self,
        key: str,
        preferred: OldSession | None,
        is_taken: Callable[[Work], bool],
        fits: Callable[[Work], bool],
    ) -> Work | None:
        """The first that has this key in one session, or else anywhere."""
        own = self._by_key_in.get((key, preferred)) if preferred else None
        for line in filter(None, (own, self._by_key.get(key))):
            while line and is_taken(line[0]):
                line.popleft()
            if found := next((work for work in line if not is_taken(work) and fits(work)), None):
                return found
        return None

    def counterpart(
        self, parent: OldSession | None, target: str, key: str, task: str, input: int
    ) -> OldSession | None:
        """The child that the same call started, or else one that had the same task."""
        alike = self._by_dispatch.get((target, key)) or self._by_task.get(
            (target, without_ids(task))
        )
        if not alike:
            return None
        return max(alike, key=lambda s: (s.parent is parent, s.recorded.turns[0].input == input))

    def request(self, work: Work) -> SentRequest:
        found = sent_requests(work.task.session.events, self.recording.prompts)
        return next(islice(found, work.number - 1, None))

    def is_id(self, word: str) -> bool:
        return word in self._ids

    def _add(self, recorded: RecordedSession) -> None:
        parent = self.sessions.get(recorded.parent or "")
        session = self.sessions[recorded.id] = OldSession(recorded, parent, recorded.history())
        if parent and recorded.turns:
            parent.children.append(session)
            key = next((turn.key for turn in recorded.turns if turn.key), None)
            if key:
                self._by_dispatch.setdefault((recorded.target, key), []).append(session)
            task = without_ids(session.recorded.first_task)
            self._by_task.setdefault((recorded.target, task), []).append(session)

        owners: list[tuple[OldTask, RecordedTurn]] = []
        first = len(recorded.began_with)
        for turn in recorded.turns:
            start = first + len(owners)
            if turn.cause != "mail" or not session.tasks:
                session.tasks.append(OldTask(session, [], start, start))
            task_of_turn = session.tasks[-1]
            task_of_turn.turns.append(turn)
            task_of_turn.end = start + len(turn.events) + 1
            owners += [(task_of_turn, turn)] * (len(turn.events) + 1)
            self._add_turn(task_of_turn, turn, start)

        meaning = Meaning(self.scrub, self.prompt_digests)
        for sent in sent_requests(session.events, self.recording.prompts):
            work = Work(f"{session.id}/{sent.place}", *owners[sent.place - first], sent.place)
            work.number = sent.number
            has_failed = isinstance(sent.event, Aside) and sent.event.failure is not None
            if (
                sent.prompt
                and sent.is_exact
                and (not has_failed or self._keeps_failures(work.turn))
            ):
                work.key, work.ids = meaning.of(
                    sent.reply.prompt, sent.prompt, sent.items, self.is_id
                )
                work.models = models_of(models_tried(sent.prompt, sent.reply), self.scrub)
            self._offer(work)

    def _add_turn(self, task: OldTask, turn: RecordedTurn, start: int) -> None:
        id = task.session.id
        opening, files = turn.delegated_task(), self.recording.files
        if opening and all(each.hash in files for each in opening.attachments if each.hash):
            self.tasks_with_files[turn.key] = opening
        if turn.program and turn.outcome:
            is_usable = turn.outcome.kind == "result" or self.is_settled(turn)
            key = program_key(task.session.recorded.target, turn.program.input)
            self._offer(Work(f"{id}/{start}", task, turn, start, key if is_usable else ""))
        for place, event in enumerate(turn.events, start + 1):
            if isinstance(event, Reply):
                self.calls.update((call.id, OldCall(call, turn)) for call in event.calls)
            elif isinstance(event, ToolResult) and event.call_id in self.calls:
                self.calls[event.call_id].result = event
            elif isinstance(event, StepEnded):
                is_usable = not event.error or self._keeps_failures(turn)
                key = step_key(event, self.scrub) if is_usable else ""
                self._offer(Work(f"{id}/{place}", task, turn, place, key))

    def _keeps_failures(self, turn: RecordedTurn) -> bool:
        """One that the turn got over is part of its way. One that ended it is tried again."""
        return self.is_settled(turn) or bool(turn.outcome and turn.outcome.kind == "result")

    def _offer(self, work: Work) -> None:
        self.work[work.id] = work
        work.task.work.append(work)
        if work.key:
            self._by_key.setdefault(work.key, deque()).append(work)
            self._by_key_in.setdefault((work.key, work.task.session), deque()).append(work)


def step_key(step: StepEnded, scrub: Scrub | None) -> str:
    """Empty for a step of format 1, which was stored without what it depends on."""
    if step.given:
        return f"step {step.name} {step.key.rpartition('.')[0]} {step.given}"
    inputs = scrubbed(step.inputs, scrub) if scrub else step.inputs
    return f"step {step.name} {sorted(inputs.items())}" if inputs else ""


def program_key(target: str, input: str) -> str:
    return f"program {target} {input}"


def names_in(event: Event) -> tuple[str, ...]:
    """What `rerun` can call the work in an event."""
    if isinstance(event, Reply):
        return tuple(call.name for call in event.calls)
    if isinstance(event, StepEnded):
        return event.name, event.name.rpartition(".")[2]
    return event.names if isinstance(event, ReusedWhole) else ()
