"""Rows for seeing what was sent, and running it again."""

from contract import world as make
from contract.row import ID, Loosely, Row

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
