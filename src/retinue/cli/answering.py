"""What `approve`, `deny` and `answer` share."""

from typing import Any

from retinue.cli.client import call, call_directly, is_local
from retinue.cli.output import out_json, say


def respond(id: str, answer: Any, done: str, as_json: bool) -> None:
    found = call_directly("respond", id=id, answer=answer)
    if as_json:
        out_json({key: found[key] for key in ("interaction_id", "session_id")})
    else:
        say(f"{done} {found['interaction_id']}.")
    if found["needs_resuming"]:
        say(f"No process is running its tree. To go on:\n  retinue resume {found['root_id']}")
    elif found["dispatched"] and is_local():
        call("daemon-status")  # starts the daemon, if it was stopped, to go on with the tree
