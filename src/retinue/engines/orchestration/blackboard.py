"""One run of a strategy: who takes part, what each has seen, and handing work between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from retinue.core.events import CallEnded, Event, Handoff
from retinue.core.outcomes import Outcome
from retinue.core.records import Overrides
from retinue.definitions.orchestrations import COORDINATING_ROLES, OrchestrationDefinition
from retinue.engines.workflow.calling import Calls, outcome_of
from retinue.engines.workflow.replay import Replay
from retinue.errors import Refused, RetinueError
from retinue.models.caching import SHARED_TOKENS
from retinue.tree.requests import Start

T = TypeVar("T")
ATTEMPTS = 3
"""How often a coordinator is asked for something usable."""
_FORGETFUL = ("orchestration", "workflow", "command")


@dataclass(eq=False)
class Member:
    """One participant's session in a run."""

    name: str
    role: str
    id: str
    model: str | None = None
    seen: set["Contribution"] = field(default_factory=set)
    briefed: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} ({self.role})" if self.role else self.name


@dataclass(eq=False)
class Contribution:
    member: Member
    outcome: Outcome
    subject: str = ""

    @property
    def ok(self) -> bool:
        return self.outcome.kind == "result"

    @property
    def failure(self) -> str:
        return f"{self.member.name} failed ({self.outcome.kind}): {self.outcome.error}"

    def require(self) -> str:
        """The output. Without one, the run fails."""
        if not self.ok:
            raise RetinueError(self.failure)
        return self.outcome.output

    def __str__(self) -> str:
        heading = ", ".join(filter(None, (self.member.label, self.subject)))
        return f"[{heading}]\n{self.outcome.output if self.ok else self.failure}"


class Blackboard:
    def __init__(self, replay: Replay, definition: OrchestrationDefinition) -> None:
        self._replay, self._turn, self._calls = replay, replay.turn, Calls(replay)
        self._handed = {e.key for e in replay.history if isinstance(e, Handoff)}
        self._built_upon = _built_upon(replay.history)
        self.task, self.settings = replay.turn.task, definition.settings
        self._stated = f"Task: {self.task}"
        self.participants = [
            Member(each.agent_name, each.role, str(position))
            for position, each in enumerate(definition.workers())
        ]
        self.default_route = definition.default_route()
        self.coordinator = None
        if name := definition.coordinator():
            role = COORDINATING_ROLES[definition.strategy]
            self.coordinator = Member(name, role, role, self.settings.model)
        everyone = (member.label for member in (*self.participants, self.coordinator) if member)
        self._roster = ", ".join(dict.fromkeys(everyone))

    def member(self, name: str) -> Member:
        """The first participant of that name, or else a member for one that only settings name."""
        return next((s for s in self.participants if s.name == name), Member(name, "", name))

    def choices(self) -> str:
        """The participants with their descriptions, for a coordinator to choose from."""
        find = self._turn.plan.definitions.target
        lines = (
            ": ".join(filter(None, (f"- {s.label}", find(s.name).definition.description)))
            for s in self.participants
        )
        return "\n".join(dict.fromkeys(lines))

    async def ask(
        self,
        member: Member,
        shown: Sequence[Contribution] = (),
        request: str = "",
        *,
        subject: str = "",
        handoffs: Iterable[tuple[str | None, str]] | None = None,
    ) -> Contribution:
        """Give a participant its turn, with those of the contributions `shown` that are new to it.

        `handoffs` are the sources and payloads to record: by default, the last contribution.
        """
        engine = self._turn.plan.definitions.target(member.name).engine
        remembers = engine not in _FORGETFUL
        first = not (member.briefed and remembers)
        new = [each for each in shown if first or each not in member.seen]
        parts = self._parts(member, new, request, first, roster=engine not in _FORGETFUL[:2])
        key = self._replay.key(member.id, member.name, "\n\n".join(parts))
        leads = first and remembers and len(self._stated) >= SHARED_TOKENS * 4
        if leads:  # so that all who are given a long task can read it from the cache
            parts = [self._stated, *(part for part in parts if part is not self._stated)]
        if handoffs is None:
            handoffs = handed_over(new[-1:]) or [(None, request or self.task)]
        dispatch = Start(
            task="\n\n".join(parts),
            shared=len(self._stated) if leads else 0,
            target=member.name,
            key=key,
            conversation=f"{member.name}/{member.id}" if remembers else None,
            attachments=self._turn.row.spec.attachments if first else (),
            title=(request or _follows(new) or self.task)[:80],
            overrides=Overrides(model=member.model),
            replayed="keep" if key in self._built_upon else "continue",
        )
        events = [Handoff(source, member.name, payload, key) for source, payload in handoffs]
        self._calls.expect(dispatch)
        try:
            child = await self._calls.call(dispatch, () if key in self._handed else events)
        except Refused as error:
            return Contribution(member, Outcome("failed", error=str(error)), subject)
        contribution = Contribution(member, outcome_of(child), subject)
        member.briefed = True
        member.seen.update(new, [contribution])
        return contribution

    async def consult(self, member: Member, request: str, read: Callable[[str], T], what: str) -> T:
        """Ask until `read` accepts the reply. The `ValueError` that it raises is sent back."""
        reply = await self.ask(member, request=request, handoffs=[(None, self.task)])
        attempts = ATTEMPTS * self._replay.attempt
        while True:
            try:
                return read(reply.require())
            except ValueError as error:
                if not (attempts := attempts - 1):
                    raise RetinueError(f"{member.name} gave no usable {what}: {error}") from None
                again = f"That {what} cannot be used: {error}\n\n{request}"
            reply = await self.ask(member, request=again, handoffs=())

    async def conclude(self, work: Sequence[Contribution], request: str) -> str:
        """The coordinator's answer from the work, or without one the work itself, labelled."""
        if not any(each.ok for each in work):
            causes = dict.fromkeys(each.failure for each in work)
            raise RetinueError("\n".join(["every participant failed.", *causes]))
        if not self.coordinator:
            return "\n\n".join(map(str, work))
        latest = {each.member: each for each in work}.values()
        answer = await self.ask(self.coordinator, work, request, handoffs=handed_over(latest))
        return answer.require()

    def _parts(
        self,
        member: Member,
        new: Sequence[Contribution],
        request: str,
        first: bool,
        *,
        roster: bool,
    ) -> list[str]:
        if not (roster or new or request):
            return [self.task]
        parts = []
        if first and roster:
            parts.append(
                f"You are {member.label}. Participants, for your reference only: {self._roster}."
            )
        if new:
            parts += ["Contributions so far:" if first else "New contributions:", *map(str, new)]
        if first or not request:
            parts.append(self._stated)
        return list(filter(None, (*parts, request)))


def _follows(work: Sequence[Contribution]) -> str:
    return f"Go on from the work of {work[-1].member.name}." if work else ""


def handed_over(work: Iterable[Contribution]) -> list[tuple[str | None, str]]:
    return [(c.member.name, c.outcome.output if c.ok else c.failure) for c in work]


def _built_upon(history: Sequence[Event]) -> set[str]:
    """The calls that ended before a later one began and succeeded.

    A retry leaves these as they are, failed or not, since a new outcome would undo later work.
    """
    ended: list[str] = []
    ended_before: dict[str, int] = {}
    count = 0
    for event in history:
        if isinstance(event, Handoff):
            ended_before.setdefault(event.key, len(ended))
        elif isinstance(event, CallEnded):
            ended.append(event.key)
            if event.outcome == "result":
                count = max(count, ended_before.get(event.key, 0))
    return set(ended[:count])
