"""Importing a team, relating its agents and chatting with it, as a person would with curl."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
from support.programs import retinue, retinue_json
from support.provider import KEY
from support.server import ok, refused, sent

from retinue.testing import call

TEAM = """\
agents:
  - name: supervisor
    model_name: primary-model
    lifecycle: persistent
    system_prompt: |
      Break the request into bounded work. Delegate research and drafting,
      then review the result before answering the user.
    tools: [manage_tasks]

  - name: researcher
    model_name: worker-model
    lifecycle: spawn
    system_prompt: Search approved sources and return a concise brief.
    mcp_servers: [web-search]

  - name: writer
    model_name: worker-model
    lifecycle: spawn
    system_prompt: Draft an answer from the supplied research brief.

schemas:
  - name: content-team
    description: Delegated content workflow
    entry_agent: supervisor
    chat_enabled: true
    relations:
      - from: supervisor
        to: researcher
      - from: supervisor
        to: writer
"""

SEARCH = """\
from mcp.server.mcpserver import MCPServer
server = MCPServer("search")
@server.tool()
def search(query: str) -> str:
    "Search the web."
    return "found " + query
server.run()
"""


def test_a_team_is_imported_related_and_chatted_with_by_curl(server, provider, database):
    Path("content-team.yaml").write_text(TEAM)
    Path("search.py").write_text(SEARCH)
    token = server.token("config", "agents:write", "schemas:write", "chat")

    def curl(arguments):
        return server.shell(
            f'curl -H "Authorization: Bearer $TOKEN" {arguments}', URL=server.url, TOKEN=token
        )

    apply = '-X POST "$URL/api/v1/config/import" -H "Content-Type: application/x-yaml" --data-binary @content-team.yaml'
    assert 'body:3: no model named "primary-model"' in json.loads(curl(apply))["detail"]
    assert ok(server.api.get("/agents")) == []
    for name in ("primary", "worker"):
        ok(
            server.api.post(
                "/models", json={"name": f"{name}-model", "model": f"openai-chat:{name}"}
            )
        )
    ok(
        server.api.post(
            "/mcp-servers",
            json={"name": "web-search", "command": sys.executable, "args": ["search.py"]},
        )
    )
    assert [c["action"] for c in json.loads(curl(apply))["changes"]] == ["create"] * 4

    as_json = '-H "Content-Type: application/json"'
    relation = curl(
        f"""-X POST "$URL/api/v1/schemas/content-team/agent-relations" {as_json} -d '{{"source":"supervisor","target":"researcher"}}'"""
    )
    assert json.loads(relation)["target"] == "researcher"
    assert json.loads(curl('"$URL/api/v1/agents/supervisor"'))["can_spawn"] == [
        "researcher",
        "writer",
    ]
    memory = curl(
        f"""-X POST "$URL/api/v1/agents/researcher/capabilities" {as_json} -d '{{"type":"memory","enabled":true,"config":{{}}}}'"""
    )
    assert json.loads(memory)["type"] == "memory"

    provider.script["primary"] = [call("spawn_researcher", task="Look."), "The briefing."]
    provider.script["worker"] = ["A brief."]
    events = list(
        sent(
            curl(
                f"""-N "$URL/api/v1/schemas/content-team/chat" {as_json} -d '{{"message":"Research the topic and prepare a reviewed briefing."}}'"""
            )
        )
    )
    whole = [e for e in events if e.event != "message_delta"]
    assert [e.event for e in whole] == ["session", "tool_call", "tool_result", "message", "done"]
    assert (whole[1].data["tool"], whole[2].data["content"]) == ("spawn_researcher", "A brief.")
    assert (
        "".join(e.data["content"] for e in events if e.event == "message_delta") == "The briefing."
    )
    tools = " ".join(provider.asked("worker")[0].tools)
    assert "search" in tools and "memor" in tools


def test_definitions_have_versions_pages_and_clear_refusals(server, database):
    api = server.api
    made = ok(
        api.post("/agents", json={"name": "a", "system": "One.", "limits": {"steps": 3}}), 201
    )
    refused(api.post("/agents", json={"name": "a"}), 409, "NAME_TAKEN")
    assert ok(api.put("/agents/a", json=made)) == made
    patched = ok(
        api.patch("/agents/a", json={"system": "Two.", "limits": {"depth": 1}, "version": 1})
    )
    assert (patched["version"], patched["system_prompt"], patched["limits"]["steps"]) == (
        2,
        "Two.",
        3,
    )
    refused(api.put("/agents/a", json=made), 409, "AGENT_VERSION_CONFLICT")
    refused(api.delete("/agents/a?version=1"), 409, "AGENT_VERSION_CONFLICT")
    assert "no roster" in refused(api.patch("/agents/a", json={"multiagent": {"agents": []}}), 422)
    assert "cannot change" in refused(api.patch("/agents/a", json={"name": "b"}), 422)
    assert 'mean "system_prompt"' in refused(api.patch("/agents/a", json={"system_promt": ""}), 422)
    ignored = ok(api.patch("/agents/a", json={"can_spawn": ["b"]}))
    assert (ignored["can_spawn"], ignored["version"]) == ([], 2) and "read-only" in ignored[
        "warnings"
    ][0]

    for url in ("http://[", "http:///v1", "http://127.0.0.1:x"):
        assert "valid host" in refused(
            api.post("/models", json={"name": "m", "model": "openai:m", "base_url": url}), 422
        )

    names = [f"n{i}" for i in range(8)]
    report = ok(
        api.post(
            "/config/import", json={"agents": [{"name": n, "can_spawn": ["a"]} for n in names]}
        )
    )
    assert "can_spawn is read-only" in report["warnings"][0]
    listed, url = [], "/api/v1/agents?limit=4"
    while url:
        page = api.get(server.url + url)
        listed, url = listed + ok(page), page.links.get("next", {}).get("url")
    assert [(each["name"], each["can_spawn"]) for each in listed] == [
        (n, []) for n in ["a", *names]
    ]

    ok(api.post("/teams", json={"name": "t", "entry_agent": "a"}))
    refused(api.delete("/agents/a"), 409, "IN_USE")
    assert "itself" in refused(
        api.post("/teams/t/agent-relations", json={"source": "a", "target": "a"}), 422
    )
    ring = [{"source": a, "target": b} for a, b in zip(names, names[1:] + names[:1], strict=True)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda edge: api.post("/teams/t/agent-relations", json=edge), ring))
    assert sorted(each.status_code for each in answers) == [201] * 7 + [422]
    kept = ok(api.get("/teams/t/agent-relations"))
    ok(api.delete(f"/teams/t/agent-relations/{kept[0]['id']}"), 204)
    assert ok(api.get("/teams/t/agent-relations")) == kept[1:] and len(kept) == 7
    ok(api.delete("/schemas/t"), 204)
    refused(api.get("/teams/t"), 404)

    validator = jsonschema.Draft202012Validator(ok(api.get("/agent-configuration/schema")))
    assert validator.is_valid(
        {"name": "a", "model_name": "m", "engine": "claude", "options": {"disallowed_tools": []}}
    )
    assert not validator.is_valid(
        {"name": "a", "engine": "codex", "options": {"disallowed_tools": []}}
    )


def test_apply_and_export_use_the_server_that_is_named(server, monkeypatch, tmp_path, database):
    Path("team").mkdir()
    Path("team/a.yaml").write_text("agents: [{name: a, capabilities: [memory]}]")
    Path("bad.yaml").write_text("agents:\n  - {name: b, model: missing}")
    monkeypatch.setenv("RETINUE_TOKEN", server.token("config"))
    monkeypatch.setenv("RETINUE_URL", server.url)
    monkeypatch.setenv("RETINUE_HOME", str(tmp_path / "client"))
    assert retinue("apply", "team").stdout == "create agent a\n"
    assert ":2: no model named" in retinue("apply", "bad.yaml", code=2).stderr
    assert retinue("export").stdout == server.api.get("/config/export").text != "{}\n"


def test_an_export_applies_elsewhere_and_loses_only_secrets(home, monkeypatch, tmp_path):
    prompts = [
        "Two\nlines\n",
        " indented\n\n",
        "no",
        "tab\there\r\n",
        "été \u2028 ${X}",
        "a \n#b",
        "1e3",
        "\x85",
    ]
    models = [
        {
            "name": "m",
            "model": "openai:m",
            "api_key": KEY,
            "default": True,
            "api_version": "2024-10-21",
        },
        {"name": "v", "model": "openai:v", "api_key": "${MY_KEY}", "kind": "embedding"},
    ]
    agents = [{"name": f"a{i}", "system_prompt": text} for i, text in enumerate(prompts)]
    Path("in.yaml").write_text(json.dumps({"models": models, "agents": agents}))
    assert "create model m" in retinue("apply", "in.yaml", "--dry-run").stdout
    assert retinue_json("export") == {}
    retinue("apply", "in.yaml")
    assert {c["action"] for c in retinue_json("apply", "in.yaml")["changes"]} == {"unchanged"}
    exported = retinue("export").stdout
    assert KEY not in exported
    assert not any(KEY.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())
    Path("out.yaml").write_text(exported.replace("openai:m", "openai:n"))
    assert (
        'update model m\n  model: "openai:m" -> "openai:n"\nunchanged'
        in retinue("apply", "out.yaml", "--dry-run").stdout
    )

    monkeypatch.setenv("RETINUE_HOME", str(tmp_path / "other"))
    Path("out.yaml").write_text(exported)
    assert '"m" has no stored api_key' in retinue("apply", "out.yaml").stderr
    del models[0]["api_key"]
    assert retinue_json("export") == {"models": models, "agents": agents}
