"""The program that is killed: two users' trees that use every feature at once.

It tells the outside of each effect as that happens. Every task names its conversation, as in
`@ada.leaf1`, and every piece of work comes back as a fact, as in `#ada.leaf1`.
"""

import asyncio
import os
import random
import uuid
from pathlib import Path

from retinue import (
    Agent,
    Approve,
    Deny,
    Middleware,
    ModelDefinition,
    Runtime,
    ToolContext,
    TurnFailed,
    tool,
    workflow,
)

USERS = ("ada", "bob")
ITEMS = 3
SECRET = "hunter2"
FOREMAN = """
if [ "$RETINUE_TURN" = 1 ]; then
  user=$(cat)
  retinue job run --agent billing "@$user.job" --group wave
  retinue job run "echo $user >> ../shell-jobs" --group wave
  retinue session return --await --until-group wave Started.
else
  retinue session return --finish -
fi
"""

outside = None
"""A pipe to the process that kills this one."""


async def effect(*told):
    outside.send(told)
    await asyncio.sleep(random.uniform(0, 0.005))


async def act(ctx: ToolContext, name: str) -> str:
    """Has an effect that must not be repeated."""
    await effect("act", name, ctx.user)
    return f"did {name}"


@tool(confirm=True)
async def pay(ctx: ToolContext, name: str) -> str:
    """Has an effect that a person must approve."""
    return await act(ctx, name)


@tool(idempotent=True)
async def read(ctx: ToolContext, name: str) -> str:
    """May be repeated."""
    await effect("read", name, ctx.idempotency_key)
    return f"#{name} {'and so on ' * 120}"


async def draw(user: str) -> str:
    await effect("draw", user, number := uuid.uuid4().hex[:5])
    return number


class Guard(Middleware):
    best_effort = True

    async def on_input(self, ctx, text):
        return text.replace(SECRET, "[hidden]")

    async def around_tool(self, ctx, call, proceed):
        output = await proceed(call)
        if call.name in ("act", "pay"):
            output.text += f" (seen by {ctx.user}'s guard)"
        return output


def agent(name, window=None, **fields):
    model = ModelDefinition(
        name=f"{name}-model", model=f"openai-chat:{name}", context_tokens=window
    )
    return Agent(name, model=model, **fields)


leaf, item = agent("leaf", tools=[act, read]), agent("item", tools=[act])
billing = agent("billing", tools=[act])
desk = agent("desk", tools=[pay], handoffs=[billing])
scribe = agent("scribe", window=2000, tools=[read])
coder = agent("coder", tools=["write_file"], isolation="worktree")
lead = agent("lead", delegates=[leaf, desk, scribe])
manager = agent("manager", delegates=[coder], tools=["merge_changes"])
closer = agent("closer")
foreman = Agent(
    "foreman",
    engine="command",
    command=["sh", "-c", FOREMAN],
    options={"idempotent": True},
    delegates=[billing],
    lifecycle="persistent",
)
crew = agent("crew", delegates=[foreman])


@workflow(middleware=[Guard()])
async def everything(ctx, user: str) -> str:
    items = [f"@{user}.item{number}" for number in range(ITEMS)]
    number, batched, is_wanted, *reports = await asyncio.gather(
        ctx.step(draw, user),
        ctx.map(item, items, batch=True),
        ctx.confirm(f"{user}.go"),
        ctx.run(lead, f"@{user}.lead {SECRET}"),
        ctx.run(manager, f"@{user}.manager"),
        ctx.run(crew, f"@{user}.crew"),
    )
    facts = " ".join([*reports, *(each.output for each in batched)])
    return await ctx.run(closer, f"@{user}.closer drew={number} wanted={is_wanted} {facts}")


async def answer(interaction):
    name = interaction.arguments["name"] if interaction.arguments else interaction.prompt
    await effect("asked", name, (interaction.root_id, interaction.id))
    if name.endswith("denied"):
        return Deny()
    return Approve(arguments={"name": f"{name}-by-hand"} if name.endswith("edited") else None)


async def work_for(runtime, user):
    options = {"id": user, "user": user, "permission_mode": "unrestricted"}
    try:
        result = await runtime.run(everything, user, on_interaction=answer, **options)
    except TurnFailed as failure:
        outside.send(("failed", user, str(failure)))
        return
    outside.send(("result", user, result.output))
    Path(f"../{user}-has-finished").touch()

    tree = await runtime.session(result.session_id).tree()
    last = runtime.session(next(each.id for each in tree if each.agent == "closer"))
    fork = await last.fork(1, message=f"@{user}.fork #{user}.fork", id=f"{user}-fork")
    forked = await fork.wait(on_interaction=answer)
    outside.send(("forked", user, forked.output or forked.error))


async def main():
    async with Runtime(definitions=[everything]) as runtime:
        await asyncio.gather(*(work_for(runtime, user) for user in USERS))


def live(pipe, environ, folder, plant):
    """One life of the program. `plant` is called first, to put a bug into the runtime."""
    global outside
    outside = pipe
    os.environ.clear()
    os.environ.update(environ)
    os.chdir(folder)
    if plant:
        plant()
    asyncio.run(main())
