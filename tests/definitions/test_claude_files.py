"""Agent files, skills, plugins and MCP files, as they are written for Claude Code."""

import json
from pathlib import Path

import pytest
from support.programs import retinue, retinue_json
from support.scripts import attempt, tool_names, write
from support.trees import relay

from retinue import Agent, DefinitionError, Runtime
from retinue.testing import ScriptedModel, call

WEB = ["web_search", "web_fetch"]
USUAL = ["read_file", "write_file", "edit_file", "search_files", "shell", *WEB]


def usual_but(*names):
    return [name for name in USUAL if name not in names]


def page(head, body="Do it."):
    return f"---\n{head}\n---\n{body}\n"


async def load(path):
    async with Runtime() as runtime:
        return await runtime.load(path)


async def agent_of(head):
    Path("a.md").write_text(page(head))
    return (await load("a.md")).agents[0]


@pytest.mark.parametrize(
    ("head", "tools", "commands", "warning"),
    [
        ("name: a", USUAL, [], ""),
        ("tools: *", USUAL, [], ""),
        ("tools: []", [], [], ""),
        ("tools: WebSearch, WebFetch", WEB, [], ""),
        ("tools:", [], [], '"tools" is empty'),
        ("tools: Read Glob MultiEdit", ["read_file", "search_files", "edit_file"], [], ""),
        ("tools:\n  - Glob\n  - TaskList", ["list_files", "manage_tasks"], [], ""),
        ("allowed-tools: Read", ["read_file"], [], ""),
        ("description: x\nTools: Read", ["read_file"], [], ""),
        ("description: x\ntools:Read", ["read_file"], [], ""),
        ("tools: Bash(git diff:*), Bash(npm test)", ["shell"], ["git diff *", "npm test"], ""),
        ("tools: [Bash(git:*), Bash]", ["shell"], [], ""),
        ("tools: Read(./src/**), Teleport", [], [], "a.md:2: left out tools"),
        ("tools: Read, Task", ["read_file"], [], "left out Task"),
        ("tools: mcp__GitHub__*, mcp__db__query", ["mcp__github", "mcp__db__query"], [], ""),
        ("disallowedTools: [Write, Edit", usual_but("write_file", "edit_file"), [], ""),
        ("disallowedTools: Bash(rm:*)", usual_but("shell"), [], "left out shell"),
        ("tools: Read, Grep\ndisallowedTools: Read(.env)", [], [], "left out read_file, search"),
    ],
)
async def test_tools_are_their_equivalents_and_never_more(head, tools, commands, warning, caplog):
    agent = await agent_of(head)
    assert (agent.tools, agent.shell_commands) == (tools, commands)
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


async def test_front_matter_is_read_as_people_write_it(caplog):
    description = 'Use it when: C# #1.\n\n<example>\nContext: A bug\nuser: "Fix: it"\n</example>'
    head = f"name: .NET Expert 4.8\ndescription: {description}\nmodel: Sonnet\nmaxTurns: 7\ntools: Read"
    Path("a.md").write_bytes(f"\ufeff{page(head)}".replace("\n", "\r\n").encode())
    (agent,) = (await load("a.md")).agents
    assert (agent.name, agent.description) == ("net-expert-4-8", description)
    assert (agent.model, agent.limits.steps, agent.tools) == (None, 7, ["read_file"])
    assert 'a.md:9: model "Sonnet"' in caplog.text and agent.system_prompt == "Do it."


async def test_a_hook_that_could_refuse_a_call_becomes_an_approval():
    agent = await agent_of("hooks:\n  PreToolUse:\n    - matcher: Bash|Edit\n      hooks: []")
    assert agent.confirm_before == ["edit_file", "shell"]


@pytest.mark.parametrize(
    "head",
    [
        "permissionMode: plann",
        "tols: Read",
        "description: x\n  tools: Read",
        "tools: {write: false}",
        "tools: Bash(git:*",
        "tools: Read\ntool: Bash",
    ],
)
async def test_a_restriction_that_cannot_be_read_is_refused(head):
    with pytest.raises(DefinitionError, match="a.md:[23]"):
        await agent_of(head)


