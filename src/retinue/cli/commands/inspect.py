from collections.abc import Iterator

import click

from retinue.cli.client import call_directly
from retinue.cli.options import json_option
from retinue.cli.output import (
    cost,
    how_to_answer,
    one_line,
    out,
    out_json,
    out_table,
    plain,
    say,
    tokens,
)
from retinue.core import events
from retinue.core.logs import log_text
from retinue.core.outcomes import Usage
from retinue.core.rerun_views import RequestView
from retinue.core.views import EventView, SessionDetails
from retinue.service import operations


@click.command("inspect")
@click.argument("id")
@click.option(
    "--request",
    "number",
    type=click.IntRange(1, 2**31 - 1),
    metavar="N",
    help="Print its Nth request to the model, as it was sent.",
)
@click.option("--requests", "lists", is_flag=True, help="List its requests to the model.")
@json_option
def command(id: str, number: int | None, lists: bool, as_json: bool) -> None:
    """Show a session's state, settings, usage and transcript."""
    if number:
        sent = call_directly(operations.GetRequest(id, number))
        if sent.inexact:
            say(f"This is not exact: {sent.inexact}")
        out_json(sent if as_json else sent.body)
    elif lists:
        found = call_directly(operations.ListRequests(id, 2**30)).items
        headings = ("N", "TURN", "MODEL", "TOKENS", "COST", "REPLY")
        out_json(found) if as_json else out_table([headings, *map(_request_row, found)])
    else:
        session = call_directly(operations.Inspect(id))
        out_json(session) if as_json else out(plain("\n".join(_lines(session))))


def _request_row(sent: RequestView) -> tuple[str, ...]:
    usage, calls = sent.usage or Usage(), ", ".join(call.tool for call in sent.tool_calls)
    said = f"failed: {sent.error}" if sent.error else f"calls {calls}" if calls else sent.text
    figures = (tokens(usage), "reused" if sent.reused else cost(usage))
    reply = one_line(f"(aside) {said}" if sent.aside and not sent.error else said, 60)
    return (str(sent.number), str(sent.turn), one_line(sent.model), *figures, reply)


def _lines(session: SessionDetails) -> Iterator[str]:
    scope = session.scope
    facts = {
        "session": session.id,
        "parent": session.parent_id,
        "target": f"{session.target} ({session.kind}, engine {session.engine})",
        "title": session.title,
        "user": session.user,
        "state": session.state + (" (suspended)" if session.suspended else ""),
        "waiting": session.no_worker or session.outage,
        "outcome": " ".join(filter(None, (session.outcome, session.error))),
        "turns": session.turns,
        "model": session.model,
        "permission_mode": scope and scope.permission_mode,
        "workspace": scope and scope.workspace,
        "account": session.account,
        "usage": f"{tokens(session.usage)} tokens, {cost(session.usage)}",
        "with children": f"{tokens(session.total)} tokens, {cost(session.total)}",
        "reuse": session.total.savings,
    }
    yield from (f"{name:16}{value}" for name, value in facts.items() if value)
    for each in session.events:
        yield from _event_lines(each)
    for interaction in session.pending_interactions:
        yield f"\n{how_to_answer(interaction)}"


def _event_lines(view: EventView) -> Iterator[str]:
    match event := view.event:
        case events.TurnStarted():
            yield f"\n--- turn {view.turn}"
        case events.Message():
            yield f"{event.source}: {event.text}"
        case events.Reply():
            if event.reused:
                yield f"  (reused from {event.reused.partition('/')[0]})"
            if event.text:
                yield f"{view.agent}: {event.text}"
            yield from (f"  calls {call.name} {call.arguments}" for call in event.calls)
        case events.ToolResult():
            ending = ("failed" if event.error else "returned") + " (reused)" * event.reused
            yield f"  {event.tool} {ending}: {event.text}"
        case events.Printed():
            yield from (f"  printed: {line}" for line in event.text.splitlines())
        case events.Returned():
            yield f"{view.agent}: {event.outcome.output}"
        case events.Log():
            yield f"  {event.level}: {event.text}"
        case events.Withdrawn():
            yield f"  info: {log_text(event)}"
        case events.Delayed() | events.SetAside():
            yield f"  warning: {log_text(event)}"
