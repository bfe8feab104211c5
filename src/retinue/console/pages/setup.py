"""From nothing to a working team: a model, the starter team and a first task."""

import os
from importlib.resources import files

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.forms import Form
from retinue.console.rendering import go, page
from retinue.console.submission import submitted
from retinue.definitions.files import read_text
from retinue.errors import Conflict, Refused, RetinueError
from retinue.server.parameters import caller_of
from retinue.service import operations
from retinue.service.table import perform

router = APIRouter(prefix="/setup")

STARTER = files("retinue.definitions") / "starter.yaml"


@router.get("")
async def setup(request: Request) -> Response:
    return await _step(request, Form("models", {}))


async def _step(request: Request, form: Form) -> Response:
    caller = caller_of(request)
    caller.require("admin")
    saved = await caller.saved_definitions()
    defaults = [each.model for each in saved.models if each.default and each.kind == "chat"]
    model = os.environ.get("RETINUE_MODEL") or next(iter(defaults), None)
    team = next(iter(saved.names("teams")), None)
    values = {
        "form": form,
        "model": model,
        "team": team,
        "starter": read_text(STARTER.read_bytes()),
    }
    return page(request, "setup", 422 if form.errors else 200, **values)


@router.post("/model")
async def choose_model(request: Request) -> Response:
    """It is saved only once it has answered."""
    caller = caller_of(request)
    caller.require("admin")
    typed = (await submitted(request)).typed | {"name": ["default"], "cache_control": ["on"]}
    form = Form("models", {}, typed)
    try:
        fields = form.data({})
        verdict = await perform(caller, operations.VerifyModel("default", fields))
        if verdict.error:
            raise Refused(f"the model did not answer: {verdict.error}")
        await perform(caller, operations.CreateDefinition("models", fields | {"default": True}))
    except RetinueError as error:
        form.refuse(error)
        if "name" in form.errors:
            form.errors = {
                "": ['a model named "default" is saved. Make one the default under Models.']
            }
        return await _step(request, form)
    return go(request, "/console/setup")


@router.post("/team")
async def create_team(request: Request) -> Response:
    caller, starter = caller_of(request), STARTER.read_bytes()
    for change in (
        await perform(caller, operations.ImportDefinitions(starter, dry_run=True))
    ).changes:
        if change.action == "update":
            raise Conflict(f'"{change.name}" exists already. Build your own team under Teams.')
    await perform(caller, operations.ImportDefinitions(starter))
    return go(request, "/console/setup")
