"""A turn, told to a client as frames. Each frame's id says all that is needed to go on after it.

Stored events always give the same frames, so a place among them is a `seq` and a count. Text that
streams in before its reply is stored is counted in characters, and the reply supplies the rest.
"""

import re
import zlib
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import structs

from retinue.core.events import Answered, Asked, Delta, Entry, Reply, TurnEnded
from retinue.core.outcomes import Outcome
from retinue.core.records import SessionRow, TurnRow
from retinue.errors import NotFound, Refused
from retinue.host.host import Host
from retinue.host.stream import follow
from retinue.journal.transaction import Transaction
from retinue.server.sse import frame

TextKind = Literal["reasoning", "text"]
_KINDS: tuple[TextKind, ...] = ("reasoning", "text")
_ID = re.compile(r"(\w{1,40})((?:\.\d{1,18}){7})", re.ASCII)


@dataclass
class Position:
    session: str
    first: int
    last: int
    """The turns that are told."""
    seq: int
    part: int = 0
    """How many frames of the event `seq` were sent."""
    reply: int = 0
    """A hash of the id of the reply that is streaming in, or 0."""
    reasoning: int = 0
    text: int = 0
    """0 until that part of the reply is opened, then 1 more than the characters sent."""

    def __str__(self) -> str:
        return ".".join(map(str, vars(self).values()))

    @classmethod
    def parse(cls, id: str) -> "Position":
        if not (match := _ID.fullmatch(id)):
            raise Refused("Last-Event-ID is not an id from this kind of stream.")
        return cls(match[1], *map(int, match[2].split(".")[1:]))


class Frame(NamedTuple):
    data: Any
    event: str | None = None


@dataclass(frozen=True)
class Ending:
    """`outcome` is None if the stream ends first. `unsaid` is a result that no reply held."""

    session: SessionRow
    turn: int
    outcome: Outcome | None = None
    unsaid: str = ""


class Dialect(Protocol):
    """One wire format. A method that returns None has no frame for that."""

    ends_at_forms: bool

    def started(self, session: SessionRow, turn: int) -> Frame: ...
    def reply_started(self) -> Frame | None: ...
    def text_started(self, id: str, kind: TextKind) -> Frame | None: ...
    def text(self, id: str, kind: TextKind, text: str) -> Frame | None: ...
    def withdrawn(self, id: str) -> Frame: ...
    def told(self, entry: Entry, own: bool) -> Iterable[Frame]: ...
    def ended(self, ending: Ending) -> Iterable[Frame]: ...


def reply_key(id: str) -> int:
    return zlib.crc32(id.encode()) + 1


def start_of(tx: Transaction, turn: TurnRow) -> Position:
    """It begins early enough to show any open interaction that the turn may be queued behind."""
    session = tx.session(turn.session)
    seq = tx.history.first_seq(turn.session, turn.number) or 0
    for each in tx.interactions.pending_under(session) if turn.state == "queued" else ():
        seq = min(seq, asked_at(tx, each.session_id, each.id))
    return Position(turn.session, turn.number, turn.number, seq)


def asked_at(tx: Transaction, session: str, interaction: str) -> int:
    asked = tx.history.of_session(session, Asked)
    return next(
        e.seq for e in asked if isinstance(e.event, Asked) and e.event.interaction.id == interaction
    )


