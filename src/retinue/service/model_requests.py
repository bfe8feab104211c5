"""Showing a session's requests to its model as they were sent."""

from itertools import islice

import msgspec

from retinue.core.events import Aside, Entry, Reply
from retinue.core.prompts import ModelSpec, StoredPrompt
from retinue.core.records import SessionRow, turn_id
from retinue.core.rerun_views import RequestView
from retinue.core.views import Page, ToolCallView, page_of
from retinue.definitions.agents import Persona
from retinue.engines.loop.history import attachments_of
from retinue.engines.loop.sent_requests import (
    SentRequest,
    as_request,
    models_tried,
    read_prompts,
    sent_requests,
)
from retinue.errors import NotFound, Refused
from retinue.journal.transaction import Transaction
from retinue.models.bodies import body_of
from retinue.models.protocol import ModelError
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.tree.dispatch import session_target

MOST_BODIES = 20

_FORMAT_1 = (
    "an older Retinue stored this turn without its prompt, tools and settings. The body holds the "
    "history, and the agent's own system prompt."
)
_DIFFERS = "its history, as this version of Retinue builds it, is not the one that was sent."


async def list_requests(caller: Caller, request: operations.ListRequests) -> Page[RequestView]:
    """A request shows the prompt and the tools, which a token that only chats may not see."""
    caller.require("sessions:read")
    limit = min(request.limit, MOST_BODIES) if request.bodies else request.limit

    def read(
        tx: Transaction, session: SessionRow
    ) -> tuple[SessionRow, list[Entry], Page[SentRequest]]:
        entries = tx.history.of_session(require_requests(session).id)
        events = [entry.event for entry in entries]
        found = sent_requests(events, read_prompts(tx, events))
        wanted = list(islice(found, request.cursor - 1, request.cursor + limit))
        page = page_of(wanted, limit, lambda first_left: str(first_left.number))
        for sent in page.items if request.bodies else ():
            tx.blobs.load(each for item in sent.items for each in attachments_of(item))
        return session, entries, page

    session, entries, page = await caller.read_session(request.id, read)
    views = [_view(sent, entries[sent.place]) for sent in page.items]
    for sent, view in zip(page.items, views, strict=True) if request.bodies else ():
        prompt = sent.prompt or await _likely_prompt(caller, session, view)
        reply = _with_origin(sent.reply, entries)
        try:
            model = models_tried(prompt, reply)[-1]
            view.body = await body_of(as_request(prompt, sent.items), model, reply)
        except ModelError as error:
            view.inexact = f"it could not be encoded, so nothing was sent: {error}"
    return Page(views, page.next_cursor)


async def get_request(caller: Caller, request: operations.GetRequest) -> RequestView:
    one = operations.ListRequests(request.id, 1, request.number, bodies=True)
    if found := (await list_requests(caller, one)).items:
        return found[0]
    count = len((await list_requests(caller, operations.ListRequests(request.id, 2**30))).items)
    raise NotFound(f"there is no request {request.number}. The session has made {count}.")


def require_requests(session: SessionRow) -> SessionRow:
    if session.engine in ("workflow", "orchestration") or session.is_group:
        raise Refused(
            f"session {session.id} asks no model itself. Choose one below it: "
            f"retinue tree {session.id}"
        )
    if session.engine != "loop":
        raise Refused(f"session {session.id} runs a program, whose requests Retinue does not see.")
    return session


def _view(sent: SentRequest, entry: Entry) -> RequestView:
    reply, aside = sent.reply, sent.event if isinstance(sent.event, Aside) else None
    return RequestView(
        number=sent.number,
        turn=entry.turn,
        seq=entry.seq,
        time=entry.time,
        model=reply.model,
        body=None,
        inexact=None if sent.is_exact else _DIFFERS if sent.prompt else _FORMAT_1,
        aside=aside is not None,
        reused=bool(reply.reused),
        text=reply.text,
        tool_calls=[
            ToolCallView(call.id, call.name, msgspec.json.decode(call.arguments))
            for call in reply.calls
        ],
        error=aside.error or aside.failure if aside else None,
        usage=reply.usage,
    )


def _with_origin(reply: Reply, entries: list[Entry]) -> Reply:
    """A request that failed went where the same model's other requests did."""
    if reply.origin:
        return reply
    replies = (entry.event for entry in reversed(entries) if isinstance(entry.event, Reply))
    origin = next((each.origin for each in replies if each.model == reply.model), "unknown")
    return msgspec.structs.replace(reply, origin=origin)


async def _likely_prompt(caller: Caller, session: SessionRow, view: RequestView) -> StoredPrompt:
    spec = await caller.read(lambda tx: tx.turn(turn_id(session.id, view.turn)).spec)
    snapshots = caller.host.shared.snapshots
    known = snapshots.merged(await snapshots.get(spec.own), await snapshots.get(spec.saved))
    agent = session_target(known, session).agent
    assert agent
    persona = known.find(Persona, agent.persona)
    system = "\n\n".join(
        filter(None, (persona.system_prompt if persona else "", agent.system_prompt))
    )
    return StoredPrompt((ModelSpec(view.model),), system)
