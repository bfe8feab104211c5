"""Reading and steering sessions on a caller's behalf. Every interface goes through it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from retinue.definitions.agents import Team
from retinue.definitions.bundle import KINDS, Definitions
from retinue.errors import Conflict, NotFound, Refused
from retinue.journal.events import Entry, Interaction, Message, Reply, ToolResult, to_json
from retinue.journal.records import SessionRow, TurnRow
from retinue.journal.transaction import Transaction
from retinue.library.results import interaction_data
from retinue.runtime import interactions, lifecycle, views
from retinue.runtime.dispatch import Dispatch, open_chat
from retinue.runtime.host import Host
from retinue.runtime.plan import Plan
from retinue.runtime.views import SessionView
from retinue.server.paging import Page, page_of
from retinue.server.principals import Principal, reach

T = TypeVar("T")
Data = dict[str, Any]

READ = ("chat", "sessions:read")
WRITE = ("chat", "sessions:write")

_HAS_AGENT = (
    "EXISTS (SELECT 1 FROM sessions AS member "
    "WHERE member.root = sessions.id AND ? IN (member.agent, member.target))"
)
_MENTIONS = (
    "(id LIKE ? ESCAPE '!' OR lower(title || ' ' || target) LIKE lower(?) ESCAPE '!' "
    "OR EXISTS (SELECT 1 FROM turns WHERE turns.root = sessions.id "
    "AND turns.session = sessions.id AND lower(spec) LIKE lower(?) ESCAPE '!'))"
)


@dataclass(frozen=True)
class Sessions:
    host: Host
    principal: Principal

    async def read(
        self, id: str, function: Callable[[Transaction, SessionRow], T], *, write: bool = False
    ) -> T:
        """Apply `function` to a session that the caller may read, or with `write`, change."""
        self.principal.require(*(WRITE if write else READ))
        return await self.host.journal.read(
            lambda tx: function(tx, reach(tx, self.principal, id, write=write))
        )

    async def row(self, id: str, *, write: bool = False) -> SessionRow:
        return await self.read(id, lambda tx, session: session, write=write)

    async def page(
        self, limit: int = 50, cursor: str | None = None, **equal: str | None
    ) -> Page[Data]:
        """Root sessions, newest first. `equal` filters by state, kind, target or user_id.

        It also takes `agent`, anywhere in the tree, and `search`, in the id, title or any task.
        """
        self.principal.require(*READ)

        def read(tx: Transaction) -> Page[Data]:
            found = _roots(tx, self.principal, limit, cursor, equal)
            items = [session_data(views.summary(tx, row)) for row in found.items]
            return Page(items, found.next_cursor)

        return await self.host.journal.read(read)

    async def get(self, id: str) -> Data:
        def read(tx: Transaction, session: SessionRow) -> Data:
            pending = interactions.pending(tx, session.app, session)
            return session_data(views.summary(tx, session)) | {
                "pending_interactions": [interaction_data(each) for each in pending]
            }

        return await self.read(id, read)

    async def messages(
        self, id: str, child: str | None = None, limit: int = 1000, start: int = 0
    ) -> Page[Data]:
        """The transcript of a session, or of one of its child runs, from the `seq` given."""

        def read(tx: Transaction, session: SessionRow) -> Page[Data]:
            entries = tx.entries(
                "session = ? AND seq >= ? AND type IN ('message', 'reply', 'tool_result') "
                "ORDER BY seq LIMIT ?",
                *(_below(tx, session, child).id if child else session.id, start, limit + 1),
            )
            return page_of([message_data(e) for e in entries], limit, lambda m: str(m["seq"]))

        return await self.read(id, read)

    async def child_runs(self, id: str) -> Data:
        def read(tx: Transaction, session: SessionRow) -> Data:
            below = views.tree(tx, session)[1:]
            children = [_child_run(view, session) for view in below]
            return {"session_id": session.id, "child_runs": children}

        return await self.read(id, read)

    async def open(self, kind: str, name: str, *, title: str = "", user: str | None = None) -> str:
        """Start a conversation with something that is saved, and return its id."""
        self.principal.require(*WRITE)
        host, app = self.host, self.principal.app
        definitions = await self._saved()
        definitions.get(KINDS[kind], name)
        plan = Plan("", "", definitions, host.code, os.environ, host.pools.of(app))
        request = Dispatch(
            task="", target=name, title=title, user=user, principal=self.principal.id
        )
        session = await host.journal.write(
            os.urandom(8).hex(), lambda tx: open_chat(tx, app, request, plan)
        )
        return session.id

    async def say(
        self,
        id: str,
        text: str,
        *,
        key: str | None = None,
        images: Sequence[str] = (),
        joins: bool = False,
    ) -> TurnRow:
        """Add a turn, which queues behind any that is running. The same `key` gives it again.

        With `joins`, the text reaches a running turn at its next step instead.
        """
        self.principal.require(*WRITE)
        session = await self.row(id, write=True)
        request = Dispatch(
            task=text, session=session.id, key=key, images=_urls(images), joins=joins
        )
        return await self.host.dispatch(session.app, request)

    async def start(
        self,
        kind: str,
        name: str,
        text: str,
        *,
        key: str | None = None,
        user: str | None = None,
        images: Sequence[str] = (),
    ) -> TurnRow:
        """Give something that is saved its first turn. Each token has its own keys."""
        self.principal.require(*WRITE, *(["teams:write"] if kind == "orchestrations" else []))
        (await self._saved()).get(KINDS[kind], name)
        request = Dispatch(
            task=text,
            target=name,
            key=key and f"{self.principal.id}/{key}",
            images=_urls(images),
            user=user,
            principal=self.principal.id,
            chat=kind != "orchestrations",
        )
        return await self.host.dispatch(self.principal.app, request)

    async def require_chat(self, team: str) -> None:
        self.principal.require(*WRITE)
        if not (await self._saved()).get(Team, team).chat_enabled:
            message = f'the team "{team}" takes no chat. Set its chat_enabled.'
            raise Conflict(message, code="CHAT_DISABLED")

    async def respond(self, id: str, interaction_id: str, answer: Any) -> Interaction:
        """Approving or rejecting a tool needs `approve`. The token is recorded with the answer."""
        self.principal.require(*WRITE, "approve")
        principal = self.principal

        def find(tx: Transaction) -> Interaction:
            session = tx.find_session(id)
            reviewer = principal.has("approve") and not principal.has("chat")
            if not (reviewer and session and session.app == principal.app):
                session = reach(tx, principal, id)
            found = find_interaction(tx, session.app, interaction_id)
            if session.id not in tx.session(found.session_id).lineage:
                raise NotFound(f'no interaction "{interaction_id}".')
            if found.kind == "approval":
                principal.require("approve")
            else:
                principal.require(*WRITE)
                reach(tx, principal, session.id, write=True)
            return found

        found = await self.host.journal.read(find)
        given = interactions.to_answer(found, answer, principal.label)
        await self.host.journal.write(
            found.root_id, lambda tx: interactions.respond(tx, found, given)
        )
        return found

    async def interrupt(self, id: str) -> bool:
        """Abandon the session's turns and its subtree. Returns whether there was any work."""
        return await self._change(id, lambda tx, s: lifecycle.stop(tx, s, self._did("stopped")))

    async def close(self, id: str) -> None:
        await self._change(id, lambda tx, s: lifecycle.close(tx, s, self._did("closed")))

    async def stop_child(self, id: str, child_id: str) -> None:
        def stop(tx: Transaction, session: SessionRow) -> None:
            child = _below(tx, session, child_id)
            if not lifecycle.stop(tx, child, self._did("stopped")):
                message = f"child run {child.id} has no work to stop."
                raise Conflict(message, code="CHILD_RUN_ALREADY_TERMINAL")

        await self._change(id, stop)

    async def _change(self, id: str, change: Callable[[Transaction, SessionRow], T]) -> T:
        session = await self.row(id, write=True)
        return await self.host.journal.write(
            session.root, lambda tx: change(tx, tx.session(session.id))
        )

    async def _saved(self) -> Definitions:
        return await self.host.snapshots.get(await self.host.snapshots.latest(self.principal.app))

    def _did(self, verb: str) -> str:
        return f"{self.principal.label} {verb} it."


