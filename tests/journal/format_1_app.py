"""An application that runs on format 1's release and on this one. Run, it fills a store."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from retinue import Agent, Runtime, ToolContext, TurnFailed, tool, workflow

PICTURE = "data:image/png;base64,iVBORyBwaWN0dXJl"
LONG = "0123456789" * 20_000


def note(line):
    with open("done.log", "a") as log:
        print(line, file=log)


@tool(confirm=True)
def refund(ctx: ToolContext) -> str:
    """Refund the order."""
    note(f"refund for {ctx.user}")
    return "Refunded."


def ledger() -> str:
    """Read the ledger."""
    return LONG


def die_once():
    if not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)


echo = Agent("echo", model="openai-chat:echo")
clerk = Agent("clerk", model="openai-chat:clerk", tools=[refund])
desk = Agent("desk", model="openai-chat:desk", delegates=[echo, clerk])
auditor = Agent("auditor", model="openai-chat:auditor", tools=[ledger, "manage_tasks"])
keeper = Agent("keeper", model="openai-chat:keeper", capabilities=["memory"])


@workflow
async def publish(ctx, task):
    draft = await ctx.run(echo, f"draft {task}")
    await ctx.step(note, "saved the draft")
    await ctx.step(die_once)
    return await ctx.run(echo, f"review {draft} with {len(ctx.images)} image")


class Customer:
    def __init__(self, name):
        self.name = name

    def bill(self):
        Path(f"billed-{self.name}").touch(exist_ok=False)


@workflow
async def billing(ctx, task):
    for name in ("bob", "cat") if Path("died").exists() else ("cat",):
        await ctx.step(Customer(name).bill)
    raise ValueError("bob could not be checked")


DEFINITIONS = [desk, auditor, keeper, publish]


async def fill():
    async with Runtime(definitions=DEFINITIONS) as runtime:
        await runtime.run(
            echo, "Look", id="picture", user="ada", images=[PICTURE, "https://example.com/a.png"]
        )
        await runtime.run(auditor, "Audit", id="audit")
        await runtime.run(keeper, "Ada likes tea", user="ada")
        await runtime.run(keeper, "Bob likes coffee", user="bob")
        await (await runtime.knowledge("handbook")).add_text("refunds", "Refunds take five days.")
        try:
            await runtime.run(desk, "Refund me", id="waiting", user="ada")
        except TurnFailed as failure:
            assert failure.interactions
        with suppress(TurnFailed):
            await runtime.run(billing, "all", id="billing")
        await runtime.run(publish, "a page", id="half-done", images=[PICTURE])


if __name__ == "__main__":
    import format_1_app

    asyncio.run(format_1_app.fill())
