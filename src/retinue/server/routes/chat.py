"""Talking to an agent or a team."""

from typing import Annotated, Any, Self
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from msgspec import field, structs
from pydantic import BaseModel, Field, model_validator

from retinue.core.events import TurnEnded
from retinue.core.interactions import PendingInteraction
from retinue.core.records import SessionRow, turn_id
from retinue.core.results import RunResult
from retinue.core.views import SessionRef, TurnRef
from retinue.errors import Refused
from retinue.journal.transaction import Transaction
from retinue.server.dialects import TeamChat, UiMessages
from retinue.server.narration import Narration, Position, asked_at, start_of
from retinue.server.openapi import answers
from retinue.server.parameters import (
    STREAM,
    Body,
    Label,
    LastEventId,
    SessionId,
    as_json,
    caller_of,
)
from retinue.server.sse import EventStream
from retinue.service import chats, collecting, dispatching, operations, people
from retinue.service.callers import Caller

router = APIRouter(tags=["Chat"])

ResetSteps = Annotated[
    bool, Query(description="Withdraw text with reset-step, which older AI SDKs reject.")
]


class NewConversation(Body):
    title: Label = ""
    user: Label | None = None


class UiPart(BaseModel):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    media_type: str = Field("image/*", alias="mediaType")

    def named_url(self) -> str:
        name = f";name={quote(self.filename, safe='')}" if self.filename else ""
        return self.url.replace(";base64,", f"{name};base64,", 1)


class UiMessage(BaseModel):
    id: Label | None = None
    role: str
    parts: list[UiPart]


class Input(BaseModel):
    content: str = ""
    client_message_id: Label | None = Field(None, description="Repeat it to attach to its turn.")
    images: list[str] = []
    files: list[str] = []
    messages: list[UiMessage] = Field(
        [], description="What the AI SDK sends, in place of the rest. Only the last is stored."
    )
    trigger: str = Field("", description="The AI SDK's: regenerate-message asks for a new answer.")
    message_id: Label | None = Field(
        None, alias="messageId", description="The AI SDK's: the message that was edited."
    )

    @property
    def regenerates(self) -> bool:
        return self.trigger == "regenerate-message"

    @property
    def starts_over(self) -> bool:
        is_edit = self.message_id is not None and self.message_id == self.client_message_id
        return is_edit or self.regenerates

    @property
    def earlier_ids(self) -> list[str]:
        return [each.id for each in self.messages[:-1] if each.id and each.role == "user"]

    @model_validator(mode="after")
    def _from_last_message(self) -> Self:
        # The SDK drops only the last reply, and a reloaded chat may have several to one message.
        while self.regenerates and len(self.messages) > 1 and self.messages[-1].role == "assistant":
            self.messages.pop()
        if self.messages and not self.content:
            last = self.messages[-1]
            if last.role != "user":
                raise ValueError("the last message must be the user's.")
            self.content = "\n".join(part.text for part in last.parts if part.type == "text")
            for part in (part for part in last.parts if part.type == "file"):
                if part.media_type.startswith("image/"):
                    self.images.append(part.url)
                else:
                    self.files.append(part.named_url())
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
    files: list[str] = []
    user: Label | None = None
    batch: bool | None = None
    keys: dict[str, str] | None = None
    stream: bool = True


class ChatAnswer(RunResult[str], omit_defaults=False):
    interactions: list[PendingInteraction] = field(default=[], name="pending_interactions")


@router.post("/agents/{name}/conversations", status_code=201, responses=answers(SessionRef, 201))
async def open_conversation(
    request: Request, name: str, body: NewConversation | None = None
) -> Response:
    given = body or NewConversation()
    chat = operations.OpenChat(name, given.title, given.user)
    return as_json(await dispatching.open_chat(caller_of(request), chat), 201)


@router.post("/sessions/{id}/ai-stream", response_class=Response, responses=STREAM)
async def send_message(
    request: Request,
    session: SessionId,
    body: Input,
    last_event_id: LastEventId = None,
    reset_steps: ResetSteps = False,
) -> Response:
    """Start a turn, and stream it as AI SDK UI messages. A message sent mid-turn is queued."""
    caller, seen, key = caller_of(request), _seen(last_event_id), body.client_message_id
    dialect = UiMessages(reset_steps)
    may_reconnect = body.starts_over or not key
    if seen and may_reconnect and await _repeats(caller, seen, session, body.content):
        return await _stream(caller, dialect, seen)
    message = operations.SendMessage(
        session=session, prompt=body.content, id=key, images=body.images, files=body.files
    )
    if key and body.starts_over:
        turn = await chats.start_over(caller, message, body.earlier_ids, not body.regenerates)
    else:
        turn = await dispatching.send_message(caller, message)
    return await _stream(caller, dialect, seen, turn)