def test_check_says_what_each_agent_of_a_folder_has_and_names_each_bad_file(tmp_path):
    servers = "mcpServers:\n  - db: {command: db}\n  - slack"
    files = {
        "agents/deep/er/one.md": page(f"tools: Read, Bash(git:*)\nskills: [tables]\n{servers}"),
        "agents/two.md": page("tools: []\npermissionMode: plan"),
        "agents/z/two.md": page("description: The same name."),
        "agents/broken.md": page("maxTurns: many"),
        "agents/lost.md": page("model: gpt"),
        "agents/README.md": "Not an agent.",
        "agents/guide.md": page("title: A page\ndescription: Not one either."),
        "skills/tables/SKILL.md": "Align the columns.",
    }
    write(tmp_path, files)
    checked = retinue("check", "agents", code=2)
    assert checked.stdout.splitlines() == [
        "agents loads without 3 of its files: 1 MCP server, 2 agents.",
        "  two: no tools; mode: read-only",
        "  one: read_file, shell(git *); MCP: db, slack; skills: tables",
    ]
    for cause in ("broken.md:", 'lost.md:2: no model named "gpt"', 'z/two.md: "two" is already'):
        assert cause in checked.stderr
    assert 'the unknown tool "mcp__slack"' in checked.stderr
    assert [each["name"] for each in retinue_json("apply", "agents")["changes"]] == [
        "db",
        "two",
        "one",
    ]


async def test_an_agent_file_runs_without_the_servers_that_are_not_configured(provider, caplog):
    provider.script["m"] = ["Done."]
    await agent_of("model: openai:m\ntools: Read, mcp__slack__post")
    async with Runtime() as runtime:
        await runtime.load("a.md")
        assert (await runtime.run("a", "Go.")).output == "Done."
    assert '"mcp__slack__post", which no enabled server offers' in caplog.text


@pytest.mark.parametrize("wrap", [lambda servers: servers, lambda servers: {"mcpServers": servers}])
async def test_a_server_that_cannot_be_used_spares_its_file(wrap, caplog):
    good = {
        "type": "http",
        "url": "https://a.test/mcp",
        "oauth": {"clientId": "1", "callbackPort": 9},
    }
    servers = {
        "empty": {"type": "http", "url": ""},
        "Good": good,
        "odd": 3,
        "ws": {"url": "ws://a"},
    }
    Path(".mcp.json").write_text(json.dumps(wrap(servers)))
    (server,) = (await load(".mcp.json")).mcp_servers
    assert (server.name, server.oauth_client_id, server.oauth_port) == ("good", "1", 9)
    assert all(f'"{name}" is left out' in caplog.text for name in ("empty", "odd", "ws"))


@pytest.fixture
def kit(tmp_path):
    servers = {"none": {"url": ""}, "down": {"command": "false"}, "keyed": {"command": "${UNSET}"}}
    files = {
        ".claude-plugin/plugin.json": '{"name": "kit", "agents": ["./gone.md"]}',
        ".mcp.json": json.dumps({"mcpServers": servers}),
        "NOTES.md": "Notes.",
        "skills/tables/SKILL.md": page(
            "description: Tables.\nargument-hint: [a] [b]",
            "${CLAUDE_PLUGIN_ROOT} ${CLAUDE_SKILL_DIR}",
        ),
        "skills/deploy/SKILL.md": page(
            "description: Ships.\ndisable-model-invocation: true", "Ship $ARGUMENTS."
        ),
        "skills/bad/SKILL.md": "",
        "agents/bad.md": page("maxTurns: many"),
        "agents/boss.md": page("tools: Agent(kit:scout)", "You direct ${CLAUDE_PLUGIN_ROOT}."),
        "agents/more/scout.md": page("tools: Read", "You scout."),
    }
    (tmp_path / "secret").write_text("secret")
    return write(tmp_path / "kit", files)


