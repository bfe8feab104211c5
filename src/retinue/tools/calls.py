"""Carrying out tool calls: validate, gate, mark as started, run, record."""

import asyncio
import time
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

import msgspec

from retinue.core.events import Call, Log, ToolResult, ToolStarted
from retinue.core.failures import summary_of, traceback_of
from retinue.core.interactions import Action, Interaction
from retinue.core.values import storable
from retinue.errors import MissingCode, Refused, StoreError, suggestion
from retinue.host.turn import Superseded, Turn
from retinue.tools import permissions
from retinue.tools.tool import Output, Tool, ToolContext, ToolError
from retinue.tree.crashes import Hangup

_UNKNOWN = (
    "This call was interrupted, and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)


class Step:
    """The calls of one reply. `begun` names those that were in flight at a crash."""

    def __init__(
        self, turn: Turn, tools: Mapping[str, Tool], begun: set[str] | None = None
    ) -> None:
        self._turn, self._tools, self._begun = turn, tools, begun or set()
        self._last_write: Awaitable[None] | None = None
        self.timed_out = False

    async def run(self, calls: Sequence[Call], *, parallel: bool) -> None:
        """Start the calls in order. A delegation does not hold up those after it."""
        beside: list[asyncio.Task[ToolResult]] = []
        try:
            for call in calls:
                tool = self._tools.get(call.name)
                if len(calls) > 1 and (parallel or (tool and tool.delegates)):
                    beside.append(asyncio.create_task(self.call(call)))
                else:
                    await self.call(call)
            if beside:
                await asyncio.gather(*beside)
        finally:
            if unfinished := [task for task in beside if task.cancel()]:
                await asyncio.wait(unfinished)
        if self._last_write:
            await self._last_write

    async def call(self, call: Call) -> ToolResult:
        """Make one call and queue its result for the journal."""
        seconds = 0.0
        try:
            tool, arguments = await self._admit(call)
            if call.id not in self._begun:
                await self._turn.record(ToolStarted(call.id, call.name))
            started = time.monotonic()
            try:
                output = await self._invoke(tool, call, arguments)
            finally:
                seconds = 0 if tool.waits else round(time.monotonic() - started, 4)
        except (Superseded, StoreError, MissingCode, Hangup):
            raise
        except (ToolError, Refused) as error:
            output = Output(str(error), error=True)
        except (Exception, SystemExit) as error:
            self._turn.log(Log("error", f"{call.name} raised.\n{traceback_of(error)}"))
            output = Output(summary_of(error), error=True)
        text = self._turn.plan.redact(storable(output.text))
        result = ToolResult(
            call.id,
            call.name,
            text,
            output.attachments,
            output.error,
            seconds,
            output.data,
            output.ends,
        )
        self._last_write = self._turn.record(result, consumes=output.consumes)
        if _is_cancelled():  # the tool swallowed it, and the turn must still end
            raise asyncio.CancelledError
        return result

    async def _admit(self, call: Call) -> tuple[Tool, Any]:
        tool, mode = self._tools.get(call.name), self._turn.scope.permission_mode
        if call.id in self._begun and not (tool and tool.idempotent):
            raise ToolError(_UNKNOWN)
        if call.id in self._begun and tool and not tool.waits:
            await self._turn.before_repeating(f'the tool "{call.name}"')
        if not tool:
            raise ToolError(f'You have no tool "{call.name}".{suggestion(call.name, self._tools)}')
        if call.fault:
            raise ToolError(f"The tool did not run. {call.fault}")
        arguments = tool.parse(call.arguments)
        if mode == "read-only" and not tool.read_only:
            raise ToolError(f"Denied: this session is read-only, and {call.name} is not.")
        if tool.confirm or tool.effect or self._turn.scope.deny:
            await self._gate(tool, call, arguments)
        return tool, arguments

    async def _gate(self, tool: Tool, call: Call, arguments: Any) -> None:
        turn, scope = self._turn, self._turn.scope
        actions = tool.actions(arguments) if tool.actions else [Action(tool.name, "", tool.aliases)]
        doubt = permissions.doubt_about(scope, actions)
        if not (tool.confirm or doubt) and permissions.is_free(scope, actions, tool.effect):
            return
        shown = msgspec.json.decode(call.arguments)
        request = Interaction("approval", doubt, call.name, shown, call_id=call.id)
        if tool.diff and (diff := await tool.diff(turn, arguments)):
            request.diff = turn.plan.redact(storable(diff))
        answer = await turn.ask(call.id, permissions.approval(scope, request, actions))
        if not answer.approved:
            raise ToolError(f"Denied, so the tool did not run. {answer.comment}".strip())

    async def _invoke(self, tool: Tool, call: Call, arguments: Any) -> Output:
        context = ToolContext(self._turn, call.id, None)
        if tool.waits:
            return await tool.call(context, arguments)
        limit = self._turn.seconds_for_step()
        try:
            with self._turn.activity.working:
                async with asyncio.timeout(limit) as timeout:
                    context.timer = timeout
                    return await tool.call(context, arguments)
        except TimeoutError:
            if not timeout.expired():
                raise
            self.timed_out = True
            raise ToolError(f"No result after {limit:.3g} s, so its outcome is unknown.") from None
        except asyncio.CancelledError:
            if _is_cancelled():
                raise
            raise ToolError("The tool cancelled itself.") from None


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())
