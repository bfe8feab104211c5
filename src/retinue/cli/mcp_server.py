"""`retinue mcp`: the thin client's operations as MCP tools."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from retinue.cli import turns
from retinue.cli.client import call
from retinue.cli.output import as_data
from retinue.core.views import TurnRef
from retinue.errors import RetinueError
from retinue.service import operations
from retinue.threads import in_thread

R = TypeVar("R")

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
    request = operations.StartSession(target=target, prompt=prompt, title=title, id=id)
    turn = await _thin(lambda: turns.give(request))
    return await _collect(turn, timeout)


@server.tool()
async def follow_up(
    session_id: str, prompt: Prompt, id: Key = None, timeout: Timeout = WAIT_SECONDS
) -> dict[str, Any]:
    """Ask a session one more thing, in the same conversation, and wait for its result."""
    request = operations.SendMessage(session=session_id, prompt=prompt, id=id)
    turn = await _thin(lambda: turns.give(request))
    return await _collect(turn, timeout)


@server.tool(annotations=_READS)
async def wait(
    session_id: str, turn: int | None = None, timeout: Timeout = WAIT_SECONDS
) -> dict[str, Any]:
    """Wait for a session's turn, by default its latest."""
    return await _collect(await _thin(lambda: call(operations.Locate(session_id, turn))), timeout)


@server.tool()
async def stop(session_id: str) -> dict[str, Any]:
    """Abandon the work of a session and of all below it."""
    return (await _thin(lambda: call(operations.Stop(session_id)))).to_data()


@server.tool(annotations=_READS)
async def tree(session_id: str | None = None) -> dict[str, Any]:
    """Show a session and all below it, depth first. Without one, list the newest sessions."""
    if session_id:
        found = await _thin(lambda: call(operations.GetTree(session_id)))
    else:
        found = (await _thin(lambda: call(operations.ListSessions()))).items
    return {"sessions": as_data(found)}


async def _collect(turn: TurnRef, timeout: float) -> dict[str, Any]:
    """A failure is an error, so that no client takes it for an empty result."""
    result = await _thin(lambda: call(operations.Wait(turn.session_id, turn.turn, timeout)))
    if result.outcome not in ("result", "pending"):
        partial = result.output and f"\n\nPartial work:\n{result.output}"
        raise ToolError(f"{result.outcome}: {result.error} (session {turn.session_id}){partial}")
    data: dict[str, Any] = as_data(result)
    return data


async def _thin(work: Callable[[], R]) -> R:
    try:
        return await in_thread(work)
    except RetinueError as error:
        raise ToolError(str(error)) from None
