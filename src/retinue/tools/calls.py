"""Carrying out tool calls: validate, gate, mark as started, run, record."""

import asyncio
import copy
import dataclasses
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_core import to_json

from retinue.core.events import Call, Log, ToolResult, ToolStarted
from retinue.core.failures import summary_of, traceback_of
from retinue.core.outcomes import Outcome
from retinue.core.recordings import Made
from retinue.core.values import storable
from retinue.errors import Blocked, MissingCode, Refused, Retry, StoreError, suggestion
from retinue.host.middleware import ToolCall, wrapped
from retinue.host.repeating import before_repeating
from retinue.host.reusing import Reuse
from retinue.host.turn import Superseded, Turn
from retinue.journal.secrets import seal
from retinue.tools import nesting, paging, regenerating
from retinue.tools.gate import Gate
from retinue.tools.permissions import Denied
from retinue.tools.results import output_of
from retinue.tools.tool import Output, Tool, ToolContext, ToolError
from retinue.tree.crashes import Hangup

UNKNOWN_OUTCOME = (
    "This call was interrupted, and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
_DELEGATES = attrgetter("delegates")

Judge = Callable[[Turn, Outcome], Awaitable[tuple[Outcome, str | None]]]


class _Attempt(msgspec.Struct):
    """One call on its way through middleware, which may change or repeat it, and approval."""

    call: Call
    original: Call
    """As the model made it."""
    seconds: float = 0
    has_started: bool = False
    is_effect: bool = False
    """It counts among the host's `Effects`."""
    is_final: bool = False
    consumes: tuple[str, ...] = ()
    gate: Gate | None = None
    is_reused: bool = False
    made: list[Made] | None = None
    """Each time that middleware has passed it on."""


class _Edited(BaseException):
    """Not an `Exception`, so that no middleware takes it for the tool's failure."""

    def __init__(self, call: Call) -> None:
        self.call = call


class Step:
    """The calls of one reply. `begun` names those that were in flight at a crash.

    A `judge` has the result of a final tool before that is stored, and so before it is streamed.
    """

    def __init__(
        self,
        turn: Turn,
        tools: Mapping[str, Tool],
        begun: set[str] | None = None,
        judge: Judge | None = None,
    ) -> None:
        self._judge = judge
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
        attempt = _Attempt(call, call)
        try:
            return await self._call(attempt)
        finally:
            if attempt.is_effect:
                self._turn.effects.end()

    async def _call(self, attempt: _Attempt) -> ToolResult:
        call = attempt.call
        if self._turn.scope.middleware:
            output = await self._reported(call, self._guarded(attempt))
        else:
            output = await self._reported(call, self._perform(attempt))
        is_resumed = call.id in self._begun
        if call.id in self._turn.nesting or is_resumed:
            was_lost = is_resumed and not attempt.has_started
            await nesting.conclude(self._turn, call.id, output, was_lost=was_lost)
        complaint = None
        if attempt.is_final and not output.error:
            output.ends = Outcome("result", self._turn.plan.redact(storable(output.text)))
            if self._judge:
                complaint = await self._judged(attempt, output, self._judge)
        elif attempt.gate and attempt.gate.edit:
            output.text = f"{attempt.gate.edit}\n{output.text}"
        text = self._turn.plan.redact(storable(output.text))
        result = ToolResult(
            call.id,
            call.name,
            text,
            output.attachments,
            output.error,
            attempt.seconds,
            output.data,
            output.ends,
            reused=attempt.is_reused,
            complaint=complaint,
        )
        if attempt.made is not None and _was_changed(call, result, attempt.made):
            result.sealed = seal(msgspec.json.encode(attempt.made).decode())
        if paging.is_worth_attaching(result) and any(map(_DELEGATES, self._tools.values())):
            result.label = paging.label_of(result)
        self._last_write = self._turn.record(result, consumes=output.consumes + attempt.consumes)
        if _is_cancelled():  # the tool swallowed it, and the turn must still end
            raise asyncio.CancelledError
        return result

    async def _judged(self, attempt: _Attempt, output: Output, judge: Judge) -> str:
        """Puts the answer that may be shown in the output, and returns any complaint about it."""
        assert output.ends
        if attempt.made is None:
            attempt.made = []
            self._note_made(attempt, output)
        output.ends, complaint = await judge(self._turn, output.ends)
        output.text = output.ends.output
        return complaint or ""

    async def _reported(self, call: Call, work: Awaitable[Output]) -> Output:
        """A failure is the call's result, unless it is the turn's."""
        try:
            return await work
        except (Superseded, StoreError, MissingCode, Hangup):
            raise
        except Blocked as error:
            return Output(f"Blocked: {error}", error=True)
        except (ToolError, Refused, Retry) as error:
            data = {"denied": True} if error.code == Denied.code else None
            return Output(str(error), error=True, data=data)
        except (Exception, SystemExit) as error:
            self._turn.log(Log("error", f"{call.name} raised.\n{traceback_of(error)}"))
            return Output(summary_of(error), error=True)

    async def _guarded(self, attempt: _Attempt) -> Output:
        chain, made = self._turn.middleware, attempt.call
        if not chain or not chain.tools:
            return await self._perform(attempt)
        produced: list[Output] = []
        attempt.made = []

        async def proceed(given: ToolCall) -> Output:
            attempt.call = replace(
                made, name=given.name, arguments=to_json(given.arguments).decode()
            )
            produced.append(await self._reported(made, self._perform(attempt, guarded=True)))
            self._note_made(attempt, produced[-1])
            return copy.copy(produced[-1])

        async def outermost(call: Call) -> Output:
            context = await self._turn.context()
            with self._turn.sponsor(context):
                layers = wrapped(chain.tools, context, proceed, output_of)
                output: Output = await layers(_as_given(call))
            return output

        try:
            output = await outermost(made)
        except _Edited as edited:  # middleware has yet to see what would run
            output = await outermost(edited.call)
        finally:
            attempt.consumes = tuple(turn for each in produced for turn in each.consumes)
        if produced and not output.error:  # other words do not undo what the call did
            last = produced[-1]
            output = dataclasses.replace(output, data=output.data or last.data, ends=last.ends)
        return output

    def _note_made(self, attempt: _Attempt, output: Output) -> None:
        """A rerun gives middleware this again. It asks nobody, so it must say what was edited."""
        call, text = attempt.call, self._turn.plan.redact(storable(output.text))
        edit = attempt.gate.edit if attempt.gate else ""
        text = f"{edit}\n{text}" if edit and not attempt.is_final else text
        result = ToolResult(call.id, call.name, text, output.attachments, output.error)
        result.data, result.ends = output.data, output.ends
        assert attempt.made is not None
        attempt.made.append(Made(call.name, None if edit else call.arguments, result))

    async def _reused(self, attempt: _Attempt, reuse: Reuse) -> Output | None:
        tool = self._tools.get(attempt.call.name)
        if not (old := await reuse.result(attempt.call, tool, len(attempt.made or ()))):
            return None
        return _as_reused(attempt, tool, old)

    async def _perform(self, attempt: _Attempt, *, guarded: bool = False) -> Output:
        call, reuse = attempt.call, self._turn.reuse
        if reuse and (reused := await self._reused(attempt, reuse)):
            return reused
        tool, arguments = await self._admit(call)
        if self._turn.scope.replaces and (
            old := await regenerating.earlier_result(self._turn, tool, attempt.original)
        ):
            return _as_reused(attempt, tool, old)
        if tool.confirm or tool.effect or self._turn.scope.deny:
            attempt.gate = attempt.gate or Gate(self._turn)
            was_edited = bool(attempt.gate.edit)
            approved = await attempt.gate.passed(tool, call, arguments)
            if guarded and attempt.gate.edit and not was_edited:
                raise _Edited(approved)
            if approved is not call:
                tool, arguments = await self._admit(approved)
                attempt.gate.require_not_denied(tool, arguments)
        if call.id not in self._begun and not attempt.has_started:
            if not (tool.idempotent or tool.waits or attempt.is_effect):
                await self._turn.effects.begin()
                attempt.is_effect = True
            stored = self._turn.record(ToolStarted(call.id, call.name))
            if not tool.delegates:  # whose only effect is a later write
                await stored
        attempt.has_started, attempt.is_final = True, tool.final
        started = time.monotonic()
        try:
            return await self._invoke(tool, call, arguments, attempt.gate)
        finally:
            attempt.seconds += 0 if tool.waits else round(time.monotonic() - started, 4)

    async def _admit(self, call: Call) -> tuple[Tool, Any]:
        tool, mode = self._tools.get(call.name), self._turn.scope.permission_mode
        if call.id in self._begun and not (tool and tool.idempotent):
            raise ToolError(UNKNOWN_OUTCOME)
        if call.id in self._begun and tool and not tool.waits:
            await before_repeating(self._turn, f'the tool "{call.name}"')
        if not tool:
            raise ToolError(f'You have no tool "{call.name}".{suggestion(call.name, self._tools)}')
        if call.fault:
            raise ToolError(f"The tool did not run. {call.fault}")
        arguments = tool.parse(call.arguments)
        if mode == "read-only" and not tool.read_only:
            denial = f"Denied: this session is read-only, and {call.name} is not."
            raise ToolError(denial, code=Denied.code)
        return tool, arguments

    async def _invoke(self, tool: Tool, call: Call, arguments: Any, gate: Gate | None) -> Output:
        context = ToolContext(self._turn, call.id, None, approval=gate.approval if gate else None)
        if tool.waits:
            return await tool.call(context, arguments)
        limit = self._turn.seconds_for_step()
        try:
            with self._turn.activity.working:
                async with asyncio.timeout(limit) as timeout:
                    context.timer, context.is_work = timeout, True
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


def _as_reused(attempt: _Attempt, tool: Tool | None, old: ToolResult) -> Output:
    attempt.is_reused, attempt.is_final = True, bool(tool and tool.final)
    return Output(old.text, old.attachments, old.error, old.data, ends=old.ends)


def _was_changed(call: Call, result: ToolResult, made: list[Made]) -> bool:
    """Whether the call and its result fail to say what passed between middleware and the tool."""
    if len(made) != 1 or not (given := made[0].result) or made[0].arguments is None:
        return True
    if (given.text, given.attachments, given.error) != (
        result.text,
        result.attachments,
        result.error,
    ):
        return True
    return _as_given(replace(call, name=made[0].name, arguments=made[0].arguments)) != _as_given(
        call
    )


def _as_given(call: Call) -> ToolCall:
    return ToolCall(call.name, msgspec.json.decode(call.arguments), call.id)


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())
