"""Sending one request to one model for a turn: within its budgets, and in a batch if it asks."""

import time
from functools import partial

from retinue.core.attachments import PDF
from retinue.core.events import Charged, Delta, Reply
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.models.families import family_of
from retinue.models.fitting import output_allowance, writes_freely
from retinue.models.prices import BATCH_PRICE
from retinue.models.protocol import Model, Request
from retinue.tree import budgets
from retinue.tree.budgets import Need

LONGEST_OUTPUT = 65_536
"""With room for more, a request is sent no limit of a budget's."""


async def send(turn: Turn, model: Model, request: Request, *, may_batch: bool = True) -> Reply:
    """The reply is counted against the budgets. The caller records it, or its `Charged`."""
    spending, began = turn.spending, time.monotonic()
    need, courier = _need(turn, model, request), None
    if may_batch and turn.scope.batch:
        from retinue.host.batches import Courier

        courier = await Courier.open(turn, model, request)
        need.input_usd *= BATCH_PRICE
        need.doubt_usd *= BATCH_PRICE
        need.usd_per_output *= BATCH_PRICE
    if courier and courier.is_out:
        hold = spending.reserve_again(need, turn.write)
    else:
        hold = await spending.reserve(need, turn.write, has_begun=not request.first_step)
    turn.activity.leave_out(time.monotonic() - began)
    room = hold.room.output_tokens
    request.output_limit, request.batch = int(room) if room < LONGEST_OUTPUT else 0, courier
    request.admit, request.charge = partial(spending.check, hold), partial(_charge, turn)
    try:
        reply = await model.reply(request)
    except BaseException:
        spending.release(hold, in_store=not (courier and courier.is_out and turn.goes_on_later))
        if courier and courier.answered:
            courier.give_up()
        raise
    finally:
        if courier:
            courier.close()
    if not reply.usage:
        spending.release(hold)
        return reply
    hold.batch_item = courier.answered if courier else ""
    spending.settle(hold, reply.usage)
    if reply.truncated and reply.output_limit:
        turn.record(Charged.for_reply(reply))
        if request.emit:
            request.emit(Delta(reply.id, kind="reset"))
        raise budgets.cut_short(hold.room.budget, reply.text)
    return reply


def _charge(turn: Turn, charged: Charged) -> None:
    """For an attempt that gave no reply. It is not fenced, since the turn may have been stopped."""
    row, caps = turn.row, turn.spending.budgets()
    count = turn.spending.count([charged.usage])
    turn.announce(charged)

    def store(tx: Transaction) -> None:
        if tx.find_turn(row.id):
            tx.append(row.root, row.session, row.number, charged)
            count(tx)
        else:  # it was erased, which resets no day or month
            budgets.charge(tx, row.root, [each for each in caps if each.period], charged.usage)

    turn.journal.write_if_possible(row.root, store)


def _need(turn: Turn, model: Model, request: Request) -> Need:
    tokens = request.input_tokens or _estimate(request)
    doubt = tokens // 3  # four bytes a token is too few tokens for code and for many scripts
    if request.may_have_attachments:
        doubt += min(_unread_pdf_bytes(request) // 4, model.context_tokens or 1_000_000)
    need = Need(tokens, doubt, output_allowance(request.settings, model.settings))
    is_capped = turn.spending.is_capped
    if is_capped and writes_freely(family_of(model.name), request.settings.over(model.settings)):
        need.output_tokens = max(need.output_tokens, LONGEST_OUTPUT)
    if turn.spending.caps_usd:
        need.input_usd = model.cost(tokens, 0)
        need.doubt_usd = model.cost(tokens + doubt, 0) - need.input_usd
        output_usd = model.cost(tokens, need.output_tokens) - need.input_usd
        need.usd_per_output = output_usd / need.output_tokens
    return need


def _estimate(request: Request) -> int:
    texts = (request.system, *(item.text for item in request.items))
    return sum(len(text.encode()) for text in texts) // 4 + 1


def _unread_pdf_bytes(request: Request) -> int:
    """Of those that the provider has not yet counted."""
    size = 0
    for item in reversed(request.items):
        if isinstance(item, Reply):
            break
        size += sum(each.size for each in item.attachments if each.media_type == PDF)
    return size
