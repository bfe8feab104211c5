"""Finding out why a run went wrong, and going on from there."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request
from starlette.responses import Response

from retinue.console.pages.session import Values, session_page, session_values
from retinue.console.rendering import Seq, go, is_scripted, page
from retinue.console.submission import submitted
from retinue.core.records import SessionRow
from retinue.core.values import storable
from retinue.errors import Conflict, NotFound
from retinue.journal.transaction import Transaction
from retinue.server.parameters import as_json, caller_of
from retinue.service import forking, operations
from retinue.service.configuration import readable_names
from retinue.service.table import perform
from retinue.tree import summaries

router = APIRouter(prefix="/sessions/{id}")

Number = Annotated[int, Path(ge=1, lt=2**30)]

REQUESTS = 200
COMPARED = 300
"""How many sessions of each tree are listed."""


@router.get("/requests")
async def list_requests(request: Request, id: str, cursor: int = 1) -> Response:
    wanted = operations.ListRequests(id, REQUESTS, min(max(cursor, 1), 2**30))
    found = await perform(caller_of(request), wanted)
    return await session_page(request, id, "requests", requests=found)


@router.get("/requests/{number}")
async def show_request(request: Request, id: str, number: Number) -> Response:
    caller = caller_of(request)
    sent = await perform(caller, operations.GetRequest(id, number))
    following = await perform(caller, operations.ListRequests(id, 1, number + 1))
    return await session_page(request, id, "request", sent=sent, is_last=not following.items)


@router.get("/requests/{number}/body")
async def request_body(request: Request, id: str, number: Number) -> Response:
    sent = await perform(caller_of(request), operations.GetRequest(id, number))
    return as_json(sent.body)


@router.get("/events/{seq}/{place}")
async def request_of_reply(
    request: Request, id: str, seq: int, place: Literal["request", "fork"]
) -> Response:
    """A transcript knows a reply's `seq`. Its number takes all of the history to work out."""
    found = await perform(caller_of(request), operations.ListRequests(id, 2**30))
    number = next((each.number for each in found.items if each.seq == seq), None)
    if not number:
        raise NotFound("no model was asked for that reply.")
    suffix = "/fork" if place == "fork" else ""
    return go(request, f"/console/sessions/{id}/requests/{number}{suffix}")


@router.get("/requests/{number}/fork")
async def fork_form(request: Request, id: str, number: Number) -> Response:
    caller = caller_of(request)
    point = await forking.fork_point(caller, id, number)
    (sent,) = (await perform(caller, operations.ListRequests(id, 1, number))).items
    models = (await readable_names(caller))["models"]
    return await session_page(request, id, "fork", point=point, sent=sent, models=models)


@router.post("/requests/{number}/fork")
async def fork(request: Request, id: str, number: Number) -> Response:
    """What was left as it was is no change, so that a task keeps its exact text."""
    caller, form = caller_of(request), await submitted(request)
    point = await forking.fork_point(caller, id, number)

    def edited(name: str, before: str | None) -> str | None:
        is_same = form[name] == (before or "").replace("\r\n", "\n")
        return None if is_same or name not in form.typed else form[name]

    wanted = operations.Fork(
        id,
        number,
        message=edited("message", point.task),
        model=form["model"].strip() or None,
        system_prompt=edited("system_prompt", point.system_prompt),
        id=form.once,
    )
    made = await perform(caller, wanted)
    return go(request, f"/console/sessions/{made.session_id}/compare")


@router.post("/again")
async def run_again(request: Request, id: str) -> Response:
    form = await submitted(request)
    wanted = operations.RunAgain(id, afresh=bool(form["afresh"]), id=form.once)
    made = await perform(caller_of(request), wanted)
    return go(request, f"/console/sessions/{made.session_id}/compare")


@router.post("/retry")
async def retry(request: Request, id: str) -> Response:
    form = await submitted(request)
    value = form["value"].strip()
    limits = {form["limit"]: value} if value else {}
    wanted = operations.SendMessage(session=id, prompt="", retry=True, limits=limits)
    await perform(caller_of(request), wanted)
    return go(request, f"/console/sessions/{id}")


@router.post("/resume")
async def resume(request: Request, id: str) -> Response:
    caller = caller_of(request)
    await perform(caller, operations.Resume(id))
    if (await perform(caller, operations.GetSession(id))).suspended:
        raise Conflict("this server cannot run it. Resume it from the program that started it.")
    return go(request, f"/console/sessions/{id}")


@router.get("/recording")
async def recording(request: Request, id: str) -> Response:
    caller = caller_of(request)
    made = await perform(caller, operations.GetRecording(id))
    name = f"recording-{(await caller.session(id)).id}.yaml"
    notes = "".join(f"# {' '.join(warning.split())}\n" for warning in made.warnings)
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(storable(notes + made.text), headers=headers, media_type="application/yaml")


@router.get("/compare")
async def compare(request: Request, id: str, since: Seq = 0) -> Response:
    """Beside the tree that it was forked from. Where they part is worked out once both rest.

    That is slow for a large tree, whose page therefore opens without it and then reads it.
    It is not worked out again for a page that shows it, until either tree changes.
    """
    caller = caller_of(request)

    def read(tx: Transaction, session: SessionRow) -> Values:
        view = summaries.summary(tx, session)
        if not view.reused_from:
            raise NotFound("this session was not forked from another, or run again.")
        earlier = caller.find(tx, view.reused_from)
        seq = max(tx.history.last_seq(each.root) for each in (earlier, session))
        if since == seq and not (earlier.has_work or session.has_work):
            return {"view": view, "seq": seq, "old": [], "new": []}
        old, new = summaries.subtree(tx, earlier), summaries.subtree(tx, session)
        return {"view": view, "seq": seq, "old": old, "new": new}

    values = await session_values(request, id, read)
    old, new, comparison = values["old"], values["new"], None
    if new and old[0].ended_at and new[0].ended_at and caller.has("sessions:read"):
        if is_scripted(request) or len(new) <= COMPARED:
            comparison = await perform(caller, operations.Compare(old[0].id, new[0].id))
        else:
            values["seq"] = 0
    values |= {"comparison": comparison, "most": COMPARED}
    return page(request, "session_compare", tab="compare", **values)
