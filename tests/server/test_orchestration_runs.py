"""Creating and running an orchestration over HTTP."""

import json

from aiohttp import web
from support.programs import eventually
from support.provider import never
from support.server import ok, refused, sent, team

from retinue.testing import call


def test_a_debate_is_created_run_and_looked_up_by_curl(server, provider, database):
    team(server, "optimist", optimist=["skeptic", "referee"])
    ok(server.api.delete("/teams/team"))
    provider.script = {
        "optimist": "Yes.",
        "skeptic": "No.",
        "referee": ["Ship it.", never, "Late."],
    }
    token = server.token("teams:write")

    def post(path, body):
        command = f"""curl -X POST {server.url}{path} -H 'Authorization: Bearer {token}' -H 'Content-Type: application/json' -d '{body}'"""
        return json.loads(server.shell(command))

    post(
        "/v1/orchestrations",
        """{
      "name": "should-we-ship",
      "strategy": "debate",
      "participants": [
        {"agent_name": "optimist", "role": "debater"},
        {"agent_name": "skeptic", "role": "debater"},
        {"agent_name": "referee", "role": "judge"}
      ],
      "settings": {"rounds": 2, "judge": "referee"}
    }""",
    )
    run = post(
        "/v1/orchestrations/should-we-ship/run",
        '{"input": "Should we ship the feature this week?"}',
    )
    assert (run["status"], run["strategy"], run["output"]) == ("completed", "debate", "Ship it.")
    whole = ok(server.client(token).get(f"/orchestration-runs/{run['run_id']}"))
    assert [c["output"] for c in whole["contributions"]] == [
        "Yes.",
        "No.",
        "Yes.",
        "No.",
        "Ship it.",
    ]
    assert (whole["handoffs"][0]["from"], whole["handoffs"][-1]["to"]) == (None, "referee")

    chat, body = server.caller("chat"), {"input": "Again?", "wait": False, "id": "second"}
    started = ok(chat.post("/orchestrations/should-we-ship/run", json=body), 202)
    assert started["status"] == "running"
    eventually(lambda: len(provider.asked("referee")) == 2)
    server.restart()
    ended = ok(chat.post("/orchestrations/should-we-ship/run", json=body | {"wait": True}))
    assert (ended["run_id"], ended["output"]) == (started["run_id"], "Late.")
    assert len(provider.asked("optimist")) == 4
    assert (
        list(sent(chat.get(f"/sessions/{ended['run_id']}/events").text))[-1].event == "turn_ended"
    )

    assert ok(chat.get("/orchestration-runs")) == [ended]
    refused(chat.get(f"/orchestration-runs/{run['run_id']}"), 404)
    first = server.api.get("/orchestration-runs?limit=1")
    assert ok(first) + ok(server.api.get(server.url + first.links["next"]["url"])) == [ended, run]
    refused(chat.post("/orchestrations/optimist/run", json={"input": "Hi"}), 404)


def test_a_run_that_waits_for_a_person_says_so_and_a_failed_one_gives_its_cause(
    server, provider, database
):
    team(server, "clerk")
    gated = ["show_structured_output"]
    ok(server.api.patch("/agents/clerk", json={"tools": gated, "confirm_before": gated}))
    ok(
        server.api.post(
            "/orchestrations",
            json={"name": "o", "strategy": "sequential", "participants": ["clerk"]},
        )
    )
    refusal = web.json_response({"error": {"message": "no credit"}}, status=402)
    provider.script["clerk"] = [call(gated[0], output_type="notice"), refusal]
    body = {"input": "Go.", "id": "once"}
    run = ok(server.api.post("/orchestrations/o/run", json=body))
    assert run["status"] == "needs_input"
    session = f"/sessions/{run['run_id']}"
    (asked,) = ok(server.api.get(session))["pending_interactions"]
    answer = {"interaction_id": asked["interaction_id"], "answer": {"decision": "reject"}}
    refused(
        server.api.post(
            f"{session}/interaction-respond",
            json=answer | {"interaction_id": "0" + answer["interaction_id"]},
        ),
        404,
    )
    ok(server.api.post(f"{session}/interaction-respond", json=answer))
    run = ok(server.api.post("/orchestrations/o/run", json=body))
    assert run["status"] == "failed" and "no credit" in run["error"]
