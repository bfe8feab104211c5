"""Saving, exporting and importing lose nothing, and leave no name that leads nowhere."""

import yaml
from support.console import define
from support.server import ok, refused

AGENTS = """
models: [{name: small, model: "openai-chat:m", default: true}]
agents: [{name: lead}, {name: billing}, {name: support}]
"""
WEATHER = {"name": "weather", "url": "http://127.0.0.1/weather", "description": "The weather."}


def test_the_order_of_a_routers_rules_is_part_of_it(server, provider):
    def router(*names):
        words = {"billing": "refund", "support": "broken"}
        rules = ", ".join(f"{words[name]}: {name}" for name in names)
        define(
            server,
            "orchestrations: [{name: desk, strategy: router, participants: [billing, support], "
            f"settings: {{router_rules: {{{rules}}}}}}}]",
        )
        run = ok(
            server.api.post(
                "/orchestrations/desk/run", json={"input": "A refund for what is broken"}
            )
        )
        return ok(server.api.get(f"/orchestration-runs/{run['run_id']}"))["handoffs"][0]["to"]

    provider.script["m"] = "Done."
    define(server, AGENTS)
    assert router("billing", "support") == "billing"
    assert router("support", "billing") == "support"


def test_an_admins_export_holds_all_but_the_values_of_secrets(server):
    define(server, AGENTS)
    ok(server.api.post("/http-tools", json=WEATHER | {"headers": {"X-Key": "made-up-secret"}}))
    mcp = {"name": "files", "command": "true", "env": {"FILES_KEY": "made-up-secret"}}
    ok(server.api.post("/mcp-servers", json=mcp))
    ok(server.api.patch("/agents/lead", json={"tools": ["weather"]}))
    exported = server.api.get("/config/export").text
    assert "made-up-secret" not in exported

    other = server.caller("admin", app="another")
    ok(other.post("/config/import", content=exported))
    assert yaml.safe_load(other.get("/config/export").text) == yaml.safe_load(exported)
    assert list(ok(other.get("/http-tools/weather"))["headers"]) == ["X-Key"]
    assert list(ok(other.get("/mcp-servers/files"))["env"]) == ["FILES_KEY"]
    report = ok(server.api.post("/config/import", content=exported))
    assert {change["action"] for change in report["changes"]} == {"unchanged"}


def test_an_import_drops_what_was_added_since_only_if_that_is_accepted(server):
    file = (
        AGENTS + "teams: [{name: team, entry_agent: lead, relations: [{from: lead, to: billing}]}]"
    )
    define(server, file)
    ok(server.api.post("/agents/lead/capabilities", json={"type": "memory"}))
    ok(server.api.post("/teams/team/agent-relations", json={"source": "lead", "target": "support"}))
    why = refused(server.api.post("/config/import", content=file), 409)
    assert "memory" in why and "support" in why
    assert ok(server.api.get("/agents/lead"))["can_spawn"] == ["billing", "support"]

    assert (
        len(ok(server.api.post("/config/import?allow_removals=true", content=file))["removals"])
        == 2
    )
    define(server, AGENTS + "teams: [{name: team, entry_agent: lead}]")
    lead = ok(server.api.get("/agents/lead"))
    assert lead["can_spawn"] == lead["capabilities"] == []


def test_with_an_mcp_server_saved_names_are_still_checked_or_marked(server):
    define(server, AGENTS)
    ok(server.api.post("/mcp-servers", json={"name": "files", "command": "true"}))
    ok(server.api.post("/http-tools", json=WEATHER))
    saved = ok(server.api.patch("/agents/lead", json={"tools": ["weather", "wether"]}))
    assert "wether" in saved["warnings"][0]
    assert ok(server.api.get("/agents/lead"))["unknown_tools"] == ["wether"]
    assert "lead" in refused(server.api.delete("/http-tools/weather"), 409)
    refused(server.api.delete("/models/small"), 409)
