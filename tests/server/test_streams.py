"""Streams that break, and the real AI SDK as a client."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest
from aiohttp import web
from support.manual import blocks
from support.paths import ROOT
from support.programs import eventually, need, retinue
from support.provider import Events, chunk
from support.server import ok, refused, sent, team

from retinue import Agent
from retinue.testing import ScriptedModel, call

AI_SDK = "ai@6.0.347"
NPM_ENVIRON = dict(os.environ)  # with the real home, where npm's settings are


def slowly(*words, then=0.0):
    pieces = [part for word in words for part in (0.05, chunk({"content": word}))]
    return Events(
        [
            chunk({"reasoning_content": "Hm."}),
            *pieces,
            then,
            chunk(finish="stop"),
            b"data: [DONE]\n\n",
        ]
    )


def joined(events):
    """What a client has in the end, however its text was cut into deltas."""
    whole = []
    for event in events:
        data = event.data if isinstance(event.data, dict) else {}
        field = (
            "delta" if "delta" in data else "content" if event.event == "message_delta" else None
        )
        if field and whole and whole[-1][0] == (event.event, data.get("type"), data.get("id")):
            whole[-1][1] += data[field]
        elif field:
            whole.append([(event.event, data.get("type"), data.get("id")), data[field]])
        else:
            whole.append([event.event, event.data])
    return whole


@pytest.mark.parametrize("route", ["ai-stream", "chat"])
def test_a_stream_resumes_after_any_event_with_no_gap_or_repeat(server, provider, route, database):
    team(server, "lead", lead=["helper"])
    step = ["Asking.", call("spawn_helper", task="One."), call("spawn_helper", task="Two.")]
    provider.script = {"lead": [step, slowly("All ", "is ", "wéll ", "😀")], "helper": "Done."}
    if route == "chat":
        url, body = "/teams/team/chat", {"message": "Go."}
    else:
        id = ok(server.api.post("/agents/lead/conversations"))["session_id"]
        url, body = f"/sessions/{id}/ai-stream", {"content": "Go."}
    events = list(sent(server.api.post(url, json=body).text))
    assert len({event.id for event in events}) == len(events) > 8
    server.restart()
    for count, event in enumerate(events, 1):
        rest = sent(server.api.post(url, json=body, headers={"Last-Event-ID": event.id}).text)
        assert joined([*events[:count], *rest]) == joined(events)
    assert len(provider.asked("lead")) == 2
    refused(server.api.post(url, json=body, headers={"Last-Event-ID": "7"}), 422)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_turn_and_its_stream_go_on_after_the_server_ends(server, provider, database, how):
    team(server, "lead", lead=["helper"])
    provider.script = {
        "lead": [call("spawn_helper", task="Help."), slowly("Half ", then=100.0), "Whole."],
        "helper": ["Helped."],
    }
    id = ok(server.api.post("/agents/lead/conversations"))["session_id"]
    url, before = f"/sessions/{id}/ai-stream", []
    with server.api.stream("POST", url, json={"content": "Go."}) as response:
        events = sent(response.iter_lines())
        while not before or before[-1].data["type"] != "text-delta":
            before.append(next(events))
        early = list(sent(server.api.get(f"/sessions/{id}/events?until=now").text))
        code = server.stop(how)
        if how == signal.SIGTERM:
            assert (code, [each.data["type"] for each in events]) == (0, ["error"])
    server.start()
    after = [
        e.data for e in sent(server.api.get(url, headers={"Last-Event-ID": before[-1].id}).text)
    ]
    assert after[0] == {"type": "data-reply-withdrawn", "data": {"id": before[-1].data["id"]}}
    assert "".join(part["delta"] for part in after[:-1] if "delta" in part) == "Whole."
    stored = f"/sessions/{id}/events?until=quiet"
    late = sent(server.api.get(stored, headers={"Last-Event-ID": early[-1].id}).text)
    assert [*early, *late] == list(sent(server.api.get(stored).text))


def test_a_reader_that_stalls_or_leaves_holds_nothing_up(server, provider, database):
    team(server, "lead")
    ok(server.api.patch("/agents/lead", json={"tools": ["show_structured_output"]}))
    notice = call("show_structured_output", output_type="notice", text="Hi")
    provider.script["lead"] = [
        ["x" * 2**21, notice],
        ["y" * 2**21, notice],
        "z" * 2**21,
        slowly("Alone.", then=0.3),
    ]
    id = ok(server.api.post("/agents/lead/conversations"))["session_id"]
    url = f"/sessions/{id}/ai-stream"

    def answered(turns):
        session = ok(server.api.get(f"/sessions/{id}"))
        return (session["turns"], session["outcome"]) == (turns, "result")

    small = httpx.HTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)])
    reader = httpx.Client(
        base_url=server.api.base_url, headers=server.api.headers, transport=small, timeout=90
    )
    with reader, reader.stream("POST", url, json={"content": "Go."}) as response:
        eventually(lambda: answered(1))
        parts = [each.data for each in sent(response.read().decode())][:-1]
    assert sum(len(part.get("delta", "")) for part in parts) == 3 * 2**21
    with server.api.stream("POST", url, json={"content": "More."}):
        pass
    eventually(lambda: answered(2))
    with (
        server.api.stream("GET", f"/sessions/{id}/events"),
        server.api.stream("GET", f"{url}?turn=1"),
    ):
        assert server.stop() == 0


CLIENT = """
import { AbstractChat, DefaultChatTransport } from "ai";
const [api, token] = process.argv.slice(1);
const state = {
  status: "ready", error: undefined, messages: [], snapshot: (value) => structuredClone(value),
  pushMessage(message) { this.messages.push(message); },
  popMessage() { this.messages.pop(); },
  replaceMessage(index, message) { this.messages[index] = message; },
};
const data = [];
const chat = new (class extends AbstractChat {})({
  state,
  transport: new DefaultChatTransport({
    api,
    headers: { Authorization: `Bearer ${token}` },
    prepareReconnectToStreamRequest: () => ({ api }),
  }),
  onData: (part) => data.push(part.type),
});
await chat.sendMessage({ text: "Go." });
await chat.resumeStream();
const first = state.status;
await chat.sendMessage({ text: "Again." });
const [messages, error] = [structuredClone(state.messages), state.error?.message];
await chat.regenerate();
await chat.sendMessage({ text: "Edited.", messageId: state.messages[2].id });
await chat.regenerate({ messageId: state.messages[3].id });
await chat.sendMessage({ text: "Last." });
const later = state.messages.slice(2).map(({ parts }) => parts.at(-1).text);
console.log(JSON.stringify({ first, data, messages, error, later }));
"""


def ai_sdk():
    npm = need(shutil.which("npm"), "npm")
    folder = Path(tempfile.gettempdir(), f"retinue-tests-{os.getuid()}", AI_SDK)
    if not (folder / "node_modules/.package-lock.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [npm, "install", "--prefix", folder, "--ignore-scripts", "--no-audit", AI_SDK]
        subprocess.run(command, env=NPM_ENVIRON, check=True, capture_output=True)
    return folder


def test_the_ai_sdk_chats_through_the_stream(server, provider, database):
    team(server, "lead", lead=["helper"])
    refusal = web.json_response({"error": {"message": "no credit"}}, status=402)
    step = ["Asking.", call("spawn_helper", task="Help."), call("missing")]
    provider.script = {
        "lead": [step, slowly("It ", "is ", "done."), refusal, "A.", "B.", "C.", "D."],
        "helper": ["Helped."],
    }
    id = ok(server.api.post("/agents/lead/conversations"))["session_id"]
    arguments = [f"{server.url}/api/v1/sessions/{id}/ai-stream", server.admin_token]
    done = subprocess.run(
        ["node", "--input-type=module", "-e", CLIENT, *arguments],
        cwd=ai_sdk(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    chat = json.loads(done.stdout)
    assert chat["first"] == "ready" and "no credit" in chat["error"]
    assert set(chat["data"]) == {"data-child-runs-changed"}
    assert [
        (p["type"], p.get("state"), p.get("text") or p.get("output"))
        for p in chat["messages"][1]["parts"]
    ] == [
        ("step-start", None, None),
        ("text", "done", "Asking."),
        ("tool-spawn_helper", "output-available", "Helped."),
        ("tool-missing", "output-error", None),
        ("step-start", None, None),
        ("reasoning", "done", "Hm."),
        ("text", "done", "It is done."),
    ]
    said = [seen.said[1:] for seen in provider.asked("lead")[2:]]
    assert said == [["Again."], ["Again."], ["Edited."], ["Edited."], ["Edited.", "Last."]]
    stored = [each["content"] for each in ok(server.api.get(f"/sessions/{id}/messages"))]
    assert chat["later"] == stored[-4:] == ["Edited.", "C.", "Last.", "D."]


def test_the_manuals_recipe_reloads_a_chat_of_several_pages(server):
    said = [{"role": ("user", "assistant")[n % 2], "content": f"{n}."} for n in range(2100)]
    agent = Agent("lead", model=ScriptedModel(["Last."]))
    id = agent.run_sync("More.", history=said).session_id
    [recipe] = [each for each in blocks(ROOT / "docs/http.md", "js") if "Next-Cursor" in each]
    script = (
        f"const [, API, token, id] = process.argv; {recipe} console.log(JSON.stringify(messages))"
    )
    command = [need(shutil.which("node"), "node"), "--input-type=module", "-e", script, "--"]
    printed = subprocess.check_output([*command, f"{server.url}/api/v1", server.admin_token, id])

    messages = json.loads(printed)
    texts = [each["parts"][0]["text"] for each in messages]
    assert texts == [*(each["content"] for each in said), "More.", "Last."]
    assert len({each["id"] for each in messages}) == len(messages)


def test_an_edited_message_does_not_live_on_in_a_summary(server, provider):
    team(server, "lead")
    ok(server.api.patch("/agents/lead", json={"limits": {"context_tokens": 4_000}}))

    def facts(seen):
        return " ".join(sorted(set(re.findall(r"F\d", str(seen.body)))))

    provider.script["lead"] = facts
    id = ok(server.api.post("/agents/lead/conversations"))["session_id"]

    def say(key, text, **fields):
        message = {"id": key, "role": "user", "parts": [{"type": "text", "text": text}]}
        server.api.post(f"/sessions/{id}/ai-stream", json={"messages": [message]} | fields)
        return provider.requests[-1]

    for number in range(8):
        last = say(str(number), f"F{number} " + "word " * 600)
    assert "Summary of the conversation" in str(last.body)
    assert facts(say("2", "F9", messageId="2")) == facts(say("more", "More.")) == "F0 F1 F9"


def test_use_chat_can_be_told_to_reset_a_step(server, provider):
    team(server, "lead")
    provider.script["lead"] = [Events([chunk({"content": "Half"}), 0.3]), "Whole."]
    id = ok(server.api.post("/agents/lead/conversations"))["session_id"]
    text = server.api.post(
        f"/sessions/{id}/ai-stream?reset_steps=true", json={"content": "Go."}
    ).text
    assert text.index("Half") < text.index("reset-step") < text.index("Who")


@pytest.mark.parametrize("route", ["ai-stream", "chat"])
def test_a_childs_outage_shows_until_its_tree_is_erased(server, provider, route, database):
    team(server, "lead", lead=["helper", "idle"])
    limited = {"status": 429, "headers": {"retry-after": "200"}}
    provider.script = {
        "lead": [call("spawn_idle", task="Rest."), call("spawn_helper", task="Help.")],
        "idle": "Rested.",
        "helper": lambda _: web.json_response({"error": {"message": "slow down"}}, **limited),
    }
    id = ok(server.api.post("/agents/lead/conversations"))["session_id"]
    url, body = f"/sessions/{id}/ai-stream", {"content": "Go."}
    if route == "chat":
        url, body = "/teams/team/chat", {"message": "Go."}
    with server.api.stream("POST", url, json=body) as response:
        events = sent(response.iter_lines())
        told = next(e for e in events if "outage" in (e.event or e.data["type"])).data
        outage = told.get("data", told)
        assert "slow down. Trying again in 200.0 s." in outage["message"]
        (id,) = [each["id"] for each in ok(server.api.get("/sessions")) if each["outage"]]
        idle, helper = ok(server.api.get(f"/sessions/{id}/child-runs"))["child_runs"]
        assert (idle["outage"], helper["outage"]) == (None, outage["message"])
        assert helper["child_run_id"] == outage["session_id"]
        for command, rows in ((["list"], 1), (["tree", id], 2)):
            shown = retinue(*command)
            assert shown.stdout.count("(outage)") == rows and outage["message"] in shown.stderr

        ok(server.api.delete(f"/sessions/{id}?erase=true"))
        *_, why, last = events
    assert "erased" in str(why.data)
    assert last.data == "[DONE]" or last.data["outcome"] == "abandoned"
