"""Talking to an agent or a team."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, model_validator

from retinue.errors import Refused
from retinue.journal.events import OutcomeKind
from retinue.journal.records import SessionRow, TurnRow, turn_id
from retinue.journal.transaction import Transaction
from retinue.library.collector import Collector
from retinue.library.results import interaction_data
from retinue.server import shapes
from retinue.server.dialects import TeamChat, UiMessages
from retinue.server.narration import Narration, Position, asked_at, start_of
from retinue.server.parameters import STREAM, Body, Label, LastEventId, sessions_of
from retinue.server.sessions import Sessions, find_interaction
from retinue.server.sse import EventStream

router = APIRouter(tags=["Chat"])


class NewConversation(Body):
    title: Label = ""
    user: Label | None = None


class Conversation(BaseModel):
    session_id: str


class UiPart(BaseModel):
    type: str
    text: str = ""
    url: str = ""


class UiMessage(BaseModel):
    id: Label | None = None
    role: str
    parts: list[UiPart]


class Input(BaseModel):
    content: str = ""
    client_message_id: Label | None = Field(None, description="Repeat it to attach to its turn.")
    images: list[str] = []
    messages: list[UiMessage] = Field(
        [], description="What the AI SDK sends, in place of the rest. Only the last is read."
    )

    @model_validator(mode="after")
    def _from_last_message(self) -> Self:
        if self.messages and not self.content:
            last = self.messages[-1]
            if last.role != "user":
                raise ValueError("the last message must be the user's.")
            self.content = "\n".join(part.text for part in last.parts if part.type == "text")
            self.images = [part.url for part in last.parts if part.type == "file"]
            self.client_message_id = self.client_message_id or last.id
        return self


class ResumeInterrupt(Body):
    interrupt_id: str
    payload: dict[str, Any] = Field(description="{answers: [{question_id, value}]}")


class ChatRequest(Body):
    message: str | None = None
    resume_interrupt: ResumeInterrupt | None = None
    session_id: Label | None = None
    client_message_id: Label | None = None
    images: list[str] = []
    user: Label | None = None
    stream: bool = True


class ChatAnswer(BaseModel):
    session_id: str
    turn: int
    outcome: OutcomeKind
    output: str
    error: str | None
    usage: shapes.Usage
    pending_interactions: list[shapes.Interaction]


@router.post("/agents/{name}/conversations", status_code=201)
async def open_conversation(
    request: Request, name: str, body: NewConversation | None = None
) -> Conversation:
    given = body or NewConversation()
    id = await sessions_of(request).open("agents", name, title=given.title, user=given.user)
    return Conversation(session_id=id)


@router.post("/sessions/{id}/ai-stream", response_class=Response, responses=STREAM)
async def send_message(
    request: Request, id: str, body: Input, last_event_id: LastEventId = None
) -> Response:
    """Start a turn, and stream it as AI SDK UI messages. A message sent mid-turn is queued."""
    sessions, seen = sessions_of(request), _seen(last_event_id)
    if seen and not body.client_message_id and await _repeats(sessions, seen, id, body.content):
        return await _stream(sessions, UiMessages(), seen)
    turn = await sessions.say(id, body.content, key=body.client_message_id, images=body.images)
    return await _stream(sessions, UiMessages(), seen, turn)


@router.get(
    "/sessions/{id}/ai-stream",
    response_class=Response,
    responses=STREAM | {204: {"description": "No turn is under way."}},
)
async def attach(
    request: Request,
    id: str,
    last_event_id: LastEventId = None,
    turn: Annotated[int | None, Query(ge=1, le=2**31, description="Replay this turn.")] = None,
) -> Response:
    """Resume a stream, or stream the running turn from its start."""
    sessions, seen = sessions_of(request), _seen(last_event_id)
    session = await sessions.row(id)
    if seen and seen.session != session.id:
        raise Refused("Last-Event-ID is from the stream of another session.")
    if seen:
        return await _stream(sessions, UiMessages(), seen)
    if not (number := turn or session.running):
        return Response(status_code=204)
    row = await sessions.read(id, lambda tx, _: tx.turn(turn_id(session.id, number)))
    return await _stream(sessions, UiMessages(), None, row)


@router.post("/teams/{name}/chat", response_model=ChatAnswer, responses=STREAM)
async def team_chat(
    request: Request, name: str, body: ChatRequest, last_event_id: LastEventId = None
) -> Any:
    """Send a message or answer a form. To resume a stream, repeat it with Last-Event-ID."""
    sessions, seen, text = sessions_of(request), _seen(last_event_id), body.message
    await sessions.require_chat(name)
    if body.session_id and (target := (await sessions.row(body.session_id)).target) != name:
        raise Refused(f'session {body.session_id} is with "{target}", not "{name}".')
    if text is not None and body.resume_interrupt:
        raise Refused('give "message" or "resume_interrupt", not both.')
    key, turn, start = body.client_message_id, None, None
    if body.resume_interrupt:
        start = await _answer(sessions, body.resume_interrupt, body.session_id)
        seen = (
            seen
            if seen and (seen.session, seen.seq >= start.seq) == (start.session, True)
            else None
        )
    elif seen and (
        text is None or (not key and await _repeats(sessions, seen, body.session_id, text))
    ):
        pass
    elif text is None:
        raise Refused('give "message" or "resume_interrupt".')
    elif body.session_id:
        turn = await sessions.say(body.session_id, text, key=key, images=body.images)
    else:
        turn = await sessions.start(
            "teams", name, text, key=key, user=body.user, images=body.images
        )
    if body.stream:
        return await _stream(sessions, TeamChat(), seen, turn or start)

    session, at, _ = await _locate(sessions, seen, turn or start)
    number = min(at.last, session.turns)
    result = await Collector(sessions.host, session, number, quiet=number < at.last).wait()
    pending = [interaction_data(each) for each in result.interactions]
    return result.to_data() | {"pending_interactions": pending}


def _seen(last_event_id: str | None) -> Position | None:
    return Position.parse(last_event_id) if last_event_id else None


async def _repeats(sessions: Sessions, seen: Position, id: str | None, text: str) -> bool:
    """Whether a message is the one whose stream broke, sent again by a client that reconnects."""

    def same(tx: Transaction, session: SessionRow) -> bool:
        return tx.turn(turn_id(session.id, seen.first)).spec.task == text

    return id in (None, seen.session) and await sessions.read(seen.session, same)


async def _answer(sessions: Sessions, resume: ResumeInterrupt, id: str | None) -> Position:
    """Answer a form, and return the place where the stream that showed it ended."""

    def find(tx: Transaction) -> str:
        return find_interaction(tx, sessions.principal.app, resume.interrupt_id).root_id

    id = id or await sessions.host.journal.read(find)
    before = await sessions.row(id)
    form = await sessions.respond(id, resume.interrupt_id, resume.payload)

    def place(tx: Transaction, session: SessionRow) -> Position:
        seq = asked_at(tx, form.session_id, form.id)
        sql = (
            "SELECT turn FROM events WHERE session = ? AND seq > ? AND type = 'turn_ended' "
            "ORDER BY seq LIMIT 1"
        )
        # Between turns a background child asked, and its report will start the next turn.
        last = before.turns + (before.busy and not before.running)
        first = tx.value(sql, session.id, seq) or before.running or last
        return Position(session.id, min(first, last), last, seq + 1)

    return await sessions.read(id, place)


async def _locate(
    sessions: Sessions, seen: Position | None, start: TurnRow | Position | None
) -> tuple[SessionRow, Position, bool]:
    """The session, the place to go on from, and whether the client has been there."""
    if (
        isinstance(start, TurnRow)
        and seen
        and (seen.session, seen.last) != (start.session, start.number)
    ):
        seen = None
    origin = seen or start
    assert origin

    def read(tx: Transaction, session: SessionRow) -> tuple[SessionRow, Position, bool]:
        if isinstance(origin, TurnRow):
            return session, start_of(tx, origin), False
        if not 0 < origin.first <= origin.last <= session.turns + 1:
            raise Refused("Last-Event-ID names a turn that this session does not have.")
        return session, origin, seen is not None

    return await sessions.read(origin.session, read)


async def _stream(
    sessions: Sessions,
    dialect: UiMessages | TeamChat,
    seen: Position | None,
    start: TurnRow | Position | None = None,
) -> Response:
    session, at, resumed = await _locate(sessions, seen, start)
    frames = Narration(sessions.host, session, dialect, at).frames(resumed=resumed)
    return EventStream(frames, dialect.headers, dialect.cut_short)
