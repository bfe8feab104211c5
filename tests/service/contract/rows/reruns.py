"""Rows for seeing what was sent, and running it again."""

from contract import world as make
from contract.row import ID, WRITERS, Loosely, Row

SEE_PROMPTS = "person admin reader operator parent"
ELSEWHERE = "outsider stranger"

ROWS = {
    "list-requests": Row(
        ID,
        make.finished,
        SEE_PROMPTS,
        ELSEWHERE,
        python=Loosely(lambda runtime, made: runtime.session(made["id"]).requests()),
        cli="inspect $id --requests",
    ),
    "get-request": Row(
        ID | {"number": 1}, make.finished, SEE_PROMPTS, ELSEWHERE, cli="inspect $id --request 1"
    ),
}


def was_forked(world, made):
    return world.heard(f"again {made['word']}")


async def fork_and_wait(runtime, made):
    return await (await runtime.session(made["id"]).fork(1, message=f"again {made['word']}")).wait()


ROWS |= {
    "fork": Row(
        {"session": "$id", "step": 1, "message": "again $word"},
        make.root,
        WRITERS,
        "bob outsider",
        effect=was_forked,
        python=fork_and_wait,
        cli="fork $id --step 1 --message 'again $word'",
    ),
    "run-again": Row({"session": "$id"}, make.root, WRITERS, "bob outsider", shows="session_id"),
    "get-recording": Row(ID, make.root, "person admin reader operator", f"{ELSEWHERE} parent"),
    "compare": Row(
        {"a": "$id", "b": "$id"},
        make.root,
        "person admin reader operator",
        f"{ELSEWHERE} parent",
        python=lambda runtime, made: runtime.compare(made["id"], made["id"]),
        cli=Loosely("compare $id $id"),
    ),
}
