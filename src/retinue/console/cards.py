"""The cards of the approvals and forms on a page."""

from dataclasses import dataclass

from starlette.requests import Request

from retinue.core.interactions import Answer, PendingInteraction
from retinue.journal.transaction import Transaction
from retinue.server.parameters import caller_of
from retinue.service import people

MOST = 20
"""Of those that wait."""


@dataclass
class Card:
    ask: PendingInteraction
    answer: Answer | None
    may_answer: bool
    title: str
    """Of its tree."""


@dataclass
class Cards:
    shown: list[Card]
    waiting: int
    """With those for which there was no room."""


async def cards(request: Request, pending: list[PendingInteraction], most: int = MOST) -> Cards:
    """A page names the cards that it shows as `asks`. They keep their places, even once answered.

    Otherwise another card would slide under the pointer of someone about to click.
    """
    caller = caller_of(request)
    placed = request.query_params.get("asks", "").split(",")[:300]
    places = {id: place for place, id in enumerate(placed) if id}
    waiting = {ask.id for ask in pending}
    answered = await people.answered(caller, [id for id in places if id not in waiting])

    def order(ask: PendingInteraction) -> tuple[int, bool]:
        return places.get(ask.id, len(placed)), ask.kind == "form"  # a form is tall

    listed: list[tuple[PendingInteraction, Answer | None]] = [*answered]
    listed += [(ask, None) for ask in sorted(pending, key=order)[:most]]
    listed.sort(key=lambda pair: order(pair[0]))

    def card(tx: Transaction, ask: PendingInteraction, answer: Answer | None) -> Card:
        root = tx.session(ask.root_id)
        may_answer = caller.may_answer(ask, tx.session(ask.session_id))
        return Card(ask, answer, may_answer, root.title if caller.reaches(root) else "")

    shown = await caller.read(lambda tx: [card(tx, *each) for each in listed]) if listed else []
    return Cards(shown, len(pending))
