"""What an MCP call costs through Retinue, against the official SDK's own client.

Both call one tool of the same stdio server, written with the SDK, in alternating rounds. Retinue's
figure is the time of the call in a running turn, from the tool that the model would be given to its
result. The last line adds what every tool call costs, whatever its source: the checks and the two
events on disk. It is the time of a whole step of calls, divided by their number.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time

from mcp import Client, StdioServerParameters

from retinue import Agent, McpServer, Runtime, ToolContext
from retinue.testing import ScriptedModel, call
from retinue.tools.selection import select_tools

ROUNDS = 7
SIZES = {"20 B": (20, 200), "1 MB": (2**20, 5)}
"""The size of the result, and the calls in a round."""
SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("bench", log_level="ERROR")
@server.tool()
async def text(size: int) -> str:
    return "x" * size
server.run()
"""


async def timed(function, count):
    started = time.perf_counter()
    for _ in range(count):
        await function()
    return (time.perf_counter() - started) / count * 1000


async def main():
    argv = {"command": sys.executable, "args": ["-c", SERVER]}
    server = McpServer(name="bench", **argv)
    async with Client(StdioServerParameters(**argv)) as client, Runtime():

        async def compare(ctx: ToolContext) -> str:
            tool = (await select_tools(ctx.turn))["text"]
            for label, (size, count) in SIZES.items():
                arguments, theirs, ours = {"size": size}, [], []
                for _ in range(ROUNDS):
                    theirs.append(
                        await timed(lambda a=arguments: client.call_tool("text", a), count)
                    )
                    ours.append(await timed(lambda a=arguments: tool.call(ctx, a), count))
                sdk, own = statistics.median(theirs), statistics.median(ours)
                print(
                    f"{label}: SDK {sdk:.2f} ms, Retinue {own:.2f} ms, "
                    f"{own / sdk:.2f}x (target 1.2x)"
                )
            return "Measured."

        marks, theirs = [], []

        async def step(request):
            marks.append(time.perf_counter())
            if len(theirs) == ROUNDS:
                return "Done."
            theirs.append(await timed(lambda: client.call_tool("text", {"size": 20}), 200))
            marks.append(time.perf_counter())
            return [call("text", size=20)] * 200

        script = [call("compare"), *[step] * (ROUNDS + 1)]
        agent = Agent("a", model=ScriptedModel(script), tools=[compare], mcp_servers=[server])
        await agent.run("Go.")
    steps = [(end - start) * 5 for start, end in zip(marks[1::2], marks[2::2], strict=True)]
    sdk, own = statistics.median(theirs), statistics.median(steps)
    print(f"20 B, with the journal: SDK {sdk:.2f} ms, Retinue {own:.2f} ms, {own / sdk:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["RETINUE_HOME"] = home
        os.environ.pop("RETINUE_DATABASE_URL", None)
        asyncio.run(main())
