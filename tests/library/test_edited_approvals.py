"""An approval with edited arguments, through each interface."""

import json
from pathlib import Path

from support.console import define, reader, start
from support.programs import eventually, retinue, retinue_json
from support.server import ok, refused
from support.terminals import OnTerminal

from retinue.testing import call

CLERK = 'agents: [{name: clerk, model: "openai:m", tools: [show_structured_output], confirm_before: [show_structured_output]}]'
ASKED = {"output_type": "notice", "text": "Old."}
EDITED = {"output_type": "notice", "text": "New."}
FAULTY = {"output_type": "poster"}
TOLD = '[A person changed the arguments to {"output_type":"notice","text":"New."}.]\nShown to the user.'


def reply(seen):
    return seen.results[0] if seen.steps else call("show_structured_output", **ASKED)


def test_from_a_shell_and_on_a_terminal(provider):
    provider.script["m"] = reply
    Path("clerk.yaml").write_text(CLERK)
    waiting = retinue_json("run", "clerk.yaml", "Go.", code=124)
    approve = ("approve", waiting["interactions"][0]["interaction_id"], "--arguments")
    assert "output_type" in retinue(*approve, json.dumps(FAULTY), code=2).stderr
    retinue(*approve, json.dumps(EDITED))
    assert retinue("resume", waiting["session_id"]).stdout == f"{TOLD}\n"

    with OnTerminal("run", "clerk.yaml", "Go.") as screen:
        screen.shows("Approve?", last=True)
        screen.type("e\r")
        screen.shows("Arguments (JSON):")
        screen.type(f"\x15{json.dumps(EDITED)}\r")
        assert screen.ends() == 0
    assert provider.requests[-1].results == [TOLD]


def test_over_http_and_in_the_console(server, provider):
    provider.script["m"] = reply
    define(server, CLERK)

    def waiting():
        id = start(server, "clerk", "Go.")
        [asked] = eventually(lambda: ok(server.api.get(f"/sessions/{id}"))["pending_interactions"])
        return id, asked["interaction_id"]

    def answer_of(id):
        eventually(lambda: ok(server.api.get(f"/sessions/{id}"))["outcome"])
        return provider.requests[-1].results[0]

    def respond(id, interaction, **more):
        body = {"interaction_id": interaction, "answer": {"decision": "approve", **more}}
        return server.api.post(f"/sessions/{id}/interaction-respond", json=body)

    id, interaction = waiting()
    refused(respond(id, interaction, arguments=FAULTY), 422)
    refused(respond(id, interaction, arguments=EDITED, always=True), 422)
    ok(respond(id, interaction, arguments=EDITED))
    assert answer_of(id) == TOLD

    id, interaction = waiting()
    console = reader(server)
    assert 'name="arguments"' in console.get(f"/sessions/{id}").text
    form = {"decision": "edited", "arguments": json.dumps(EDITED)}
    assert console.post(f"/sessions/{id}/interactions/{interaction}", data=form).status_code == 303
    assert answer_of(id) == TOLD
