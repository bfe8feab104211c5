"""Rows for definitions, tokens, memories and knowledge."""

import json

from contract import world as make
from contract.row import (
    AGENT,
    EDITORS,
    ID,
    NEW_AGENT,
    OWN,
    Loosely,
    Row,
)


def editing(data, given, effect, **spellings):
    return Row(data, given, EDITORS, "outsider", effect=effect, **spellings)


def agent_has(text):
    return lambda world, made: text in world.saved("agents", made["word"])


def agent_lacks(text):
    return lambda world, made: text not in world.saved("agents", made["word"])


def team_has(target):
    return lambda world, made: f'"{target}"' in world.saved("teams", "t" + made["word"])


def has_documents(world, made):
    return bool(world.do("list-documents", collection=made["word"]))


def is_forgotten(world, made):
    return made["word"] not in json.dumps(world.do("list-memories", agent="keeper", user="ada"))


def token_named(world, made):
    return next((each for each in world.do("list-tokens") if each["name"] == made["word"]), None)


async def search(runtime, made):
    return await (await runtime.knowledge(made["word"])).search("refunds")


async def sources(runtime, made):
    return await (await runtime.knowledge(made["word"])).sources()


async def add(runtime, made):
    return await (await runtime.knowledge(made["word"])).add([made["path"] + ".txt"])


async def save(runtime, made):
    return await runtime.save(await runtime.load(made["path"] + ".yaml"))


def command_server(world):
    made = make.nothing(world)
    fields = {"name": made["word"], "command": "no-such-program"}
    world.do("create-definition", kind="mcp_servers", fields=fields)
    return made


DEFINITIONS = {
    "list-definitions": Row(
        {"kind": "agents", "limit": 1000},
        make.agent,
        EDITORS,
        apart="outsider",
        rest="GET /agents?limit=1000",
        console="GET /agents",
    ),
    "get-definition": editing(
        AGENT, make.agent, None, rest="GET /agents/$word", console="GET /agents/$word"
    ),
    "create-definition": Row(
        {"kind": "personas", "fields": {"name": "$word"}},
        make.nothing,
        EDITORS,
        apart="outsider",
        effect=lambda world, made: bool(world.saved("personas", made["word"])),
        rest=("POST /personas", {"name": "$word"}),
        console=("POST /personas/+", {"name": "$word"}),
    ),
    "duplicate-definition": editing(
        AGENT | {"new_name": "c$word"},
        make.agent,
        lambda world, made: "As it was" in world.saved("agents", "c" + made["word"]),
        console=("POST /agents/$word/duplicate", {"new_name": "c$word"}),
    ),
    "replace-definition": editing(
        AGENT | {"fields": NEW_AGENT},
        make.agent,
        agent_lacks("As it was"),
        rest=("PUT /agents/$word", NEW_AGENT),
    ),
    "patch-definition": editing(
        AGENT | {"fields": {"enabled": False}},
        make.agent,
        agent_has('"enabled": false'),
        rest=("PATCH /agents/$word", {"enabled": False}),
        console="POST /teams/any/members/$word",
    ),
    "delete-definition": editing(
        AGENT,
        make.agent,
        agent_lacks("name"),
        rest="DELETE /agents/$word",
        console=("POST /agents/$word/delete", {"version": "1"}),
    ),
    "add-relation": editing(
        {"team": "t$word", "source": "$word", "target": "slow"},
        make.team,
        team_has("slow"),
        rest=("POST /teams/t$word/agent-relations", {"source": "$word", "target": "slow"}),
    ),
    "remove-relation": editing(
        {"team": "t$word", "source": "$word", "target": "echo"},
        make.team,
        lambda world, made: not team_has("echo")(world, made),
        rest="DELETE /teams/t$word/agent-relations/$word.echo",
    ),
    "set-capability": editing(
        {"agent": "$word", "capability": {"type": "knowledge"}},
        make.agent,
        agent_has("knowledge"),
        rest=("POST /agents/$word/capabilities", {"type": "knowledge"}),
    ),
    "remove-capability": editing(
        {"agent": "$word", "type": "memory"},
        make.agent,
        agent_lacks('"memory"'),
        rest="DELETE /agents/$word/capabilities/memory",
    ),
    "set-vault": Row(
        {"name": "$word", "hosts": ["127.0.0.1"]},
        make.nothing,
        "person admin",
        apart="outsider",
        effect=lambda world, made: bool(world.saved("vaults", made["word"])),
        cli="vault set $word --host 127.0.0.1",
        rest=("POST /vaults", {"name": "$word", "hosts": ["127.0.0.1"]}),
    ),
    "import-definitions": Row(
        {"content": "$yaml64"},
        make.file,
        EDITORS,
        apart="outsider",
        effect=agent_has("name"),
        python=save,
        cli="apply $path.yaml",
        rest=("POST /config/import", "$yaml"),
        console=("POST /import", {"text": "$yaml", "apply": "1"}),
    ),
    "export-definitions": Row(
        {},
        make.agent,
        EDITORS,
        apart="outsider",
        cli="export --json",
        rest="GET /config/export",
        console="GET /export",
    ),
    "verify-model": editing(
        {"name": "small"},
        make.nothing,
        None,
        shows="openai-chat:echo",
        rest=Loosely("POST /models/small/verify"),
        console="POST /models/small/verify",
    ),
    "verify-mcp-server": Row(
        {"name": "$word"}, command_server, "person admin", "outsider", shows="no-such-program"
    ),
}

