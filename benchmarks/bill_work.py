"""The work that `bill.py` has billed, built the documented way in each framework.

    python bill_work.py FUNCTION JSON_ARGUMENTS

ANTHROPIC_BASE_URL must point at billing_server.py. `prompt`, `result` and `document` are in tokens.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable

MODEL, LEAD = "anthropic:claude-sonnet-5-5", "Delegate every item."


def rules(tokens: int) -> str:
    return "Follow the rules." + " rule" * (tokens * 4 // 5)


def lookup_of(tokens: int) -> Callable[[str], Awaitable[str]]:
    async def lookup(query: str) -> str:
        """Look a query up."""
        return query + " fact" * (tokens * 4 // 5)

    return lookup


async def retinue(prompt: int, result: int, limits: dict[str, int] | None = None) -> None:
    from retinue import Agent, TurnFailed

    worker = Agent("worker", system_prompt=rules(prompt), tools=[lookup_of(result)])
    lead = Agent("lead", model=MODEL, system_prompt=LEAD, delegates=[worker])
    try:
        await lead.run("go", limits=limits)
    except TurnFailed as failure:
        if not limits or failure.result.outcome != "limit-reached":
            raise


async def pydantic_ai(prompt: int, result: int, cached: bool = False) -> None:
    from pydantic_ai import Agent

    settings = {"anthropic_cache": True, "anthropic_cache_instructions": True} if cached else {}
    tools = [lookup_of(result)]
    worker = Agent(MODEL, instructions=rules(prompt), tools=tools, model_settings=settings)

    async def delegate(task: str) -> str:
        """Hand a task to the worker."""
        return (await worker.run(task)).output

    await Agent(MODEL, instructions=LEAD, tools=[delegate], model_settings=settings).run("go")


async def langgraph(prompt: int, result: int, cached: bool = False) -> None:
    from langchain.agents import create_agent
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    middleware = [AnthropicPromptCachingMiddleware()] if cached else []
    tools = [lookup_of(result)]
    worker = create_agent(MODEL, tools, system_prompt=rules(prompt), middleware=middleware)

    async def delegate(task: str) -> str:
        """Hand a task to the worker."""
        state = await worker.ainvoke({"messages": [("user", task)]}, {"recursion_limit": 1000})
        return state["messages"][-1].text

    lead = create_agent(MODEL, [delegate], system_prompt=LEAD, middleware=middleware)
    await lead.ainvoke({"messages": [("user", "go")]})


async def mapped(
    count: int, document: int = 0, has_tool: bool = False, batch: bool = False
) -> None:
    """It prints what Retinue says that the work cost. Run again, it resumes."""
    from retinue import Agent, workflow

    tools = [lookup_of(50)] if has_tool else []
    worker = Agent("worker", model=MODEL, system_prompt=rules(20), tools=tools)

    @workflow
    async def all_items(ctx, task: str) -> str:
        tasks = [f"question {number}" for number in range(count)]
        results = await ctx.map(worker, tasks, context="text" * document, batch=batch)
        return str(sum(each.outcome == "result" for each in results))

    result = await all_items.run("go", id="items")
    if result.output != str(count):
        raise SystemExit(f"only {result.output} of {count} items have a result")
    print(result.usage.usd)


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](**json.loads(sys.argv[2])))
