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
from retinue.core.records import PermissionMode
from retinue.core.views import TurnRef, page_of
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
    target: Annotated[str, Field(description="A saved name, provider:model, claude or codex.")],
    prompt: Prompt,
    title: str = "",
    folder: Annotated[str, Field(description="Where it works. By default, where you do.")] = "",
    worktree: Annotated[bool, Field(description="Work on a git branch of its own.")] = False,
    limits: Annotated[
        dict[str, float] | None, Field(description="Lower ones, such as usd, tokens or steps.")
    ] = None,
    permission_mode: Annotated[
        PermissionMode | None, Field(description="A narrower one than the target's.")
    ] = None,
    id: Key = None,
    timeout: Timeout = WAIT_SECONDS,
) -> dict[str, Any]:
    """Give a task to a new session, and wait for its result."""
    request = operations.StartSession(
        target=target,
        prompt=prompt,
        title=title,
        folder=folder,
        worktree=worktree,
        limits=limits or {},
        permission_mode=permission_mode,
        only_narrower=True,
        id=id,
    )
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


@server.tool()
async def send(session_id: str, text: str, id: Key = None) -> dict[str, Any]:
    """Steer a session without waiting. It reads the text at its next step, or starts a turn."""
    request = operations.SendMessage(session=session_id, prompt=text, id=id, joins=True)
    return (await _thin(lambda: turns.give(request))).to_data()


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
async def tree(
    session_id: str | None = None,
    limit: Annotated[int, Field(ge=1, le=200)] = 25,
    cursor: Annotated[str | None, Field(description="The next_cursor of the page before.")] = None,
) -> dict[str, Any]:
    """Show a session and all below it, depth first. Without one, list the newest sessions."""
    if session_id:
        views = await _thin(lambda: call(operations.GetTree(session_id)))
        ids = [view.id for view in views]
        if cursor and cursor not in ids:
            raise ToolError("the cursor is not one that a page gave.")
        page = page_of(views[ids.index(cursor) if cursor else 0 :], limit, lambda view: view.id)
    else:
        page = await _thin(lambda: call(operations.ListSessions(limit, cursor)))
    return {"sessions": as_data(page.items), "next_cursor": page.next_cursor}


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
