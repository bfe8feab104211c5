"""The database checks each query, and the model is asked again until one passes.

Run: python examples/sql_generation.py "yesterday's errors"
"""

import sqlite3
import sys
from datetime import date

from pydantic import BaseModel

from retinue import Agent, Retry, RunContext

SCHEMA = "CREATE TABLE logs (time TEXT, level TEXT, service TEXT, message TEXT)"


class Query(BaseModel):
    sql: str


class Unclear(BaseModel):
    question: str


async def explain(ctx: RunContext[sqlite3.Connection], answer: Query | Unclear) -> Query | Unclear:
    if isinstance(answer, Query):
        if not answer.sql.upper().startswith("SELECT"):
            raise Retry("Write a SELECT.")
        try:
            ctx.deps.execute(f"EXPLAIN {answer.sql}")
        except sqlite3.Error as error:
            raise Retry(f"The database says: {error}") from None
    return answer


writer = Agent(
    "writer",
    deps_type=sqlite3.Connection,
    output_type=Query | Unclear,
    system_prompt=[
        f"Write one SQLite query for this table:\n{SCHEMA}",
        lambda: f"Today is {date.today()}.",
    ],
    output_validator=explain,
)

if __name__ == "__main__":
    database = sqlite3.connect(":memory:")
    database.execute(SCHEMA)
    print(writer.run_sync(sys.argv[1], deps=database).output)
