"""Regenerating or editing a web chat's message forks it, and the chat's id names the fork."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.programs import eventually, retinue
from support.provider import Events, chunk
from support.server import ok, refused, sent, team

from retinue.testing import call

AGAIN = {"trigger": "regenerate-message"}


class Chat:
    def __init__(self, client, agent="lead"):
        self.client = client
        self.id = ok(client.post(f"/agents/{agent}/conversations"))["session_id"]
        self.url = f"/sessions/{self.id}"

    def body(self, key, text, **fields):
        return {
            "messages": [{"id": key, "role": "user", "parts": [{"type": "text", "text": text}]}]
        } | fields

    def post(self, *message, **fields):
        return self.client.post(f"{self.url}/ai-stream", json=self.body(*message, **fields))

    def say(self, *message, **fields):
        response = self.post(*message, **fields)
        assert response.is_success, response.text
        parts = [each.data for each in sent(response.text)][:-1]
        return "".join(part["delta"] for part in parts if part["type"] == "text-delta")

    def begin(self, *message, **fields):
        """As a client does whose user presses stop."""
        with self.client.stream(
            "POST", f"{self.url}/ai-stream", json=self.body(*message, **fields)
        ):
            pass

    def history(self, **query):
        messages = ok(self.client.get(f"{self.url}/messages", params=query))
        return [message["content"] for message in messages]

    def newest(self):
        return ok(self.client.get(self.url))["id"]


@pytest.fixture
def counting(server, provider):
    team(server, "lead")
    provider.script["lead"] = lambda seen: f"answer {len(provider.requests)}"


def listed(client, **query):
    return [each["id"] for each in ok(client.get("/sessions", params=query))]


def test_the_chat_goes_on_in_a_fork_and_the_original_stays_whole(
    database, server, provider, counting
):
    chat = Chat(server.caller("chat", user="ada"))

    def heard(*message, **fields):
        assert chat.say(*message, **fields) == f"answer {len(provider.requests)}"
        return provider.requests[-1].said

    assert heard("a", "one") == ["one"]
    assert heard("b", "two") == ["one", "two"]
    events = f"{chat.url}/events?until=now&exact=true"
    original, times = chat.client.get(events).text, ok(chat.client.get(f"{chat.url}/messages"))
    changed = {"name": "lead", "model": "openai-chat:lead", "system_prompt": "New."}
    ok(server.api.post("/config/import", json={"agents": [changed]}))

    assert heard("b", "two", **AGAIN) == heard("b", "two", **AGAIN) == ["one", "two"]
    assert (len(provider.requests), provider.requests[-1].system) == (4, "New.")
    assert chat.history() == ["one", "answer 1", "two", "answer 4"]
    assert ok(chat.client.get(f"{chat.url}/messages"))[1]["time"] == times[1]["time"]
    assert chat.say("b", "two") == "answer 4"
    assert heard("c", "never arrived", **AGAIN) == ["one", "two", "never arrived"]
    assert heard("b", "edited", messageId="b") == ["one", "edited"]
    assert heard("d", "more") == ["one", "edited", "more"]
    total = ok(chat.client.get(chat.url))["total"]
    assert (total["requests"], total["reused"]) == (2, 0)
    assert heard("a", "first", messageId="a") == ["first"]
    assert heard("e", "last") == ["first", "last"]
    assert len(provider.requests) == 9
    for exact, requests in ((False, 9), (True, 2)):
        used = ok(chat.client.get("/usage", params={"session": chat.id, "exact": exact}))["total"]
        assert (used["requests"], used["reused_requests"]) == (requests, 0)

    assert chat.client.get(events).text == original
    assert chat.history(exact=True) == ["one", "answer 1", "two", "answer 2"]
    assert listed(chat.client) == [chat.newest()] and len(listed(chat.client, exact=True)) == 5
    stranger = server.caller("chat", user="bob")
    for url in (chat.url, f"{chat.url}/messages"):
        assert chat.newest() not in refused(stranger.get(url), 404)
    refused(stranger.post(f"{chat.url}/ai-stream", json=chat.body("a", "x", **AGAIN)), 404)
    refused(chat.post("e", " ", messageId="e"), 422)
    assert chat.history() == ["first", "answer 8", "last", "answer 9"]

    ok(chat.client.delete(chat.url))
    refused(chat.post("e", "last", **AGAIN), 409, "SESSION_CLOSED")


def test_a_reloaded_chat_is_regenerated_by_its_transcripts_ids(database, server, counting):
    chat = Chat(server.api)
    chat.say("a", "yes"), chat.say("b", "no"), chat.say("c", "yes")

    def shown(id, text, role="user"):
        return {"id": id, "role": role, "parts": [{"type": "text", "text": text}]}

    def post(*messages, **fields):
        return server.api.post(f"{chat.url}/ai-stream", json={"messages": messages} | fields)

    transcript = ok(server.api.get(f"{chat.url}/messages"))
    one, two, three = (shown(each["id"], each["content"]) for each in transcript[::2])
    for _ in range(2):
        assert post(one, two, three, shown("r", "A reply.", "assistant"), **AGAIN).is_success
    assert chat.history() == ["yes", "answer 1", "no", "answer 2", "yes", "answer 5"]
    assert post(one, shown(two["id"], "maybe"), messageId=two["id"]).is_success
    assert post(one, two, shown("lost", "yes"), **AGAIN).is_success
    history = ["yes", "answer 1", "maybe", "answer 6", "yes", "answer 7"]
    assert chat.history() == history

    refused(post(one, two, three, **AGAIN), 409, "UNKNOWN_MESSAGE")
    refused(post(shown("0", "yes"), shown("1", "maybe"), **AGAIN), 409, "UNKNOWN_MESSAGE")
    refused(post(shown("0", "yes"), **AGAIN), 409, "UNKNOWN_MESSAGE")
    refused(post(shown("0", "other"), messageId="0"), 409, "UNKNOWN_MESSAGE")
    assert chat.history() == history

    for text in ("first edit", "second edit"):
        chat.say(one["id"], text, messageId=one["id"])
        assert ok(server.api.get(chat.url))["title"] == text


def test_erasing_one_tree_of_a_chat_or_all(database, server, counting):
    ada, bob = (server.caller("chat", user=name) for name in ("ada", "bob"))
    chats = [Chat(client) for client in (ada, ada, bob)]
    for chat in chats:
        chat.say("a", "one"), chat.say("b", "two"), chat.say("b", "2", messageId="b")
    kept, erased, _ = chats

    ok(ada.delete(erased.url, params={"erase": True}))
    refused(ada.get(erased.url), 404)
    ok(server.api.delete("/users/bob"))
    assert listed(server.api, exact=True) == [kept.newest(), kept.id]

    before = kept.history()
    retinue("delete", kept.id)
    refused(ada.get(kept.url, params={"exact": True}), 404)
    assert kept.history() == before
    assert json.loads(retinue("inspect", kept.newest(), "--request", 1).stdout)["model"] == "lead"
    kept.say("b", "2", **AGAIN)
    ok(ada.delete(f"/sessions/{kept.newest()}", params={"erase": True, "exact": True}))
    assert kept.history() == before
    ok(server.api.post("/operations/prune", json={"days": 0}))
    refused(ada.get(kept.url), 404)


def test_regenerates_at_once_leave_one_line_of_forks(database, server, counting):
    chat = Chat(server.api)
    chat.say("a", "one"), chat.say("b", "two")
    with ThreadPoolExecutor(6) as threads:
        edits = [threads.submit(chat.say, "b", f"edit {n % 3}", messageId="b") for n in range(6)]
    answers = [edit.result() for edit in edits]
    *past, message, answer = chat.history()
    assert past == ["one", "answer 1"] and message.startswith("edit") and answer in answers
    assert listed(server.api) == [chat.newest()]
    assert {each["state"] for each in ok(server.api.get("/sessions?exact=true"))} == {"AWAITING"}


def test_a_running_answer_stops_and_an_earlier_child_goes_on(database, server, provider):
    team(server, "lead", lead=["helper"])
    stuck = Events([chunk({"content": "Half"}), 60.0])

    def lead(seen):
        if not seen.steps:
            return call("spawn_helper", task="Dig.", background=True)
        if seen.said[-1] == "follow up":
            if len(seen.results) == 2:
                return seen.results[-1]
            child = re.search("[0-9a-f]{16}", seen.results[0])[0]
            return call("manage_children", action="read", id=child)
        return stuck if seen.said[-1] == "slow" else f"Heard: {seen.said[-1]}"

    provider.script = {"lead": lead, "helper": [stuck, "Gold."]}
    chat = Chat(server.api)
    chat.say("a", "Go.")
    chat.begin("b", "slow")
    eventually(lambda: provider.asked("helper") and provider.asked("lead")[-1].said[-1] == "slow")
    assert chat.say("b", "quick", messageId="b")
    eventually(lambda: re.match("(?s)Heard.*Gold", chat.history()[-1]))
    assert sum("Report from your child" in text for text in chat.history()[:-1]) == 1
    assert ok(server.api.get(chat.url, params={"exact": True}))["outcome"] == "abandoned"

    chat.say("b", "quick", **AGAIN)
    assert sum("Gold." in text for text in provider.asked("lead")[-1].said) == 1
    assert len(provider.asked("helper")) == 2

    chat.say("c", "hello")
    assert "Gold." in chat.say("c", "follow up", messageId="c")
    (child,) = ok(server.api.get(f"{chat.url}/child-runs"))["child_runs"]
    assert child["child_run_id"] in provider.asked("lead")[-1].results[0]
    requests = ok(server.api.post("/operations/list-requests", json={"id": chat.newest()}))
    assert not any(each.get("inexact") for each in requests["items"])
    assert requests["items"][0]["reused"] and not requests["items"][-1]["reused"]


def test_a_regenerated_answer_survives_a_kill_and_its_stream_resumes(server, provider):
    team(server, "lead")
    provider.script["lead"] = ["One.", Events([chunk({"content": "Half"}), 60.0]), "Whole."]
    chat = Chat(server.api)
    chat.say("a", "Go.")
    body = chat.body("a", "Go.", **AGAIN)
    with server.api.stream("POST", f"{chat.url}/ai-stream", json=body) as response:
        seen = next(each for each in sent(response.iter_lines()) if "Half" in str(each.data))
    server.restart()
    rest = server.api.post(f"{chat.url}/ai-stream", json=body, headers={"Last-Event-ID": seen.id})
    assert "Who" in rest.text and chat.history() == ["Go.", "Whole."]
    assert len(listed(server.api, exact=True)) == 2


def test_a_fork_has_the_chats_choices_and_the_holder_of_its_time(server, provider):
    agents = [{"name": name, "model": f"openai-chat:{name}"} for name in ("lead", "billing")]
    relations = [{"from": "lead", "to": "billing", "handoff": True}]
    teams = [{"name": "team", "entry_agent": "lead", "relations": relations}]
    ok(server.api.post("/config/import", json={"agents": agents, "teams": teams}))
    provider.script["lead"] = lambda seen: (
        call("hand_off_to_billing") if seen.said[-1] == "pay" else "Lead."
    )
    provider.script["billing"] = "Billing."
    chat = Chat(server.api)
    assert [chat.say(text, text) for text in ("hi", "pay", "more")] == ["Lead.", *["Billing."] * 2]
    narrowed = {"session": chat.id, "prompt": "x", "permission_mode": "read-only"}
    ok(server.api.post("/operations/send-message", json=narrowed))
    assert chat.say("more", "more", **AGAIN) == "Billing."
    assert chat.say("pay", "never mind", messageId="pay") == "Lead."
    assert chat.say("hi", "hi", **AGAIN) == "Lead."
    details = ok(server.api.post("/operations/inspect", json={"id": chat.newest()}))
    assert details["scope"]["permission_mode"] == "read-only"


def test_a_fork_goes_on_in_the_chats_worktree(server, provider):
    repository = Path("repo").resolve()
    script = "git init -q repo && git -C repo -c user.name=a -c user.email=a@a commit -q -m a"
    subprocess.run(f"{script} --allow-empty", shell=True, check=True)
    agent = {"name": "lead", "model": "openai-chat:lead", "tools": ["write_file", "read_file"]}
    agent |= {"isolation": "worktree", "environment": "here"}
    here = [{"name": "here", "workspace": str(repository)}]
    ok(
        server.api.post(
            "/config/import",
            json={"agents": [agent | {"permission_mode": "accept-edits"}], "environments": here},
        )
    )
    writing, reading = call("write_file", path="a", content="Kept."), call("read_file", path="a")
    provider.script["lead"] = [writing, "Written.", "Old.", reading, "Read."]
    chat = Chat(server.api)
    chat.say("a", "Write."), chat.say("b", "Read."), chat.say("b", "Read.", **AGAIN)
    assert "Kept." in provider.requests[-1].results[-1]
    detail = refused(server.api.delete(chat.url, params={"erase": True, "exact": True}), 422)
    assert "checkout" in detail
    ok(server.api.delete(chat.url, params={"erase": True}))
    assert not listed(server.api, exact=True)


def test_a_chat_on_its_own_keys_is_not_regenerated_on_the_servers(server, provider, counting):
    chat = Chat(server.api)
    own = {"session": chat.id, "prompt": "Go.", "id": "a", "keys": {"OPENAI_API_KEY": "own"}}
    ok(server.api.post("/operations/send-message", json=own))
    assert chat.say("a", "Go.") == "answer 1"
    assert "OPENAI_API_KEY" in refused(chat.post("a", "Go.", **AGAIN), 422)
    assert (chat.newest(), len(provider.requests)) == (chat.id, 1)


GUARD = """
from retinue import Blocked, Middleware

class Guard(Middleware):
    async def on_input(self, ctx, text):
        if "bad" in text:
            raise Blocked("Not that.")
        return text.replace("secret", "[hidden]")

guard = Guard()
"""


def test_middleware_sees_an_edit_before_it_is_stored(server, provider, counting):
    Path("guards.py").write_text(GUARD)
    chat = Chat(server.api)
    chat.say("a", "one")
    agent = {"name": "lead", "model": "openai-chat:lead", "middleware": ["guards:guard"]}
    Path("lead.yaml").write_text(json.dumps({"agents": [agent]}))
    retinue("apply", "lead.yaml", "--replace")
    assert "Not that." in chat.post("a", "bad", messageId="a").text
    assert chat.history() == ["one", "answer 1"]
    assert chat.say("a", "a secret", messageId="a") == chat.say("a", "a secret") == "answer 2"
    assert chat.history() == ["a [hidden]", "answer 2"]
