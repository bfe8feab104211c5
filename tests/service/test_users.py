"""A token acts as one user, and runs what was saved for it, as it was saved."""

import json
import os

import pytest
from support.console import define
from support.programs import eventually, retinue, retinue_json
from support.server import ok, refused

from retinue.testing import call

DEFINITIONS = """
agents:
  - {name: looper, model: "openai-chat:looper", tools: [manage_tasks], limits: {steps: 3}}
  - {name: clerk, model: "openai-chat:clerk", tools: [manage_tasks], confirm_before: [manage_tasks]}
  - {name: keeper, model: "openai-chat:keeper", capabilities: [memory]}
  - {name: secretary, model: "openai-chat:keeper"}
  - {name: secret-helper, model: "openai-chat:keeper"}
teams:
  - {name: notes, entry_agent: keeper}
  - {name: secret-team, entry_agent: secretary, chat_enabled: false, relations: [{from: secretary, to: secret-helper}]}
"""


@pytest.fixture(autouse=True)
def definitions(server, provider):
    def keeper(seen):
        if seen.steps:
            return seen.results[-1]
        return call("memory_recall") if seen.task == "?" else call("memory_store", text=seen.task)

    provider.script = {
        "looper": lambda seen: call("manage_tasks", action="list") if seen.tools else "Enough.",
        "clerk": lambda seen: "Done." if seen.steps else call("manage_tasks", action="list"),
        "keeper": keeper,
    }
    define(server, DEFINITIONS)


def shell(server, *scopes, **options):
    token = server.token(*scopes, **options)
    return {"env": os.environ | {"RETINUE_URL": server.url, "RETINUE_TOKEN": token}}


def chat(client, message, **fields):
    return client.post("/teams/notes/chat", json={"message": message, "stream": False} | fields)


def test_a_token_neither_sees_nor_approves_another_tokens_call(server):
    mine, theirs = shell(server, "chat", "approve"), shell(server, "chat", "approve")
    (asked,) = retinue_json("request", "clerk", "Go", code=124, **mine)["interactions"]
    assert retinue_json("pending", **theirs) == []
    assert "no interaction" in retinue("approve", asked["interaction_id"], code=2, **theirs).stderr
    assert len(retinue_json("pending", **shell(server, "approve"))) == 1
    retinue("approve", asked["interaction_id"], **mine)


def test_a_chat_token_runs_only_saved_targets_and_only_lowers_their_limits(server, provider):
    token = shell(server, "chat")
    for words, why in [
        (("looper", "--limit", "steps=120"), "raising it needs"),
        (("looper", "--model", "openai:dear"), "choosing a model"),
        (("openai:dear",), "needs the scope sessions:write"),
        (("secret-helper",), "no agent, team or orchestration"),
        (("secret-team",), "takes no chat"),
        (("secretary",), "takes no chat"),
    ]:
        assert why in retinue("request", *words, "Go", code=2, **token).stderr
    assert not provider.requests
    hint = retinue("request", "secret", "Go", code=2, **token).stderr
    assert "looper" in hint and "secret-team" not in hint and "secretary" not in hint

    capped = retinue_json("request", "looper", "Go", "--limit", "steps=1", code=8, **token)
    assert len(provider.requests) == 2
    raised = ("request", "-c", capped["session_id"], "More", "--limit", "steps=50")
    assert "raising it needs" in retinue(*raised, code=2, **token).stderr


def test_memories_and_run_ids_are_each_users_own(server):
    first, second, backend = (
        server.caller("chat"),
        server.caller("chat"),
        server.caller("chat", "users"),
    )
    ada = server.caller("chat", user="ada")
    turns = [
        ok(chat(first, "tea", client_message_id="same")),
        ok(chat(second, "coffee", client_message_id="same")),
        ok(chat(backend, "cocoa", client_message_id="same", user="ada")),
    ]
    assert len({turn["session_id"] for turn in turns}) == 3
    assert ok(chat(ada, "cocoa", client_message_id="same")) == turns[2]
    for client, drink in [(first, "tea"), (second, "coffee"), (ada, "cocoa")]:
        recalled = ok(chat(client, "?"))["output"]
        assert [each for each in ("tea", "coffee", "cocoa") if each in recalled] == [drink]
    assert "scope users" in refused(chat(first, "?", user="ada"), 403)
    refused(chat(backend, "?", session_id=turns[2]["session_id"], user="bob"), 403)


def test_a_backend_makes_tokens_with_no_more_than_it_has(server):
    backend = server.caller("chat", "users", expires="1h")
    wanted = {"scopes": ["chat"], "user": "ada", "expires": "30d"}
    made = ok(backend.post("/tokens", json=wanted), 201)
    assert made["expires"] - made["created"] <= 3600
    refused(backend.post("/tokens", json=wanted | {"scopes": ["approve"]}), 403)
    refused(backend.post("/tokens", json={"scopes": ["chat"]}), 403)
    refused(backend.post("/tokens", json=wanted | {"expires": "soon"}), 422)
    ada = server.client(made["token"])
    refused(ada.post("/tokens", json=wanted), 403)
    id = ok(chat(ada, "tea"))["session_id"]
    assert ok(backend.get(f"/sessions/{id}"))["user"] == "ada"
    assert [each["id"] for each in ok(backend.get("/tokens"))] == [made["id"]]
    assert made["token"] not in json.dumps(ok(server.api.get("/tokens")))

    refused(backend.post("/tokens", json=wanted | {"scopes": ["users"]}), 403)
    refused(backend.post("/tokens", json=wanted | {"user": "token:console"}), 403)
    refused(backend.get(f"/sessions/{ok(chat(server.api, 'tea'))['session_id']}"), 404)
    ok(backend.delete(f"/tokens/{backend.headers['authorization'].split()[1]}"))
    refused(ada.get("/sessions"), 401)

    brief = server.client(retinue("token", "create", "chat", "--expires", "0.5s").stdout.strip())
    eventually(lambda: brief.get("/sessions").status_code == 401)