def _roots(
    tx: Transaction,
    principal: Principal,
    limit: int,
    cursor: str | None,
    equal: dict[str, str | None],
) -> Page[SessionRow]:
    """A page of the app's root sessions, or of those that this token started."""
    filters = {column: equal.get(column) for column in ("state", "kind", "target", "user_id")}
    everyones = principal.has("sessions:read")
    filters |= {"app": principal.app} if everyones else {"principal": principal.id}
    where = [f"{column} = ?" for column, value in filters.items() if value is not None]
    values: list[Any] = [value for value in filters.values() if value is not None]
    if agent := equal.get("agent"):
        where.append(_HAS_AGENT)
        values.append(agent)
    if search := equal.get("search"):
        where.append(_MENTIONS)
        in_json = _literal(to_json(search)[1:-1])
        values += [
            f"{_literal(search)}%",
            f"%{_literal(search)}%",
            f'{{"task":"%{in_json}%","scope":{{%',
        ]
    if cursor:
        created, _, id = cursor.partition("_")
        try:
            values += [float(created), id]
        except ValueError:
            raise Refused("the cursor is not one that a page gave.") from None
        where.append("(created, id) <= (?, ?)")
    order = "ORDER BY created DESC, id DESC LIMIT ?"
    rows = tx.sessions(f"parent IS NULL AND {' AND '.join(where)} {order}", *values, limit + 1)
    return page_of(rows, limit, lambda row: f"{row.created!r}_{row.id}")


