"""Rows for giving work to sessions, reading them and steering them."""

from pathlib import Path

from contract import world as make
from contract.row import (
    ID,
    INSIDE,
    OTHERS,
    OWN,
    READERS,
    WRITERS,
    Loosely,
    Row,
    reading,
    steering,
    was_heard,
)
from contract.wires import operate


def has_second_turn(world, made):
    return world.do("get-session", id=made["id"])["turns"] == 2


def is_titled(world, made):
    return any(view["title"] == made["word"] for view in world.do("list-sessions")["items"])


def is_answered(world, made):
    return world.do("list-pending", id=made["id"]) == []


def is_gone(world, made):
    return bool(operate(world.clients["admin"], "get-session", {"id": made["id"]}).refusal)


async def send_and_wait(runtime, made):
    return await (await runtime.session(made["id"]).send("More")).wait()


async def stored_events(runtime, made):
    return [str(each.event) async for each in runtime.session(made["id"]).events(live=False)]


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
        mcp=("tree", {"limit": 50}),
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

ROWS = WORK | READING | STEERING
