"""Reading what requests used from the events that record them, so that a run writes no ledger."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from retinue.core.events import Saved
from retinue.core.outcomes import Usage
from retinue.journal.queries.sessions import Visible
from retinue.journal.statements import Queries, marks


class Spent(Struct):
    """The fields that every event with a usage has some of."""

    usage: Usage | None = None
    model: str = ""
    cache_write_tokens: int = 0
    saved: Saved | None = None
    batched: bool = False


class Use(NamedTuple):
    time: float
    agent: str
    engine: str
    user: str | None
    spent: Spent


_decode = msgspec.json.Decoder(Spent).decode


class UsageQueries(Queries):
    def roots(self, visible: Visible, since: float, user: str | None) -> list[str]:
        """Of the trees that may have spent something since then."""
        if visible.under:
            return [visible.under.root]
        condition, values = visible.condition()
        if user is not None:
            condition, values = f"{condition} AND user_id = ?", [*values, user]
        where = f"parent IS NULL AND (busy = 1 OR updated >= ?) AND {condition}"
        return self._tx.column(f"SELECT id FROM sessions WHERE {where}", since, *values)

    def uses(self, visible: Visible, roots: Sequence[str], since: float) -> Iterator[Use]:
        """The newest first, each under the agent that held its session then."""
        condition, values = visible.condition()
        rows = self._tx.all(
            "SELECT session, type, time, agent, engine, user_id, body FROM events JOIN sessions ON "
            f"sessions.id = events.session WHERE events.root IN ({marks(len(roots))}) AND "
            "(type IN ('reply', 'charged', 'compacted') OR (type = 'handoff' AND holders IS NOT "
            f"NULL)) AND time >= ? AND {condition} ORDER BY seq DESC",
            *(*roots, since, *values),
        )
        earlier_agents: dict[str, str] = {}
        for session, type, time, agent, engine, user, body in rows:
            if type == "handoff":
                earlier_agents[session] = msgspec.json.decode(body)["source"]
            else:
                yield Use(time, earlier_agents.get(session) or agent, engine, user, _decode(body))
