"""All that waits for a person, and answering it."""

from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from retinue.console.cards import cards
from retinue.console.rendering import go, page
from retinue.console.submission import Submission, submitted
from retinue.errors import Conflict
from retinue.server.parameters import caller_of
from retinue.service import operations, people

router = APIRouter()


@router.get("/waiting")
async def waiting(request: Request) -> Response:
    pending = await people.list_pending(caller_of(request), operations.ListPending())
    return page(request, "waiting", cards=await cards(request, pending, 50))


@router.post("/sessions/{id}/interactions/{interaction}")
async def respond(request: Request, id: str, interaction: str) -> Response:
    answer = _answer(await submitted(request))
    try:
        await people.respond(caller_of(request), operations.Respond(interaction, answer, id))
    except Conflict as error:
        if error.code != "INTERACTION_ALREADY_ANSWERED":
            raise
        raise Conflict("this had stopped waiting, so your answer had no effect.") from None
    return go(request, f"/console/sessions/{id}")


def _answer(form: Submission) -> Any:
    approval = {"decision": "approve", "comment": form["comment"]}
    match form["decision"]:
        case "edited":
            return approval | {"arguments": form["arguments"]}
        case "always":
            return approval | {"always": True}
        case "decline":
            return False
        case "answer":
            answers = []
            for index, question in enumerate(form.typed.get("question", [])):
                value = form.typed.get(f"many.{index}") or form[f"one.{index}"]
                answers.append({"question_id": question, "value": value})
            return {"answers": answers}
    return approval | {"decision": form["decision"]}