async def test_a_plugins_skills_reach_its_files_and_its_bad_parts_spare_the_rest(kit, caplog):
    found, request = await attempt(
        *(
            call("use_skill", name="tables", file=f)
            for f in ("", "../../NOTES.md", "../../../secret")
        ),
        call("use_skill", name="deploy"),
        plugins=["kit"],
    )
    assert found[:2] == [f"{kit} {kit}/skills/tables", "Notes."] and "outside" in found[2]
    assert 'no skill "deploy"' in found[3] and "Ships" not in request.system
    assert tool_names(request) == {"use_skill", "spawn_boss", "spawn_scout"}
    for part in ('"none"', '"down"', '"keyed"', "gone.md", "bad/SKILL.md", "agents/bad.md"):
        assert part in caplog.text


async def test_a_person_can_start_a_skill_that_the_model_may_not_choose(kit):
    model = ScriptedModel(relay(call("use_skill", name="deploy")))
    assert (await Agent("a", model=model, plugins=["kit"]).run("/deploy v2")).output == "Ship v2."


async def test_a_plugins_agent_delegates_to_those_that_it_names(kit):
    def reply(request):
        if "You scout" in request.system:
            return " ".join(sorted(tool_names(request)))
        name = "spawn_scout" if f"You direct {kit}." in request.system else "spawn_boss"
        return relay(call(name, task="Go."))(request)

    lead = Agent("lead", model=ScriptedModel(reply), plugins=["kit"])
    assert (await lead.run("Go.")).output == "read_file use_skill"


def test_check_takes_a_plugin_or_a_skill(kit, tmp_path):
    assert retinue("check", "kit").stdout.splitlines() == [
        "kit is valid: 2 MCP servers, 2 agents, 2 skills.",
        "  plugin kit: spawn_boss, spawn_scout; MCP: down, keyed; skills: deploy, tables",
        "  boss: spawn_scout; skills: deploy, tables",
        "  scout: read_file; skills: deploy, tables",
    ]
    assert "1 skill" in retinue("check", "kit/skills/tables").stdout
    market = {"plugins": [{"name": "lsp", "source": "./lsp", "lspServers": {}}]}
    write(tmp_path, {".claude-plugin/marketplace.json": json.dumps(market), "lsp/README.md": ""})
    assert "lspServers are used only by the claude engine" in retinue("check", "lsp").stderr


def test_a_projects_settings_are_named_as_unread(tmp_path):
    write(tmp_path, {".claude/agents/a.md": page("name: a"), ".claude/settings.json": "{}"})
    for folder in (".", ".claude/agents"):
        assert "settings.json gives only its deny and ask rules" in retinue("check", folder).stderr


def test_a_projects_ask_rules_need_a_person(tmp_path, provider):
    settings = json.dumps({"permissions": {"ask": ["Read(./.env)", "Skill(x)"]}})
    agent = page("name: a\nmodel: openai:m\ntools: Read, Grep, Bash")
    write(tmp_path, {".env": "hunter2", ".claude/settings.json": settings})
    write(tmp_path, {".claude/agents/a.md": agent})
    provider.script["m"] = [call("read_file", path=".env"), lambda seen: seen.results[0]]
    done = retinue("run", ".claude/agents/a.md", "Go.", code=124)
    assert "approve each call of read_file, search_files." in done.stderr
    assert "hunter2" not in done.stdout


def test_a_projects_deny_rules_bind_its_agent_files(tmp_path, provider):
    denied = ["Read(./.env)", "Read(/keys/**)", "Bash(git push:*)", "WebFetch(domain:example.com)"]
    settings = {"permissions": {"deny": [*denied, "Skill(x)"], "allow": ["Bash"]}}
    files = {".env": "hunter2", "keys/a": "hunter2", ".claude/settings.json": json.dumps(settings)}
    write(tmp_path, files | {".claude/agents/a.md": page("name: a\nmodel: openai:m")})
    calls = [call("read_file", path=".env"), call("read_file", path="keys/a")]
    calls += [call("shell", command="git push origin")]
    provider.script["m"] = [calls, lambda seen: "\n".join(seen.results)]
    done = retinue("run", ".claude/agents/a.md", "Go.")
    assert done.stdout.count("Denied by the rule") == 3 and "hunter2" not in done.stdout
    assert done.stderr.count("has no equivalent") == 1 and '"Skill(x)"' in done.stderr
    write(tmp_path, {".claude/settings.local.json": '{"permissions": '})
    assert "rules cannot be read" in retinue("run", ".claude/agents/a.md", "Go.", code=2).stderr
