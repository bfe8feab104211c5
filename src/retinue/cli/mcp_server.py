"""`retinue mcp`: the thin client's operations as MCP tools."""

from collections.abc import Callable
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from retinue.cli import turns
from retinue.cli.client import call
from retinue.errors import RetinueError
from retinue.threads import in_thread

WAIT_SECONDS = 50
"""Many clients give up on a call after a minute."""

server = MCPServer(
    "retinue",
    instructions="Delegate work to other agents. A turn whose outcome is pending goes on in the "
    "background: call wait with its session_id and turn.",
    log_level="WARNING",
)

Prompt = Annotated[str, Field(description="The whole task. The agent sees nothing else.")]
Timeout = Annotated[
    float, Field(ge=0, description="Seconds to wait. Give 0 to start the turn and return at once.")
]
Key = Annotated[str | None, Field(description="The same id again gives the same turn.")]
_READS = ToolAnnotations(read_only_hint=True)


@server.tool()
async def dispatch(
    target: Annotated[str, Field(description="A saved name, provider:model or ENGINE[/PROFILE].")],
    prompt: Prompt,
    title: str = "",
    id: Key = None,
    timeout: Timeout = WAIT_SECONDS,
) -> dict[str, Any]:
    """Give a task to a new session, and wait for its result."""
    turn = await _thin(lambda: turns.start("dispatch", prompt, target=target, title=title, id=id))
    return await _collect(turn, timeout)


@server.tool()
async def follow_up(
    session_id: str, prompt: Prompt, id: Key = None, timeout: Timeout = WAIT_SECONDS
) -> dict[str, Any]:
    """Ask a session one more thing, in the same conversation, and wait for its result."""
    turn = await _thin(lambda: turns.start("dispatch", prompt, session=session_id, id=id))
    return await _collect(turn, timeout)


@server.tool(annotations=_READS)
async def wait(
    session_id: str, turn: int | None = None, timeout: Timeout = WAIT_SECONDS
) -> dict[str, Any]:
    """Wait for a session's turn, by default its latest."""
    return await _collect(await _thin(lambda: call("locate", id=session_id, turn=turn)), timeout)


@server.tool()
async def stop(session_id: str) -> dict[str, Any]:
    """Abandon the work of a session and of all below it."""
    stopped: dict[str, Any] = await _thin(lambda: call("stop", id=session_id))
    return stopped


@server.tool(annotations=_READS)
async def tree(session_id: str | None = None) -> dict[str, Any]:
    """Show a session and all below it, depth first. Without one, list the newest sessions."""
    found = await _thin(lambda: call("tree", id=session_id) if session_id else call("list"))
    return {"sessions": found}


async def _collect(turn: dict[str, Any], timeout: float) -> dict[str, Any]:
    """A failure is an error, so that no client takes it for an empty result."""
    id, number = turn["session_id"], turn["turn"]
    found: dict[str, Any] = await _thin(lambda: call("wait", id=id, turn=number, timeout=timeout))
    if found["outcome"] not in ("result", "pending"):
        partial = found["output"] and f"\n\nPartial work:\n{found['output']}"
        raise ToolError(f"{found['outcome']}: {found['error']} (session {id}){partial}")
    return found


async def _thin(work: Callable[[], Any]) -> Any:
    try:
        return await in_thread(work)
    except RetinueError as error:
        raise ToolError(str(error)) from None
