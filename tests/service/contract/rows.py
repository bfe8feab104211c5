"""One row for each operation: how each interface spells it, and who may perform it.

`$name` stands for a value that the row's `given` function makes.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from contract import world as make
from contract.wires import operate


@dataclass
class Loosely:
    """A spelling whose answer has another shape than the operation's."""

    spelling: object


@dataclass
class Row:
    data: dict
    given: Callable
    allowed: str
    """Callers who get the answer, or have the effect."""
    hidden: str = ""
    """Callers who are told that there is no such thing."""
    apart: str = ""
    """Callers who succeed, but see and change nothing of what was given."""
    refusal: str = "FORBIDDEN"
    """What all the others get."""
    shows: str = "$word"
    effect: Callable | None = None
    python: object = None
    cli: object = None
    mcp: object = None
    rest: object = None
    console: object = None


OWN = "person admin ada backend"
READERS = f"{OWN} reader operator"
WRITERS = f"{OWN} operator"
OTHERS = "bob outsider stranger"
INSIDE = "parent stranger"
EDITORS = "person admin editor"
ID = {"id": "$id"}
HERE = {"folder": "$folder"}
AGENT = {"kind": "agents", "name": "$word"}
NEW_AGENT = {"name": "$word", "model": "small"}


def reading(given=make.finished, **spellings):
    return Row(spellings.pop("data", ID), given, f"{READERS} parent", OTHERS, **spellings)


def steering(given, state, **spellings):
    def effect(world, made):
        return world.state(made["id"]) == state

    fields = {"allowed": f"{WRITERS} parent", "hidden": OTHERS} | spellings
    return Row(ID, given, effect=effect, **fields)


def editing(data, given, effect, **spellings):
    return Row(data, given, EDITORS, "outsider", effect=effect, **spellings)


def agent_has(text):
    return lambda world, made: text in world.saved("agents", made["word"])


def agent_lacks(text):
    return lambda world, made: text not in world.saved("agents", made["word"])


def team_has(target):
    return lambda world, made: f'"{target}"' in world.saved("teams", "t" + made["word"])


def was_heard(world, made):
    return world.heard(made["word"])


def has_second_turn(world, made):
    return world.do("get-session", id=made["id"])["turns"] == 2


def is_titled(world, made):
    return any(view["title"] == made["word"] for view in world.do("list-sessions")["items"])


def is_answered(world, made):
    return world.do("list-pending", id=made["id"]) == []


def is_gone(world, made):
    return bool(operate(world.clients["admin"], "get-session", {"id": made["id"]}).refusal)


def has_post(world, made):
    return bool(world.do("read-room", room=made["word"]))


def has_documents(world, made):
    return bool(world.do("list-documents", collection=made["word"]))


def is_forgotten(world, made):
    return made["word"] not in json.dumps(world.do("list-memories", agent="keeper", user="ada"))


def token_named(world, made):
    return next((each for each in world.do("list-tokens") if each["name"] == made["word"]), None)


async def send_and_wait(runtime, made):
    return await (await runtime.session(made["id"]).send("More")).wait()


async def stored_events(runtime, made):
    return [str(each.event) async for each in runtime.session(made["id"]).events(live=False)]


async def search(runtime, made):
    return await (await runtime.knowledge(made["word"])).search("refunds")


async def sources(runtime, made):
    return await (await runtime.knowledge(made["word"])).sources()


async def add(runtime, made):
    return await (await runtime.knowledge(made["word"])).add([made["path"] + ".txt"])


async def save(runtime, made):
    return await runtime.save(await runtime.load(made["path"] + ".yaml"))