TOKENS = {
    "create-token": Row(
        {"scopes": ["chat"], "name": "$word", "user": "ada"},
        make.nothing,
        "person admin backend",
        apart="outsider",
        effect=lambda world, made: bool(token_named(world, made)),
        cli="token create chat --name $word --user ada",
        rest=("POST /tokens", {"scopes": ["chat"], "name": "$word", "user": "ada"}),
        console=("POST /tokens", {"scopes": "chat", "name": "$word", "user": "ada"}),
    ),
    "list-tokens": Row(
        {},
        make.token,
        "person admin backend",
        apart="outsider",
        cli="token list --json",
        rest="GET /tokens",
        console="GET /tokens",
    ),
    "revoke-token": Row(
        ID,
        make.token,
        "person admin backend",
        "outsider",
        effect=lambda world, made: bool(token_named(world, made)["revoked"]),
        cli="token revoke $id",
        rest="DELETE /tokens/$id",
        console="POST /tokens/$id/revoke",
    ),
}

KNOWLEDGE = {
    "list-memories": Row(
        {"agent": "keeper", "user": "ada"},
        make.memory,
        OWN,
        apart="outsider",
        cli="memory list keeper --user ada --json",
    ),
    "forget-memories": Row(
        {"agent": "keeper", "ids": None, "user": "ada"},
        make.memory,
        OWN,
        apart="outsider",
        effect=is_forgotten,
        cli="memory forget keeper --all --user ada",
    ),
    "move-memories": Row(
        {"agent": "keeper", "to": "dee", "user": "ada"},
        make.memory,
        "person admin",
        apart="outsider",
        effect=is_forgotten,
        cli="memory move keeper --user ada --to dee",
    ),
    "add-documents": Row(
        {"collection": "$word", "paths": ["$path.txt"]},
        make.file,
        "person",
        effect=has_documents,
        python=add,
        cli="knowledge add $word $path.txt",
    ),
    "list-documents": Row(
        {"collection": "$word"},
        make.document,
        "person admin",
        apart="outsider",
        python=sources,
        cli="knowledge list $word --json",
    ),
    "search-documents": Row(
        {"collection": "$word", "query": "refunds"},
        make.document,
        "person admin",
        apart="outsider",
        python=search,
        cli="knowledge search $word refunds --json",
    ),
    "remove-document": Row(
        {"collection": "$word", "document": "$path.txt"},
        make.document,
        "person admin",
        "outsider",
        effect=lambda world, made: not has_documents(world, made),
        cli="knowledge remove $word $path.txt",
    ),
    "store-graph": Row(
        {"name": "$word", "content": "$json64"},
        make.file,
        "person admin outsider",
        shows="",
        cli="knowledge graph $word $path.json",
    ),
}

ROWS = DEFINITIONS | TOKENS | KNOWLEDGE
