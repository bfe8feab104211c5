"""The list of sessions, and starting one."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.rendering import SECTIONS, address, caller, go, page
from retinue.console.saved import readable_names, saved_definitions
from retinue.console.submission import submitted
from retinue.definitions.bundle import KIND_OF
from retinue.journal.events import Interaction
from retinue.journal.transaction import Transaction
from retinue.library.details import standstill
from retinue.runtime import interactions, views
from retinue.runtime.views import SessionView
from retinue.server.configuration import scope_for
from retinue.server.sessions import READ, WRITE, Sessions

router = APIRouter()

PAGE = 50


@router.get("/")
async def home(request: Request) -> Response:
    host, principal = caller(request)
    if not principal.has(*READ):
        places = [address(kind) for kind in SECTIONS if principal.has(scope_for(kind, "read"))]
        places += ["/console/import"] if principal.has("config") else []
        return go(request, [*places, "/console/sessions"][0])
    names = await readable_names(host, principal)
    used = names["agents"] or (await Sessions(host, principal).page(1)).items
    return go(
        request, "/console/sessions" if used or not principal.has("admin") else "/console/setup"
    )


@router.get("/sessions")
async def list_sessions(
    request: Request, q: str = "", state: str = "", agent: str = "", cursor: str = ""
) -> Response:
    host, principal = caller(request)
    filters = {"search": q.strip(), "state": state, "agent": agent.strip()}
    given = {name: value for name, value in filters.items() if value}
    found = await Sessions(host, principal).page(PAGE, cursor or None, **given)
    ids = [each["id"] for each in found.items]

    def read(tx: Transaction) -> dict[str, object]:
        asks: dict[str, list[Interaction]] = {}
        for each in interactions.pending(tx, principal.app):
            listed = each.root_id in ids or not (given or cursor)
            if listed and principal.reaches(tx.session(each.root_id)):
                asks.setdefault(each.root_id, []).append(each)

        def summary(id: str) -> SessionView:
            return views.summary(tx, tx.session(id))

        return {
            "waiting": [(summary(id), asks[id]) for id in list(asks)[:PAGE]],
            "waiting_count": len(asks),
            "others": [summary(id) for id in ids if id not in list(asks)[:PAGE]],
            "suspended": {id for id in ids if standstill(tx, tx.session(id))["suspended"]},
        }

    names = await readable_names(host, principal)
    values = await host.journal.read(read) | {"next": found.next_cursor, "filtered": bool(given)}
    return page(request, "sessions", names=names, **values)


@router.get("/sessions/new")
async def new_session(request: Request, target: str = "") -> Response:
    host, principal = caller(request)
    principal.require(*WRITE)
    return page(request, "new_session", names=await readable_names(host, principal), target=target)


@router.post("/sessions")
async def start_session(request: Request) -> Response:
    host, principal = caller(request)
    form, sessions = await submitted(request), Sessions(host, principal)
    name = form["target"].strip()
    found = (await saved_definitions(host, principal)).index.get(("targets", name))
    kind = KIND_OF[type(found)] if found else "agents"
    if kind == "teams":
        await sessions.require_chat(name)
    turn = await sessions.start(kind, name, form["text"], images=form.images())
    return go(
        request, f"/console/{'runs' if kind == 'orchestrations' else 'sessions'}/{turn.session}"
    )