def find_interaction(tx: Transaction, app: str, id: str) -> Interaction:
    """By its whole id, since a prefix would let a caller feel for those of others."""
    if not tx.one("SELECT 1 FROM interactions WHERE app = ? AND id = ?", app, id.replace("\0", "")):
        raise NotFound(f'no interaction "{id[:80]}".')
    return interactions.find(tx, app, id)


def _literal(text: str) -> str:
    """For a LIKE pattern whose escape character is "!"."""
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def session_data(view: SessionView) -> Data:
    return {"session_id": view.id} | view.to_data()


def message_data(entry: Entry) -> Data:
    data: Data = {"seq": entry.seq, "turn": entry.turn, "time": entry.time}
    match event := entry.event:
        case Message():
            data |= {"role": "user", "content": event.text, "images": list(event.images)}
            return data | {"source": event.source, "sender": event.sender}
        case Reply():
            calls = [
                {"call_id": c.id, "tool": c.name, "arguments": msgspec.json.decode(c.arguments)}
                for c in event.calls
            ]
            data |= {"role": "assistant", "content": event.text, "reasoning": event.reasoning}
            return data | {"tool_calls": calls, "model": event.model}
    assert isinstance(event, ToolResult)
    data |= {"role": "tool", "content": event.text, "images": list(event.images)}
    return data | {
        "call_id": event.call_id,
        "tool": event.tool,
        "error": event.error,
        "data": event.data,
    }


def _child_run(view: SessionView, top: SessionRow) -> Data:
    return {
        "child_run_id": view.id,
        "parent_child_run_id": None if view.parent_id == top.id else view.parent_id,
        "depth": view.depth - top.depth,
        "agent": view.agent,
        "engine": view.engine,
        "status": view.state,
        "outcome": view.outcome,
        "error": view.error,
        "description": view.title,
        "summary": view.summary,
        "usage": view.usage.to_data(),
        "operations": list(view.operations),
        "started_at": view.started_at,
        "ended_at": view.ended_at,
    }


def _below(tx: Transaction, top: SessionRow, id: str) -> SessionRow:
    child = tx.find_session(id)
    if not child or top.id not in child.lineage[:-1]:
        raise NotFound(f'session {top.id} has no child run "{id[:80]}".')
    return child


def _urls(images: Sequence[str]) -> tuple[str, ...]:
    """A path would name a file on the host."""
    if not all(image.startswith(("https://", "http://", "data:image/")) for image in images):
        raise Refused("an image is an http, https or data:image/ URL.")
    return tuple(images)
