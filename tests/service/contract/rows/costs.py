"""Rows for usage, budgets and batches."""

from contract import world as make
from contract.row import ID, OTHERS, READERS, Row, reading


def batched(world):
    started = world.do("start-session", "ada", target="echo", prompt="Later", batch=True)
    world.do("wait", id=started["session_id"])
    return {"id": started["session_id"]}


def budgeted(world):
    word = world.word()
    fields = {"name": word, "per": "user", "period": "month", "tokens": 10**12}
    world.do("create-definition", kind="budgets", fields=fields)
    return {"word": word}


ROWS = {
    "get-usage": reading(
        make.finished,
        shows="echo",
        python=lambda runtime, made: runtime.usage(session=made["id"]),
        cli="usage $id --json",
        rest="GET /usage?session=$id",
    ),
    "list-budgets": Row(
        {"user": "ada"},
        budgeted,
        READERS,
        apart="bob outsider",
        python=lambda runtime, made: runtime.budgets(user="ada"),
        cli="budgets --user ada --json",
        rest="GET /usage/budgets?user=ada",
    ),
    "list-batches": Row(
        ID,
        batched,
        READERS,
        f"{OTHERS} parent",
        shows="batch_0",
        python=lambda runtime, made: runtime.batches(session=made["id"]),
        cli="batches $id --json",
        rest="GET /batches?session=$id",
    ),
}
