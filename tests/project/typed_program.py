"""What type checkers must make of the API. Exactly the lines marked "wrong" are errors."""

from dataclasses import dataclass
from typing import assert_type

from pydantic import BaseModel

from retinue import (
    Agent,
    Finished,
    Limits,
    Middleware,
    ModelSettings,
    Orchestration,
    PartialOutput,
    RunContext,
    RunResult,
    Runtime,
    WorkflowContext,
    tool,
    workflow,
)


@dataclass
class Bank:
    name: str


class Reply(BaseModel):
    text: str


class ForBanks(Middleware[Bank]): ...


class ForNumbers(Middleware[int]): ...


def greeting(ctx: RunContext[Bank]) -> str:
    return ctx.deps.name


def count(ctx: RunContext[int]) -> str:
    return str(ctx.deps)


def check_number(ctx: RunContext[Bank], output: int) -> int:
    return output


@tool(confirm=True)
def pay(amount: int) -> str:
    return "Paid."


plain = Agent("plain", limits=Limits(usd=1), model_settings=ModelSettings(temperature=0))
either = Agent("either", output_type=Reply | list[int])
support = Agent(
    "support",
    deps_type=Bank,
    output_type=Reply,
    system_prompt=["Be kind.", greeting, lambda: "Be brief."],
    middleware=[ForBanks()],
    tools=[pay],
    delegates=[either],
    handoffs=[plain, "triage"],
)


@workflow
async def flow(ctx: WorkflowContext[Bank], task: str) -> list[Reply]:
    assert_type(ctx.deps, Bank)
    assert_type(await ctx.run(support, task), Reply)
    assert_type(await ctx.map(support, [task]), list[RunResult[Reply]])
    assert_type(await ctx.step(pay, 1), str)
    assert_type(await ctx.ask("Why?"), str)
    await ctx.run(support, task, converstion="a")  # wrong
    return []


async def right(runtime: Runtime, bank: Bank) -> None:
    assert_type(support, Agent[Bank, Reply])
    assert_type(await support.run("Hi.", deps=bank), RunResult[Reply])
    assert_type(plain.run_sync("Hi.").output, str)
    assert_type(either.run_sync("Hi.").output, Reply | list[int])
    assert_type(flow.run_sync("Hi.", deps=bank).output, list[Reply])
    assert_type((await runtime.run(support, "Hi.", deps=bank)).output, Reply)
    assert_type((await (await runtime.start(support, "Hi.", deps=bank)).wait()).output, Reply)
    assert_type(runtime.sync().start(support, "Hi.", deps=bank).wait().output, Reply)
    Orchestration("both", strategy="parallel", participants=[plain, support, flow])
    async for event in support.stream("Hi.", deps=bank):
        if isinstance(event, PartialOutput | Finished):
            assert_type(event.output, Reply)


async def mistaken(runtime: Runtime) -> None:
    Agent("a", sytem_prompt="Hi.")  # wrong
    Agent("a", permission_mode="readonly")  # wrong
    Agent("a", deps_type=Bank, system_prompt=[count])  # wrong
    Agent("a", deps_type=Bank, middleware=[ForNumbers()])  # wrong
    Agent("a", deps_type=Bank, output_type=Reply, output_validator=check_number)  # wrong
    Limits(dollars=1)  # wrong
    tool(confrim=True)  # wrong
    pay("all")  # wrong
    await support.run("Hi.", deps=7)  # wrong
    await support.run("Hi.", sesion="a")  # wrong
    await flow.run("Hi.", deps=7)  # wrong
    await runtime.run(support, "Hi.", deps=7)  # wrong
    runtime.sync().run(support, "Hi.", deps=7)  # wrong
    print(support.run_sync("Hi.").output.txet)  # wrong