WORK = {
    "start-session": Row(
        {"target": "echo", "prompt": "$word"},
        make.nothing,
        f"{WRITERS} bob {INSIDE}",
        "outsider",
        effect=was_heard,
        python=lambda runtime, made: runtime.run("echo", made["word"]),
        cli="request echo $word",
        mcp=("dispatch", {"target": "echo", "prompt": "$word"}),
        console=("POST /sessions", {"target": "echo", "text": "$word"}),
    ),
    "send-message": Row(
        {"session": "$id", "prompt": "More"},
        make.finished,
        f"{WRITERS} parent",
        OTHERS,
        effect=has_second_turn,
        python=send_and_wait,
        cli="send $id More",
        mcp=("follow_up", {"session_id": "$id", "prompt": "More"}),
        rest=("POST /sessions/$id/ai-stream", {"content": "More"}),
        console=("POST /sessions/$id/send", {"text": "More"}),
    ),
    "open-chat": Row(
        {"agent": "echo", "title": "$word", "user": "ada"},
        make.nothing,
        OWN,
        "outsider",
        effect=is_titled,
        rest=("POST /agents/echo/conversations", {"title": "$word", "user": "ada"}),
    ),
    "resume": Row(
        ID,
        make.finished,
        "person admin operator",
        "outsider",
        shows="false",
        python=lambda runtime, made: runtime.session(made["id"]).resume(),
    ),
    # A session that may return is refused here only for its empty result.
    "return-result": Row({"result": " ", "then": "finish"}, make.nothing, "", refusal="REFUSED"),
    "start-run": Row(
        {"orchestration": "line", "input": "$word"},
        make.nothing,
        f"{WRITERS} bob editor {INSIDE}",
        "outsider",
        effect=was_heard,
        rest=("POST /orchestrations/line/run", {"input": "$word"}),
    ),
}

READING = {
    "locate": reading(shows="$id"),
    "wait": reading(
        python=lambda runtime, made: runtime.session(made["id"]).wait(),
        cli="wait $id --json",
        mcp=("wait", {"session_id": "$id"}),
    ),
    "get-result": reading(
        python=lambda runtime, made: runtime.session(made["id"]).result(), cli="result $id --json"
    ),
    "list-sessions": Row(
        {},
        make.root,
        READERS,
        apart=f"{OTHERS} parent",
        python=lambda runtime, made: runtime.sessions(),
        cli="list --json",
        mcp=("tree", {}),
        rest="GET /sessions",
        console="GET /sessions",
    ),
    "get-session": reading(
        python=lambda runtime, made: runtime.session(made["id"]).info(),
        rest="GET /sessions/$id",
        console="GET /sessions/$id",
    ),
    "get-tree": reading(
        shows="$id",
        python=lambda runtime, made: runtime.session(made["id"]).tree(),
        cli="tree $id --json",
        mcp=("tree", {"session_id": "$id"}),
        rest=Loosely("GET /sessions/$id/child-runs"),
        console="GET /sessions/$id/agents",
    ),
    "inspect": reading(cli="inspect $id --json"),
    "list-messages": reading(rest="GET /sessions/$id/messages", console="GET /sessions/$id"),
    "get-attachment": reading(
        data=ID | {"seq": "$seq", "index": 0},
        shows="",
        console="GET /sessions/$id/events/$seq/images/0",
    ),
    "list-events": reading(
        data=ID | {"timeout": 0},
        python=Loosely(stored_events),
        cli="watch $id --json",
        rest="GET /sessions/$id/events?until=now",
    ),
    "list-logs": reading(
        given=make.asking,
        shows="clerk",
        cli=Loosely("logs $id --json"),
        console="GET /sessions/$id/logs",
    ),
    "list-pending": Row(
        {},
        make.asking,
        f"{READERS} parent",
        apart=OTHERS,
        shows="$ask",
        python=lambda runtime, made: runtime.interactions(),
        cli="pending --json",
    ),
    "list-runs": Row(
        {},
        make.run,
        f"{READERS} editor",
        apart=f"{OTHERS} parent",
        rest="GET /orchestration-runs",
        console="GET /runs",
    ),
    "get-run": Row(
        ID,
        make.run,
        f"{READERS} editor",
        f"{OTHERS} parent",
        rest="GET /orchestration-runs/$id",
        console="GET /runs/$id",
    ),
}

