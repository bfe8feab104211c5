"""What the turns of a new tree share: the earlier one, and who has taken what of it."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import msgspec

from retinue.core.events import Aside, Event, Message, StepEnded, ToolResult
from retinue.core.recordings import Rerun
from retinue.core.records import SessionRow, TurnRow, turn_id
from retinue.engines.reuse.earlier import Earlier, OldSession, Work
from retinue.engines.reuse.secrets import scrubber
from retinue.errors import NotFound
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction

Said = TypeVar("Said", Message, ToolResult)


class Taking:
    @classmethod
    async def of(cls, turn: Turn) -> "Taking | None":
        """None once the tree has let go of its recording."""
        hash, root = turn.scope.reuse or "", turn.row.root

        async def load() -> Taking | None:
            try:
                content, taken = await turn.read(
                    lambda tx: (tx.blobs.read(hash), tx.reuse.taken(root))
                )
            except NotFound:
                return None
            rerun = msgspec.json.decode(content, type=Rerun)
            scrub = scrubber(turn.plan.redact) if rerun.strict else None
            return cls(rerun, Earlier(rerun.recording, scrub, rerun.strict), taken)

        return await turn.once_for_tree(("reuse", hash), load)

    def __init__(self, rerun: Rerun, earlier: Earlier, taken: dict[str, str]) -> None:
        self.rerun, self.earlier, self._taken = rerun, earlier, taken
        sessions = rerun.recording.sessions
        self.may_take_approvals = (rerun.strict or rerun.cut is not None) and any(
            isinstance(event, StepEnded) and event.name == "ask"
            for session in sessions
            for turn in session.turns
            for event in turn.events
        )
        """Whether a workflow's `confirm` may be answered from the earlier tree."""
        self._counterparts: dict[str, OldSession | None] = {}
        self._is_id: dict[str, bool] = {}
        self._parted: dict[str | None, asyncio.Future[None]] = {}
        self._lost: dict[str, list[Work]] = {}
        """By turn: what it took, and a crash kept it from recording."""

    def parted(self, session: str | None = None) -> "asyncio.Future[None]":
        """Done once this session, or else any, has done work for real in this process."""
        if session not in self._parted:
            self._parted[session] = asyncio.get_running_loop().create_future()
        return self._parted[session]

    def part(self, session: str) -> None:
        for future in (self.parted(), self.parted(session)):
            if not future.done():
                future.set_result(None)

    async def recover(self, turn: Turn) -> None:
        """For a turn that is resumed."""
        self._taken |= await turn.read(lambda tx: tx.reuse.taken(turn.row.root))
        recorded = set(map(taken_by, turn.events))
        self._lost[turn.row.id] = [
            self.earlier.work[id]
            for id, taker in self._taken.items()
            if taker == turn.row.id and id not in recorded and id in self.earlier.work
        ]

    async def take(
        self, turn: Turn, key: str, preferred: OldSession | None, fits: Callable[[Work], bool]
    ) -> Work | None:
        for work in (lost := self._lost.get(turn.row.id, [])):
            if work.key == key and fits(work):
                lost.remove(work)
                return work
        while work_found := self.earlier.find(key, preferred, self.is_taken, fits):
            if await self.claim(turn, work_found.id):
                return work_found
        return None

    async def claim(self, turn: Turn, work: str) -> bool:
        """On PostgreSQL, a turn in another process may have been quicker."""
        root, id, is_shared = turn.row.root, turn.row.id, turn.journal.database.shared
        if self._taken.setdefault(work, id) != id:
            return False

        def claim(tx: Transaction) -> str | None:
            tx.reuse.take(root, work, id)
            return tx.reuse.taker(root, work) if is_shared else id

        claiming = turn.write(claim)
        if is_shared:
            self._taken[work] = await claiming or id
        return self._taken[work] == id

    def is_taken(self, work: Work) -> bool:
        return work.id in self._taken

    async def counterpart(self, turn: Turn) -> OldSession | None:
        """The old session that the turn's stands in the place of."""
        session, known = turn.session, self._counterparts

        def first_turns(tx: Transaction) -> list[tuple[SessionRow, TurnRow]]:
            unknown = [id for id in session.lineage if id not in known]
            return [(tx.session(id), tx.turn(turn_id(id, 1))) for id in unknown]

        if not session.parent:
            known[session.id] = self.earlier.root
        elif session.id not in known:
            is_at_hand = turn.row.number == 1 and session.parent in known
            for row, first in [(session, turn.row)] if is_at_hand else await turn.read(first_turns):
                known[row.id] = self._counterpart_of(row, first)
        return known[session.id]

    def _counterpart_of(self, session: SessionRow, first: TurnRow) -> OldSession | None:
        if not session.parent:
            return self.earlier.root
        key, input = (first.key or "").rpartition("/")[2], int(first.origin.rpartition(".")[2])
        parent = self._counterparts[session.parent]
        return self.earlier.counterpart(parent, session.target, key, first.spec.task, input)

    async def learn_ids(self, turn: Turn, words: set[str]) -> None:
        """Find out which of these are ids of the new tree's sessions."""

        def look(tx: Transaction) -> dict[str, bool]:
            rows = {word: tx.find_session(word) for word in unknown}
            return {word: bool(row and row.root == turn.row.root) for word, row in rows.items()}

        if unknown := words - self._is_id.keys():
            self._is_id |= await turn.read(look)

    def with_files(self, item: Said) -> Said:
        """With the bytes of its attachments, which this tree then holds too."""
        for attachment in item.attachments:
            if attachment.hash in self.rerun.recording.files:
                attachment.fill(self.rerun.recording.files[attachment.hash])
        return item

    def is_id(self, word: str) -> bool:
        return self._is_id.get(word, False) or self.earlier.is_id(word)


def taken_by(event: Event) -> str:
    """The id of the work that an event was taken from, if it was."""
    source = event.reply if isinstance(event, Aside) else event
    mark = getattr(source, "reused", "")
    return mark if isinstance(mark, str) else ""
