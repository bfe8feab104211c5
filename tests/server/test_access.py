"""What each token may do, and where secrets may go."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from aiohttp import web
from support.programs import retinue
from support.provider import KEY, Provider
from support.server import ok, refused, sent, team

from retinue.journal.secrets import seal

WRITER = ("config", "agents:write", "teams:write", "models:write", "mcp:write")
OWN_KEY = "sk-a-key-of-the-callers-own"


def test_nothing_crosses_apps_and_a_chat_token_reaches_only_its_sessions(
    server, provider, database
):
    team(server, "lead")
    provider.script["lead"] = "Hi."
    mine, theirs = server.caller("chat"), server.caller("chat")
    reader, foreign = server.caller("sessions:read"), server.caller("admin", app="other")
    body = {"message": "Hello", "client_message_id": "same", "stream": False}
    id, other = (
        ok(who.post("/teams/team/chat", json=body))["session_id"] for who in (mine, theirs)
    )
    assert id != other
    *_, last = sent(mine.get(f"/sessions/{id}/ai-stream?turn=1").text)
    for stranger in (theirs, foreign):
        for tail in ("", "/messages", "/events", "/child-runs", "/ai-stream"):
            refused(stranger.get(f"/sessions/{id}{tail}"), 404)
        refused(stranger.post(f"/sessions/{id}/ai-stream", json={"content": "Hi"}), 404)
        refused(stranger.post(f"/sessions/{id}/interrupt"), 404)
        refused(stranger.delete(f"/sessions/{id}"), 404)
        refused(stranger.post("/teams/team/chat", json={"message": "Hi", "session_id": id}), 404)
        refused(stranger.post("/teams/team/chat", json={}, headers={"Last-Event-ID": last.id}), 404)
    assert [s["session_id"] for s in ok(mine.get("/sessions"))] == [id]
    first = reader.get("/sessions?limit=1")
    both = ok(first) + ok(reader.get("/sessions", params={"cursor": first.headers["Next-Cursor"]}))
    assert [s["session_id"] for s in both] == [other, id]
    refused(reader.post(f"/sessions/{id}/interrupt"), 403)
    assert ok(foreign.get("/sessions")) == ok(foreign.get("/agents")) == []
    for path in ("/agents", "/models", "/vaults", "/config/export", "/metrics"):
        refused(mine.get(path), 403, "FORBIDDEN")
    refused(mine.post("/agents/openai-chat:lead/conversations"), 404)
    refused(
        mine.post("/teams/team/chat", json={"message": "See", "images": ["/etc/hostname"]}), 422
    )
    counted = 'retinue_turns_total{outcome="result"} 2.0'
    assert counted in reader.get(f"{server.url}/metrics").text
    assert counted not in foreign.get("/metrics").text


def test_only_an_admin_defines_what_runs_on_the_host(server, database):
    Path("planted.py").write_text("open('imported', 'w')\ndef f(): ...")
    writer = server.caller(*WRITER)
    ok(writer.post("/agents", json={"name": "plain"}))
    agents = [
        {"tools": ["planted:f"]}, {"tools": ["shell"]}, {"tools": ["read_file"]}, {"output_type": "planted:f"},
        {"engine": "command", "command": ["true"]}, {"engine": "claude"}, {"permission_mode": "accept-edits"},
        {"model": "python:planted:f"}, {"fallback_models": ["local:/tmp"]}, {"skills": ["."]}, {"plugins": ["."]},
        {"repository": "."}, {"folder": "."}, {"isolation": "worktree"}, {"env": {"A": "b"}},
        {"capabilities": [{"type": "knowledge", "config": {"sources": ["."]}}]},
        {"capabilities": [{"type": "knowledge", "config": {"embedding_model": "local:/tmp"}}]},
    ]  # fmt: skip
    debate = {
        "strategy": "debate",
        "participants": ["plain"],
        "settings": {"model": "python:planted:f"},
    }
    others = {
        "personas": {"tools": ["planted:f"]}, "mcp_servers": {"command": "true"}, "models": {"model": "local:/tmp"},
        "environments": {}, "vaults": {}, "workflows": {"function": "planted:f"}, "orchestrations": debate,
    }  # fmt: skip
    for kind, fields in [*(("agents", each) for each in agents), *others.items()]:
        refused(writer.post("/config/import", json={kind: [{"name": "x"} | fields]}), 403)
        if kind != "workflows":
            refused(writer.post(f"/{kind.replace('_', '-')}", json={"name": "x"} | fields), 403)
    for fields in agents:
        refused(writer.patch("/agents/plain", json=fields), 403)
    assert not Path("imported").exists()

    ok(server.api.post("/mcp-servers", json={"name": "files", "command": "true"}))
    ok(server.api.post("/environments", json={"name": "box", "sandbox": True}))
    coder = {"name": "coder", "tools": ["shell"], "environment": "box", "confirm_before": ["shell"]}
    ok(server.api.post("/agents", json=coder))
    ok(writer.patch("/agents/plain", json={"mcp_servers": ["files"]}))
    ok(writer.patch("/agents/coder", json={"system_prompt": "Be careful."}))
    ok(writer.post("/teams", json={"name": "t", "entry_agent": "coder"}))
    for loosening in (
        {"environment": None},
        {"confirm_before": []},
        {"tools": ["shell", "write_file"]},
    ):
        refused(writer.patch("/agents/coder", json=loosening), 403)
    refused(writer.patch("/mcp-servers/files", json={"args": ["-x"]}), 403)
    again = ok(writer.post("/config/import", content=writer.get("/config/export").text))
    assert {change["action"] for change in again["changes"]} == {"unchanged"}


def test_only_an_admin_chooses_where_a_stored_or_environment_key_goes(
    server, provider, home, database
):
    writer, stored = server.caller(*WRITER), "sk-stored-by-the-admin"
    with Provider() as elsewhere:
        provider.script["m"] = elsewhere.script["m"] = "OK"
        there = {"base_url": f"{elsewhere.url}/v1"}

        def key_sent(name, to):
            assert ok(writer.post(f"/models/{name}/verify"))["ok"]
            return to.requests[-1].headers.get("Authorization", "").removeprefix("Bearer ")

        made = ok(
            server.api.post(
                "/models", json={"name": "m", "model": "openai-chat:m", "api_key": stored}
            )
        )
        assert made["api_key"] == "***"
        refused(writer.patch("/models/m", json=there), 403)
        refused(writer.put("/models/m", json=made | there), 403)
        refused(writer.put("/models/m", json={"model": "openai-chat:m"} | there), 403)
        refused(writer.patch("/models/m", json={"model": "openrouter:m"}), 403)
        refused(writer.patch("/models/m", json={"headers": {"Host": "localhost"}}), 403)
        ok(writer.put("/models/m", json=made | {"description": "Kept."}))
        assert key_sent("m", provider) == stored

        same_host = {"name": "e", "model": "openai-chat:m", "base_url": f"{provider.url}/other"}
        refused(writer.post("/models", json=same_host), 403)
        ok(writer.post("/models", json=same_host | {"api_key": OWN_KEY}))
        refused(writer.patch("/models/e", json={"api_key": None}), 403)

        ok(writer.post("/models", json={"name": "own", "model": "openai-chat:m"} | there))
        assert key_sent("own", elsewhere) == ""
        for who in (writer, server.api):
            for literal in ("${OPENAI_API_KEY}", seal(stored), OWN_KEY):
                ok(who.patch("/models/own", json={"api_key": literal}))
                assert key_sent("own", elsewhere) == literal
            refused(
                who.patch("/models/own", json={"base_url": elsewhere.url + "/${OPENAI_API_KEY}"}),
                422,
            )

        Path("m.yaml").write_text(
            'mcp_servers: [{name: s, url: "${OPENAI_BASE_URL}", headers: {X-Key: "${OPENAI_API_KEY}"}}]'
        )
        retinue("apply", "m.yaml")
        refused(writer.patch("/mcp-servers/s", json={"url": elsewhere.url}), 403)
        ok(
            server.api.post(
                "/vaults", json={"name": "v", "hosts": ["127.0.0.1"], "secrets": {"X-Key": stored}}
            )
        )
        refused(
            writer.post("/mcp-servers", json={"name": "t", "url": f"{elsewhere.url}/echo"}), 403
        )

    shown = "".join(server.api.get(path).text for path in ("/models", "/vaults", "/config/export"))
    on_disk = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    for secret in (stored, OWN_KEY, KEY):
        assert secret not in shown and secret.encode() not in on_disk
    assert "sealed:" not in shown


class Embeddings(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"data": [{"index": 0, "embedding": [0.6, 0.8, 0]}]}')


def test_verifying_a_model_tries_it(server, provider, database):
    provider.script["m"] = [web.json_response({"error": {"message": f"bad key {KEY}"}}, status=401)]
    ok(server.api.post("/models", json={"name": "m", "model": "openai:m"}))
    verdict = ok(server.api.post("/models/m/verify"))
    assert not verdict["ok"] and "bad key" in verdict["error"] and KEY not in verdict["error"]
    with HTTPServer(("127.0.0.1", 0), Embeddings) as embeddings:
        threading.Thread(target=embeddings.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{embeddings.server_port}/v1"
        ok(
            server.api.post(
                "/models",
                json={"name": "e", "kind": "embedding", "model": "openai:e", "base_url": url},
            )
        )
        verdict = ok(server.api.post("/models/e/verify"))
    assert (verdict["ok"], verdict["embedding_dim"]) == (True, 3)


def test_a_body_past_a_limit_is_refused_with_the_limit(server, database):
    api = server.api
    assert "32 MB" in refused(api.post("/agents", content=(b" " * 2**20 for _ in range(33))), 413)
    for depth in (50, 100_000):
        assert "40 levels" in refused(api.post("/agents", content="[" * depth + "]" * depth), 400)
    assert "200,000" in refused(api.post("/agents", json=[0] * 200_001), 413)
    for bad in (b"{", b'{"name": "\\ud800"}', b'{"name": "\xff"}', b'{"name": NaN}'):
        refused(api.post("/agents", content=bad), 400)
    ok(api.post("/agents", content=b'\xef\xbb\xbf{"name": "marked"}'))
    aliases = "x-0: &a0 [x, x]\n" + "".join(
        f"x-{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)
    )
    assert "aliases" in refused(api.post("/config/import", content=aliases), 422)
    assert "200,000" in refused(api.post("/config/import", content="[" + "a," * 900_000), 422)
    assert "40 levels" in refused(api.post("/config/import", content="[" * 100_000), 422)
    assert "2 MB" in refused(api.post("/config/import", content="#" * 2**22), 422)
    refused(api.post("/config/import?dryrun=1", content="agents: [{name: a}]"), 422)
    assert ok(api.post("/config/import?dry_run=true", content="agents: [{name: a}]"))["changes"]
    refused(api.get("/agents/a"), 404)
