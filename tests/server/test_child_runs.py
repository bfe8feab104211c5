"""A conversation over HTTP: its stream, its child runs and its interactions."""

import json
import sys

from support.paths import SUPPORT
from support.programs import eventually
from support.provider import never
from support.server import ok, refused, sent, team

from retinue.testing import call

CURL = 'curl --no-buffer --silent --show-error --header "Authorization: Bearer $ACCESS_TOKEN"'
JSON = "--header 'Content-Type: application/json'"


def test_child_runs_are_started_read_and_stopped_by_curl(server, provider, database):
    team(server, "lead", lead=["builder", "reviewer"], builder=["tester"])
    provider.script = {
        "lead": [
            [
                call("spawn_builder", task="Build."),
                call("spawn_reviewer", task="Review.", background=True),
            ],
            "Fix the login.",
            "Still here.",
            "The review was stopped.",
        ],
        "builder": [call("spawn_tester", task="Test."), "Built."],
        "tester": ["Tested."],
        "reviewer": never,
    }
    variables = {
        "SERVICE_URL": server.url,
        "ACCESS_TOKEN": server.token("chat"),
        "AGENT_ID": "lead",
    }

    def curl(arguments):
        return server.shell(f"{CURL} {arguments}", **variables)

    made = curl(
        f"""--request POST "$SERVICE_URL/api/v1/agents/$AGENT_ID/conversations" {JSON} --data '{{}}'"""
    )
    id = variables["SESSION_ID"] = json.loads(made)["session_id"]
    session = "$SERVICE_URL/api/v1/sessions/$SESSION_ID"
    assert json.loads(curl(f'"{session}/child-runs"')) == {"session_id": id, "child_runs": []}
    send = f"""--request POST "{session}/ai-stream" {JSON} --data '{{
        "content": "Analyze the login module.", "client_message_id": "login-review-1"}}'"""
    parts = [each.data for each in sent(curl(send))]
    assert parts.pop() == "[DONE]"
    assert parts[-1]["messageMetadata"] == {"outcome": "result", "state": "BACKGROUND_RUNNING"}
    again = [each.data for each in sent(curl(send))][:-1]
    for told in (parts, again):
        assert "".join(p["delta"] for p in told if p["type"] == "text-delta") == "Fix the login."
    assert len(provider.asked("lead")) == 2
    other = {"content": "Else.", "client_message_id": "login-review-1"}
    refused(
        server.api.post(f"/sessions/{id}/ai-stream", json=other), 409, "IDEMPOTENCY_KEY_CONFLICT"
    )

    builder, tester, reviewer = runs = json.loads(curl(f'"{session}/child-runs"'))["child_runs"]
    assert [
        (r["agent"], r["depth"], r["parent_child_run_id"], r["status"], r["operations"])
        for r in runs
    ] == [
        ("builder", 1, None, "FINISHED", []),
        ("tester", 2, builder["child_run_id"], "FINISHED", []),
        ("reviewer", 1, None, "RUNNING", ["stop"]),
    ]
    changed = [p for p in parts if p["type"] == "data-child-runs-changed" and p["transient"]]
    assert {c for p in changed for c in p["data"]["child_run_ids"]} == {
        r["child_run_id"] for r in runs
    }
    messages = json.loads(curl(f'"{session}/child-runs/{tester["child_run_id"]}/messages"'))
    assert [(m["role"], m["content"]) for m in messages] == [
        ("user", "Test."),
        ("assistant", "Tested."),
    ]
    assert "ll here." in server.api.post(f"/sessions/{id}/ai-stream", json={"content": "And?"}).text

    stop = f'--request POST "{session}/child-runs/{reviewer["child_run_id"]}/stop"'
    assert json.loads(curl(stop)) == {"status": "accepted"}
    assert json.loads(curl(stop))["code"] == "CHILD_RUN_ALREADY_TERMINAL"
    server.api.get(f"/sessions/{id}/events?until=quiet")
    assert (
        ok(server.api.get(f"/sessions/{id}/messages"))[-1]["content"] == "The review was stopped."
    )
    refused(server.api.post(f"/sessions/{id}/child-runs/{id}/stop"), 404)
    ok(server.api.delete(f"/sessions/{id}"), 204)
    refused(
        server.api.post(f"/sessions/{id}/ai-stream", json={"content": "Hi"}), 409, "SESSION_CLOSED"
    )


def test_a_message_sent_mid_turn_is_queued_and_an_interrupt_ends_both(server, provider, database):
    team(server, "lead")
    provider.script["lead"] = [never, "After."]
    id = ok(server.api.post("/agents/lead/conversations"))["session_id"]
    url = f"/sessions/{id}/ai-stream"
    with (
        server.api.stream("POST", url, json={"content": "One"}) as first,
        server.api.stream("POST", url, json={"content": "Two"}) as second,
    ):
        eventually(lambda: provider.requests)
        ok(server.api.post(f"/sessions/{id}/interrupt"))
        for turn, stream in enumerate((first, second), 1):
            start, abort, _ = (each.data for each in sent(stream.iter_lines()))
            assert (start["messageMetadata"]["turn"], abort["type"]) == (turn, "abort")
    assert server.api.get(url).status_code == 204
    assert '"finishReason":"stop"' in server.api.post(url, json={"content": "Three"}).text


