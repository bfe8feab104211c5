"""One database transaction, as the rest of Retinue uses it."""

from collections.abc import Callable
from typing import TypeVar, cast

from retinue.core.records import SessionRow, TurnRow, turn_id
from retinue.errors import NotFound
from retinue.journal.queries.batches import BatchQueries
from retinue.journal.queries.blobs import BlobQueries
from retinue.journal.queries.chats import ChatQueries
from retinue.journal.queries.definitions import DefinitionQueries
from retinue.journal.queries.graphs import GraphQueries
from retinue.journal.queries.groups import GroupQueries
from retinue.journal.queries.history import HistoryQueries, append_event
from retinue.journal.queries.inbox import InboxQueries
from retinue.journal.queries.interactions import InteractionQueries
from retinue.journal.queries.keys import KeyQueries
from retinue.journal.queries.meters import MeterQueries
from retinue.journal.queries.passages import PassageQueries
from retinue.journal.queries.placements import PlacementQueries
from retinue.journal.queries.removal import RemovalQueries
from retinue.journal.queries.reservations import ReservationQueries
from retinue.journal.queries.reuse import ReuseQueries
from retinue.journal.queries.rooms import RoomQueries
from retinue.journal.queries.sessions import SessionQueries
from retinue.journal.queries.tokens import TokenQueries
from retinue.journal.queries.turns import TurnQueries
from retinue.journal.queries.usage import UsageQueries
from retinue.journal.queries.vectors import VectorQueries
from retinue.journal.queries.workers import WorkerQueries
from retinue.journal.row_cache import NO_ROWS, RowCache
from retinue.journal.statements import Connection, Queries, Statements

Q = TypeVar("Q", bound=Queries)


def _group(queries: type[Q]) -> Q:
    """Makes a group of queries on each use, so that a transaction is in no reference cycle."""
    return cast(Q, property(queries))


class Transaction(Statements):
    sessions = _group(SessionQueries)
    turns = _group(TurnQueries)
    history = _group(HistoryQueries)
    inbox = _group(InboxQueries)
    interactions = _group(InteractionQueries)
    meters = _group(MeterQueries)
    reservations = _group(ReservationQueries)
    batches = _group(BatchQueries)
    usage = _group(UsageQueries)
    keys = _group(KeyQueries)
    blobs = _group(BlobQueries)
    groups = _group(GroupQueries)
    reuse = _group(ReuseQueries)
    chats = _group(ChatQueries)
    rooms = _group(RoomQueries)
    removal = _group(RemovalQueries)
    definitions = _group(DefinitionQueries)
    tokens = _group(TokenQueries)
    passages = _group(PassageQueries)
    vectors = _group(VectorQueries)
    graphs = _group(GraphQueries)
    placements = _group(PlacementQueries)
    workers = _group(WorkerQueries)
    append = append_event

    def __init__(self, connection: Connection, cache: RowCache = NO_ROWS) -> None:
        super().__init__(connection, cache)
        self.on_commit: list[Callable[[], object]] = []
        """Run on the event loop, before anyone is notified."""

    def session(self, id: str) -> SessionRow:
        if session := self.find_session(id):
            return session
        raise NotFound(f'no session "{id}".')

    def turn(self, id: str) -> TurnRow:
        if turn := self.find_turn(id):
            return turn
        session, _, number = id.rpartition(".")
        raise NotFound(f"session {session} has no turn {number}.")

    def last_turn(self, session: SessionRow) -> TurnRow:
        return self.turn(turn_id(session.id, session.turns))

    def running_turn(self, session: SessionRow) -> TurnRow:
        return self.turn(turn_id(session.id, session.running))

    def is_alive(self, owner: str | None) -> bool:
        """Whether the process that called itself `owner` still has the store open."""
        return bool(owner and self.connection.is_alive(owner))

    def format_version(self) -> int:
        return int(self.value("SELECT max(version) FROM format"))
