"""Rows for jobs, rooms and orchestration runs."""

from contract import world as make
from contract.row import HERE, ID, INSIDE, Row, was_heard


def has_post(world, made):
    return bool(world.do("read-room", room=made["word"]))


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

ROWS = JOBS