@router.get(
    "/sessions/{id}/ai-stream",
    response_class=Response,
    responses=STREAM | {204: {"description": "No turn is under way."}},
)
async def attach(
    request: Request,
    named: SessionId,
    last_event_id: LastEventId = None,
    turn: Annotated[int | None, Query(ge=1, le=2**31, description="Replay this turn.")] = None,
    reset_steps: ResetSteps = False,
) -> Response:
    """Resume a stream, or stream the running turn from its start."""
    caller, seen = caller_of(request), _seen(last_event_id)
    session = await caller.session(named)
    if seen and session.id not in (seen.session, await chats.newest(caller, seen.session)):
        raise Refused("Last-Event-ID is from the stream of another session.")
    if seen:
        return await _stream(caller, UiMessages(reset_steps), seen)
    if not (number := turn or session.running):
        return Response(status_code=204)
    return await _stream(caller, UiMessages(reset_steps), None, TurnRef(session.id, number))


_STREAM_OR_ANSWER: dict[int | str, dict[str, Any]] = {
    200: {"content": STREAM[200]["content"] | answers(ChatAnswer)[200]["content"]}
}


@router.post("/teams/{name}/chat", responses=_STREAM_OR_ANSWER)
async def team_chat(
    request: Request, name: str, body: ChatRequest, last_event_id: LastEventId = None
) -> Response:
    """Send a message or answer a form. To resume a stream, repeat it with Last-Event-ID."""
    caller, seen, text = caller_of(request), _seen(last_event_id), body.message
    if text is not None and body.resume_interrupt:
        raise Refused('give "message" or "resume_interrupt", not both.')

    if body.session_id:
        body.session_id = await chats.newest(caller, body.session_id)

    start: TurnRef | Position | None = None
    if body.resume_interrupt:
        start = await _answer(caller, body.resume_interrupt, body.session_id)
        if seen and (seen.session != start.session or seen.seq < start.seq):
            seen = None
    elif text is not None:
        reconnects = seen and not body.client_message_id
        if not (seen and reconnects and await _repeats(caller, seen, body.session_id, text)):
            start = await _say(caller, name, text, body)
    elif not seen:
        raise Refused('give "message" or "resume_interrupt".')
    if body.stream:
        return await _stream(caller, TeamChat(), seen, start)

    session, at, _ = await _locate(caller, seen, start)
    number = min(at.last, session.turns)
    result = await collecting.wait(
        caller, operations.Wait(session.id, number, quiet=number < at.last)
    )
    return as_json(ChatAnswer(*structs.astuple(result)))


async def _say(caller: Caller, team: str, text: str, body: ChatRequest) -> TurnRef:
    fields: dict[str, Any] = {"target": team, "prompt": text, "id": body.client_message_id}
    fields |= {"user": body.user, "images": body.images, "files": body.files}
    fields |= {"batch": body.batch, "keys": body.keys}
    if body.session_id:
        message = operations.SendMessage(session=body.session_id, **fields)
        return await dispatching.send_message(caller, message)
    first = operations.StartSession(kind="teams", chat=True, **fields)
    return await dispatching.start_session(caller, first)


def _seen(last_event_id: str | None) -> Position | None:
    return Position.parse(last_event_id) if last_event_id else None


async def _repeats(caller: Caller, seen: Position, id: str | None, text: str) -> bool:
    """Whether a message is the one whose stream broke, sent again by a client that reconnects."""

    def same(tx: Transaction, session: SessionRow) -> bool:
        return tx.turn(turn_id(session.id, seen.first)).spec.task == text

    return id in (None, seen.session) and await caller.read_session(seen.session, same)


async def _answer(caller: Caller, resume: ResumeInterrupt, id: str | None) -> Position:
    """Answer a form, and return the place where the stream that showed it ended."""
    answer = operations.Respond(resume.interrupt_id, resume.payload, id)
    form = await caller.read(lambda tx: people.answerable(tx, caller, answer))
    before = await caller.session(id or form.root_id)
    await people.respond(caller, answer)

    def place(tx: Transaction, session: SessionRow) -> Position:
        seq = asked_at(tx, form.session_id, form.id)
        ended = tx.history.of_session(session.id, TurnEnded, after=seq, limit=1)
        # Between turns a background child asked, and its report will start the next turn.
        last = before.turns + (before.busy and not before.running)
        first = ended[0].turn if ended else before.running or last
        return Position(session.id, min(first, last), last, seq + 1)

    return await caller.read_session(before.id, place)


async def _locate(
    caller: Caller, seen: Position | None, start: TurnRef | Position | None
) -> tuple[SessionRow, Position, bool]:
    """The session, the place to go on from, and whether the client has been there."""
    if isinstance(start, TurnRef) and seen and TurnRef(seen.session, seen.last) != start:
        seen = None
    origin = seen or start
    assert origin

    def read(tx: Transaction, session: SessionRow) -> tuple[SessionRow, Position, bool]:
        if isinstance(origin, TurnRef):
            return session, start_of(tx, tx.turn(turn_id(session.id, origin.turn))), False
        if not 0 < origin.first <= origin.last <= session.turns + 1:
            raise Refused("Last-Event-ID names a turn that this session does not have.")
        return session, origin, seen is not None

    id = origin.session_id if isinstance(origin, TurnRef) else origin.session
    return await caller.read_session(id, read)


async def _stream(
    caller: Caller,
    dialect: UiMessages | TeamChat,
    seen: Position | None,
    start: TurnRef | Position | None = None,
) -> Response:
    session, at, resumed = await _locate(caller, seen, start)
    frames = Narration(caller.host, session, dialect, at).frames(resumed=resumed)
    return EventStream(frames, dialect.headers, dialect.cut_short)