STEERING = {
    "stop": steering(
        make.running,
        "FINISHED",
        python=lambda runtime, made: runtime.session(made["id"]).stop(),
        cli="stop $id",
        mcp=("stop", {"session_id": "$id"}),
        rest="POST /sessions/$id/interrupt",
        console="POST /sessions/$id/stop",
    ),
    "close": steering(
        make.running,
        "CLOSED",
        python=lambda runtime, made: runtime.session(made["id"]).close(),
        cli="close $id",
        rest="DELETE /sessions/$id",
        console="POST /sessions/$id/close",
    ),
    "discard": steering(make.running, "CLOSED", cli="discard $id"),
    "adopt": steering(
        make.running,
        "AWAITING",
        allowed="person admin operator",
        hidden="outsider",
        cli="adopt $id",
    ),
    "delete": Row(
        ID,
        make.root,
        WRITERS,
        "bob outsider",
        effect=is_gone,
        python=lambda runtime, made: runtime.session(made["id"]).delete(),
        cli="delete $id",
        rest="DELETE /sessions/$id?erase=true",
        console="POST /sessions/$id/delete",
    ),
    "forget": Row(
        {"user": "cy"},
        make.cys_session,
        "person admin backend",
        apart="outsider",
        effect=is_gone,
        python=lambda runtime, made: runtime.forget(user="cy"),
        cli="forget --user cy --yes",
        rest="DELETE /users/cy",
    ),
    "backup": Row(
        {"folder": "$folder/$word"},
        make.nothing,
        "person admin outsider",
        effect=lambda world, made: Path(world.folder, made["word"], "retinue.db").exists(),
        python=lambda runtime, made: runtime.backup(made["word"]),
        cli="backup $folder/$word",
    ),
    "prune": Row(
        {"days": 0},
        make.closed,
        "person admin",
        apart="outsider",
        effect=is_gone,
        python=lambda runtime, made: runtime.prune(0),
        cli="prune --older-than 0",
    ),
    "respond": Row(
        {"id": "$ask", "answer": True, "session": "$id"},
        make.asking,
        "person admin ada",
        "bob outsider",
        effect=is_answered,
        python=lambda runtime, made: runtime.session(made["id"]).respond(made["ask"], True),
        cli=Loosely("approve $ask"),
        rest=(
            "POST /sessions/$id/interaction-respond",
            {"interaction_id": "$ask", "answer": {"decision": "approve"}},
        ),
        console=("POST /sessions/$id/interactions/$ask", {"decision": "approve"}),
    ),
}

JOBS = {
    "run-job": Row(
        {"agent": "echo", "prompt": "$word", **HERE},
        make.nothing,
        f"person admin operator {INSIDE}",
        "outsider",
        effect=was_heard,
        cli="job run --agent echo $word",
    ),
    "list-jobs": Row(
        {"group": "$word", **HERE},
        make.job,
        "person admin reader operator",
        f"outsider {INSIDE}",
        cli="job list --group $word --json",
    ),
    "get-job": Row(
        ID,
        make.job,
        "person admin reader operator",
        f"outsider {INSIDE}",
        cli="job result $id --json",
    ),
    "wait-for-jobs": Row(
        {"group": "$word", **HERE},
        make.job,
        "person admin reader operator",
        f"outsider {INSIDE}",
        cli="job wait --group $word --json",
    ),
    "stop-jobs": Row(
        {"group": "$word", **HERE},
        make.running_job,
        "person admin operator",
        f"outsider {INSIDE}",
        effect=lambda world, made: world.state(made["id"]) == "FINISHED",
        cli="stop --group $word",
    ),
    "join-room": Row(
        {"room": "$word", "session": "$id"},
        make.finished,
        "person admin operator parent",
        "outsider stranger",
        cli="room join $word --session $id --json",
    ),
    "post-to-room": Row(
        {"room": "$word", "text": "Hello"},
        make.nothing,
        f"person admin operator {INSIDE}",
        apart="outsider",
        effect=has_post,
        cli="room post $word Hello",
    ),
    "read-room": Row(
        {"room": "room-$word"},
        make.post,
        f"person admin reader operator {INSIDE}",
        apart="outsider",
        shows="Said $word",
        cli="room read room-$word --json",
    ),
}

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

ROWS = WORK | READING | STEERING | JOBS | DEFINITIONS | TOKENS | KNOWLEDGE
