"""What `approve`, `deny` and `answer` share."""

from typing import Any

from retinue.cli.client import call_directly, is_local, wake_daemon
from retinue.cli.output import out_json, say
from retinue.service import operations


def respond(id: str, answer: Any, done: str, as_json: bool) -> None:
    responded = call_directly(operations.Respond(id, answer))
    asked = responded.interaction
    if as_json:
        out_json({"interaction_id": asked.id, "session_id": asked.session_id})
    else:
        say(f"{done} {asked.id}.")
    if responded.for_daemon and not responded.cannot_resume and is_local():
        wake_daemon()
    elif responded.suspended:
        say(responded.suspended[:1].upper() + responded.suspended[1:])
