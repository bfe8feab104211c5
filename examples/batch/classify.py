"""Classify one message per line. Kill it at any point and run it again: no item is repeated.

retinue run examples/batch/classify.py:classify messages.txt --id january
"""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from retinue import Agent, workflow


class Label(BaseModel):
    topic: Literal["billing", "bug", "praise", "other"]


classifier = Agent("classifier", system_prompt="Classify the message.", output_type=Label)


def read_lines(path: str) -> list[str]:
    return [line for line in Path(path).read_text("utf-8-sig").splitlines() if line.strip()]


@workflow
async def classify(ctx, path):
    """Give one line of JSON for each message in a file."""
    messages = await ctx.step(read_lines, path)
    rows = []
    for message, item in zip(messages, await ctx.map(classifier, messages), strict=True):
        verdict = (
            {"topic": item.output.topic} if item.outcome == "result" else {"error": item.error}
        )
        rows.append(json.dumps({"message": message, **verdict}, ensure_ascii=False))
    return "\n".join(rows)
