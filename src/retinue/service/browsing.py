"""Listing sessions, and reading their state, trees and transcripts."""

import msgspec
from msgspec import structs

from retinue.core.events import (
    AccountChosen,
    Entry,
    Event,
    Message,
    Reply,
    SetAside,
    ToolResult,
    Withdrawn,
)
from retinue.core.logs import log_text
from retinue.core.records import SessionRow, turn_id
from retinue.core.views import (
    AssistantMessage,
    AttachmentContent,
    EventView,
    MessageView,
    Page,
    SessionDetails,
    SessionStatus,
    SessionView,
    ToolCallView,
    ToolMessage,
    UserMessage,
    page_of,
)
from retinue.errors import NotFound, Refused
from retinue.journal.queries.sessions import SessionFilter
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.service.scopes import READ
from retinue.tree import lifecycle, placement, summaries
from retinue.tree.repeats import message_id, root_id


async def list_sessions(caller: Caller, request: operations.ListSessions) -> Page[SessionView]:
    caller.require(*READ)
    search = (request.search or "").strip()
    run_keys = caller.run_keys(search, request.user) if search else []
    wanted = SessionFilter(
        parent=caller.access.turn.session.id if caller.access else None,
        state=request.state,
        target=request.target,
        user=request.user,
        agent=request.agent,
        search=search,
        named=tuple(root_id(caller.app, key) for key in run_keys),
        outcomes=request.outcomes,
        since=request.since,
        until=request.until,
        folder=None if caller.access else request.folder,
        one_per_chat=request.one_per_chat,
        start=page_start(request.cursor),
    )

    def read(tx: Transaction) -> Page[SessionView]:
        rows = tx.sessions.newest(caller.visible(), wanted, request.limit + 1)
        page = page_of(rows, request.limit, cursor_at)
        return Page([summaries.summary(tx, row) for row in page.items], page.next_cursor)

    return await caller.read(read)


async def get_session(caller: Caller, request: operations.GetSession) -> SessionStatus:
    return await caller.read_session(request.id, status_of_session)


async def get_tree(caller: Caller, request: operations.GetTree) -> list[SessionView]:
    return await caller.read_session(request.id, summaries.subtree)


async def inspect_session(caller: Caller, request: operations.Inspect) -> SessionDetails:
    def read(tx: Transaction, session: SessionRow) -> SessionDetails:
        events = [summaries.event_view(tx, entry) for entry in tx.history.of_session(session.id)]
        accounts = [each.event.account for each in events if isinstance(each.event, AccountChosen)]
        return SessionDetails(
            **structs.asdict(status_of_session(tx, session)),
            scope=tx.last_turn(session).spec.scope if session.turns else None,
            model=_model_of(tx, session, events),
            account=accounts[-1] if accounts else None,
            events=events,
        )

    return await caller.read_session(request.id, read)


async def list_messages(caller: Caller, request: operations.ListMessages) -> Page[MessageView]:
    def read(tx: Transaction) -> Page[MessageView]:
        session = caller.find_below(tx, request.id, request.below)
        entries = tx.history.of_session(
            session.id,
            Message,
            Reply,
            ToolResult,
            SetAside,
            Withdrawn,
            after=request.cursor - 1,
            limit=request.limit + 1,
        )
        page = page_of(entries, request.limit, lambda first_left: str(first_left.seq))
        return Page([_message(tx, entry) for entry in page.items], page.next_cursor)

    return await caller.read(read)


async def get_attachment(caller: Caller, request: operations.GetAttachment) -> AttachmentContent:
    def read(tx: Transaction, session: SessionRow) -> AttachmentContent:
        event = event_at(tx, session, request.seq)
        attachments = event.attachments if isinstance(event, Message | ToolResult) else ()
        if request.index >= len(attachments) or not attachments[request.index].hash:
            raise NotFound("no such attachment.")
        attachment = attachments[request.index]
        return AttachmentContent(attachment.media_type, tx.blobs.read(attachment.hash))

    return await caller.read_session(request.id, read)


def _model_of(tx: Transaction, session: SessionRow, events: list[EventView]) -> str | None:
    if session.turns and session.engine in ("loop", "orchestration", "workflow"):
        return tx.last_turn(session).spec.scope.model
    replies = (each.event for each in reversed(events) if isinstance(each.event, Reply))
    return next((reply.model for reply in replies if reply.model), None)


def unread_messages(tx: Transaction, session: SessionRow) -> list[Message]:
    """What was sent to a session and is not yet in its history, in the order that it will be."""
    joined = tx.inbox.messages(session.id)
    return [each for each in joined if each.source in ("user", "parent")] + [
        Message(turn.spec.task, turn.spec.attachments, lifecycle.source_of(turn))
        for turn in tx.turns.queued(session)
        if not turn.spec.retry_of
    ]


def event_at(tx: Transaction, session: SessionRow, seq: int) -> Event:
    found = tx.history.of_session(session.id, after=seq - 1, before=seq + 1)
    if not found:
        raise NotFound("no such event.")
    return found[0].event


def status_of_session(
    tx: Transaction, session: SessionRow, view: SessionView | None = None
) -> SessionStatus:
    """`view` saves summing the session up again."""
    return SessionStatus(
        **structs.asdict(view or summaries.summary(tx, session)),
        pending_interactions=tx.interactions.pending_under(session),
        no_worker=placement.no_worker(tx, session),
    )


def cursor_at(session: SessionRow) -> str:
    return f"{session.created!r}_{session.id}"


def page_start(cursor: str | None) -> tuple[float, str] | None:
    if not cursor:
        return None
    created, _, id = cursor.partition("_")
    try:
        return float(created), id
    except ValueError:
        raise Refused("the cursor is not one that a page gave.") from None


def _id_of(tx: Transaction, entry: Entry, message: Message) -> str | None:
    turn = tx.find_turn(turn_id(entry.session_id, entry.turn)) if message.source == "user" else None
    return message_id(turn) if turn and not turn.parent and turn.spec.task == message.text else None


def _message(tx: Transaction, entry: Entry) -> MessageView:
    event, place = entry.event, (entry.seq, entry.turn, entry.time)
    if isinstance(event, Reply):
        calls = [
            ToolCallView(call.id, call.name, msgspec.json.decode(call.arguments))
            for call in event.calls
        ]
        return AssistantMessage(
            *place, event.text, event.reasoning, calls, event.model, bool(event.reused)
        )
    if isinstance(event, SetAside | Withdrawn):
        return UserMessage(*place, log_text(event), [], [], "runtime", None)
    assert isinstance(event, Message | ToolResult)
    tx.blobs.load(event.attachments)
    images = [attachment.as_url() for attachment in event.attachments if attachment.is_image]
    files = [each.as_named_url() for each in event.attachments if not each.is_image]
    if isinstance(event, Message):
        id = _id_of(tx, entry, event)
        return UserMessage(*place, event.text, images, files, event.source, event.sender, id)
    return ToolMessage(
        *place,
        event.text,
        images,
        files,
        event.call_id,
        event.tool,
        event.error,
        event.data,
        event.reused,
    )
