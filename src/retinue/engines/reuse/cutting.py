"""The cut of a fork: from one request on, one session goes its own way."""

from msgspec.structs import replace

from retinue.core.events import Aside, Event, Log, Message, Reply, Withdrawn
from retinue.core.recordings import Cut
from retinue.engines.loop.sent_requests import reply_of_request
from retinue.engines.reuse.track import Track
from retinue.host.reusing import Interruption
from retinue.journal.transaction import Transaction
from retinue.tree.forks import CUT, redirect


class Reached(Interruption):
    """The engine starts over, with what the cut has changed."""


class Cutter:
    @classmethod
    async def of(cls, track: Track) -> "Cutter | None":
        """None for every session but the one that is cut."""
        turn, cut = track.turn, track.taking.rerun.cut
        if not cut or not track.counterpart or track.counterpart.id != cut.session:
            return None

        def read(tx: Transaction) -> tuple[str | None, int]:
            entries = tx.history.of_session(turn.session.id, Reply, Aside)
            made = sum(1 for entry in entries if reply_of_request(entry.event))
            return tx.reuse.taker(turn.row.root, CUT), made

        taker, made = await turn.read(read)
        if taker and not taker.startswith(f"{turn.session.id}."):
            return None
        return cls(track, cut, None if taker else cut.step - 1 - made)

    def __init__(self, track: Track, cut: Cut, left: int | None) -> None:
        """`left` is the number of requests before the cut, or None once it is made."""
        self._track, self._cut, self._left = track, cut, left
        if left is None:
            track.follow(None)

    def is_past(self) -> bool:
        """Call it at each request. It raises `Reached` at the cut."""
        if self._left is None:
            return True
        if self._left > 0:
            self._left -= 1
            return False
        raise Reached

    async def make(self) -> None:
        turn, cut = self._track.turn, self._cut
        events = self._events()

        def make(tx: Transaction) -> None:
            tx.reuse.take(turn.row.root, CUT, turn.row.id)
            redirect(tx, tx.turn(turn.row.id), cut)
            for event in events:
                tx.append(turn.row.root, turn.session.id, turn.row.number, event)

        await turn.write(make)
        turn.events += events
        await turn.reload(CUT)
        self._left = None
        self._track.follow(None)
        self._track.taking.part(turn.session.id)

    def _events(self) -> list[Event]:
        turn, cut = self._track.turn, self._cut
        events: list[Event] = [
            Log("info", f"From request {cut.step} on, this is a fork of session {cut.session}.")
        ]
        if cut.message is None:
            return events
        said = [e for e in turn.events[turn.start :] if isinstance(e, Message | Reply)]
        if len(said) == 1 and isinstance(task := said[0], Message) and task.text == turn.task:
            return [*events, Withdrawn(), replace(task, text=cut.message)]
        return [*events, Message(cut.message)]