class Narration:
    def __init__(self, host: Host, session: SessionRow, dialect: Dialect, at: Position) -> None:
        self._host, self._session, self._dialect, self._at = host, session, dialect, at
        self._said: str | None = None

    async def frames(self, *, resumed: bool) -> AsyncGenerator[bytes, None]:
        if not resumed:
            yield self._frame(self._dialect.started(self._session, self._at.last))
        try:
            async with aclosing(self._followed()) as frames:
                async for each in frames:
                    yield each
        except NotFound:
            closed = structs.replace(self._session, state="CLOSED")
            erased = Outcome("abandoned", error="its session was erased.")
            yield self._without_ids(Ending(closed, self._at.last, erased))

    async def _followed(self) -> AsyncGenerator[bytes, None]:
        at, id = self._at, self._session.id

        def quiet(tx: Transaction) -> bool:
            return not tx.session(id).has_work

        entries = follow(self._host.journal, self._session, after=at.seq - 1, until=quiet)
        async with aclosing(entries):
            async for entry in entries:
                event, own = entry.event, entry.session_id == id
                if isinstance(event, Delta):
                    if own and at.first <= entry.turn <= at.last:
                        yield b"".join(self._streamed(event))
                    continue
                current = at.first <= entry.turn <= at.last
                if own and not current and not isinstance(event, Asked | Answered):
                    continue
                ending = await self._ending(entry, own)
                if told := b"".join(self._stored(entry, own, ending)):
                    yield told
                if ending:
                    return
        session = await self._host.journal.read(lambda tx: tx.session(id))
        yield self._without_ids(Ending(session, session.turns))

    def _without_ids(self, ending: Ending) -> bytes:
        """An ending that no stored event gives."""
        return b"".join(frame(each.data, event=each.event) for each in self._dialect.ended(ending))

    async def _ending(self, entry: Entry, own: bool) -> Ending | None:
        event, id = entry.event, self._session.id

        def over(tx: Transaction, outcome: Outcome) -> Ending:
            said = self._said
            if said is None:
                turn = (entry.turn, entry.turn)
                last = tx.history.of_session(id, Reply, turns=turn, newest_first=True, limit=1)
                said = "".join(getattr(each.event, "text", "") for each in last)
            new = outcome.kind == "result" and outcome.output.strip() != said.strip()
            return Ending(tx.session(id), entry.turn, outcome, outcome.output if new else "")

        def paused(tx: Transaction, form: str) -> Ending | None:
            answered = tx.interactions.answer(form)
            return None if answered else Ending(tx.session(id), self._at.last)

        if isinstance(event, TurnEnded) and own and entry.turn == self._at.last:
            return await self._host.journal.read(lambda tx: over(tx, event.outcome))
        form = (
            isinstance(event, Asked) and event.interaction.kind == "form" and event.interaction.id
        )
        if form and self._dialect.ends_at_forms:
            return await self._host.journal.read(lambda tx: paused(tx, form))
        return None

    def _stored(self, entry: Entry, own: bool, ending: Ending | None) -> Iterator[bytes]:
        at, event = self._at, entry.event
        sent = at.part if entry.seq == at.seq else 0
        if own and isinstance(event, Reply):
            self._said = event.text
            for kind in () if sent else _KINDS:
                yield from self._text(event.id, kind, 0, getattr(event, kind))
        elif own and isinstance(event, TurnEnded):
            yield from self._withdraw()
        frames = [*self._dialect.told(entry, own), *(self._dialect.ended(ending) if ending else ())]
        if own and isinstance(event, Reply) and not sent:
            at.reply = at.reasoning = at.text = 0
        for part, each in enumerate(frames[sent:], sent + 1):
            at.seq, at.part = entry.seq, part
            yield self._frame(each)

    def _streamed(self, delta: Delta) -> Iterator[bytes]:
        if delta.kind == "reset":
            return self._withdraw()
        return self._text(delta.reply_id, delta.kind, delta.offset, delta.text)

    def _text(self, reply_id: str, kind: TextKind, offset: int, text: str) -> Iterator[bytes]:
        at, key, dialect = self._at, reply_key(reply_id), self._dialect
        if at.reply != key:
            yield from self._withdraw()
            at.reply = key
            yield self._frame(dialect.reply_started())
        if text and not getattr(at, kind):
            setattr(at, kind, 1)
            yield self._frame(dialect.text_started(str(key), kind))
        if fresh := text[max(0, getattr(at, kind) - 1 - offset) :]:
            setattr(at, kind, 1 + offset + len(text))
            yield self._frame(dialect.text(str(key), kind, fresh))

    def _withdraw(self) -> Iterator[bytes]:
        """A reply that began but will never be stored, after a retry, a crash or a stop."""
        at = self._at
        if key := at.reply:
            at.reply = at.reasoning = at.text = 0
            yield self._frame(self._dialect.withdrawn(str(key)))

    def _frame(self, each: Frame | None) -> bytes:
        return frame(each.data, str(self._at), each.event) if each else b""