def test_a_childs_tool_is_approved_over_http_by_a_token_that_may(server, provider, database):
    team(server, "lead", lead=["clerk"])
    ok(
        server.api.patch(
            "/agents/clerk",
            json={
                "tools": ["show_structured_output"],
                "confirm_before": ["show_structured_output"],
            },
        )
    )
    provider.script = {
        "lead": [call("spawn_clerk", task="Tell."), "Told."],
        "clerk": [
            call("show_structured_output", output_type="notice", text="Hi"),
            lambda seen: seen.results[0],
        ],
    }
    chat = server.caller("chat")
    with chat.stream("POST", "/teams/team/chat", json={"message": "Go."}) as response:
        events = sent(response.iter_lines())
        id = next(events).data["session_id"]
        asked = next(e.data for e in events if e.event == "confirmation")
        session = ok(chat.get(f"/sessions/{id}"))
        assert (session["state"], session["pending_interactions"]) == ("NEEDS_INPUT", [asked])
        url = f"/sessions/{id}/interaction-respond"
        body = {"interaction_id": asked["interaction_id"], "answer": {"decision": "approve"}}
        refused(chat.post(url, json=body), 403)
        resume = {"interrupt_id": asked["interaction_id"], "payload": body["answer"]}
        refused(chat.post("/teams/team/chat", json={"resume_interrupt": resume}), 403)
        refused(server.caller("chat", "approve").post(url, json=body), 404)
        refused(server.caller("approve", app="other").post(url, json=body), 404)
        ok(server.caller("approve", name="Reviewer").post(url, json=body))
        rest = {e.event: e.data for e in events}
    assert rest["interrupt_resume"]["by"].startswith("Reviewer (token ")
    assert (rest["tool_result"]["content"], rest["done"]["outcome"]) == (
        "Shown to the user.",
        "result",
    )
    refused(server.api.post(url, json=body | {"answer": {"decision": "reject"}}), 409)


def test_a_form_ends_the_chat_stream_and_is_resumed_after_a_restart(server, provider, database):
    team(server, "lead")
    ok(server.api.patch("/agents/lead", json={"tools": ["show_structured_output"]}))
    question = {"id": "size", "label": "Size?", "type": "select", "options": ["S", "L"]}
    form = call("show_structured_output", output_type="form", questions=[question])
    provider.script["lead"] = [form, lambda seen: seen.results[-1], form, "Queued.", "Last."]
    chat = server.caller("chat")

    def post(**body):
        return chat.post("/teams/team/chat", json=body)

    def answer(id, value):
        return {
            "interrupt_id": id,
            "payload": {"answers": [{"question_id": "size", "value": value}]},
        }

    *_, request, done = sent(post(message="Order.").text)
    assert (request.event, done.data["outcome"]) == ("interrupt_request", "pending")
    server.restart()
    id, form_id = done.data["session_id"], request.data["interrupt_id"]
    assert "not an option" in refused(
        post(session_id=id, resume_interrupt=answer(form_id, "XL")), 422
    )
    events = [
        e
        for e in sent(post(session_id=id, resume_interrupt=answer(form_id, "L")).text)
        if e.event != "message_delta"
    ]
    assert [e.event for e in events] == [
        "session",
        "interrupt_resume",
        "tool_result",
        "message",
        "done",
    ]
    assert events[3].data["content"] == '{"size":"L"}'

    waiting = ok(post(session_id=id, message="Another.", stream=False))
    form_id = waiting["pending_interactions"][0]["interaction_id"]
    behind = list(sent(post(session_id=id, message="Hello?").text))
    assert [e.event for e in behind] == ["session", "interrupt_request", "done"]
    assert ok(post(resume_interrupt=answer(form_id, "S"), stream=False))["output"] == "Last."
    ok(server.api.patch("/teams/team", json={"chat_enabled": False}))
    refused(post(message="Hi"), 409, "CHAT_DISABLED")


def test_a_programs_subagent_offers_stop_only_if_it_can_be_stopped(server, database):
    command = [sys.executable, str(SUPPORT / "acp_agent.py")]
    ok(server.api.post("/agents", json={"name": "coder", "engine": "acp", "command": command}))
    session = "/sessions/" + ok(server.api.post("/agents/coder/conversations"))["session_id"]
    with server.api.stream("POST", f"{session}/ai-stream", json={"content": "delegate"}):
        eventually(lambda: len(ok(server.api.get(f"{session}/child-runs"))["child_runs"]) == 2)
    fixed, loose = ok(server.api.get(f"{session}/child-runs"))["child_runs"]
    assert (fixed["operations"], loose["operations"]) == ([], ["stop"])
    stop = f"{session}/child-runs/{{child_run_id}}/stop"
    refused(server.api.post(stop.format(**fixed)), 409, "CHILD_RUN_CONTROL_UNAVAILABLE")
    ok(server.api.post(stop.format(**loose)))
