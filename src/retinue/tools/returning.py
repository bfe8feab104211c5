"""`return_result`: a built-in agent's form of `retinue session return`."""

from functools import cache
from typing import Literal

from pydantic import Field

from retinue.core.outcomes import Outcome
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, built_in


class _Arguments(Arguments):
    """End your turn with this result."""

    result: str = Field(min_length=1)
    then: Literal["finish", "await"] = Field(
        "finish",
        description="finish stops your live children. await leaves them running, and you are "
        "woken by their reports or by a follow-up.",
    )


@cache
def return_result() -> Tool:
    return built_in(
        "return_result", _Arguments, _call, idempotent=True, read_only=True, internal=True
    )


async def _call(ctx: ToolContext, arguments: _Arguments) -> Output:
    return Output("Returned.", ends=Outcome("result", arguments.result, then=arguments.then))
