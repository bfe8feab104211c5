"""Hooks: functions that are told what the turns of this process do. They change nothing."""

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from retinue.core import events
from retinue.core.events import Reply
from retinue.core.outcomes import Outcome
from retinue.errors import StoreError, suggestion
from retinue.host import plugins
from retinue.host.turn import Turn

F = TypeVar("F", bound=Callable[..., Any])
logger = logging.getLogger("retinue")

ASYNC_HOOK_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class HookEvent:
    """Where and when it happened. A hook on this class gets every event."""

    app: str
    root_id: str
    session_id: str
    turn_id: str
    parent_turn_id: str | None
    agent: str
    engine: str
    user: str | None
    time: float


@dataclass(frozen=True)
class RunStarted(HookEvent):
    """A turn of a root session. `resumed` says that it had started before, and was interrupted."""

    task: str
    resumed: bool


@dataclass(frozen=True)
class RunEnded(HookEvent):
    """The outcome is `pending` if the turn was suspended."""

    outcome: Outcome


@dataclass(frozen=True)
class TurnStarted(HookEvent):
    task: str
    resumed: bool


@dataclass(frozen=True)
class TurnEnded(HookEvent):
    outcome: Outcome


@dataclass(frozen=True)
class ModelCallStarted(HookEvent):
    call_id: str
    model: str


@dataclass(frozen=True)
class ModelCallEnded(HookEvent):
    """`reply` is None if the attempt failed or was cancelled."""

    call_id: str
    model: str
    reply: Reply | None


@dataclass(frozen=True)
class ToolCallStarted(HookEvent):
    call_id: str
    tool: str
    arguments: str


@dataclass(frozen=True)
class ToolCallEnded(HookEvent):
    call_id: str
    tool: str
    output: str
    error: bool


@dataclass(frozen=True)
class AgentHandoff(HookEvent):
    """`source` is None when the payload is the orchestration's own input."""

    source: str | None
    target: str
    payload: str


_KINDS = {kind.__name__: kind for kind in HookEvent.__subclasses__()} | {"HookEvent": HookEvent}
_hooks: list[tuple[type[HookEvent], Callable[..., Any]]] = []


def on(kind: type[HookEvent] | str) -> Callable[[F], F]:
    """Decorate a function, sync or async, to have it called with each event of that kind."""
    name = kind if isinstance(kind, str) else getattr(kind, "__name__", "")
    if name not in _KINDS:
        raise ValueError(f'no hook named "{name}".{suggestion(name, _KINDS)}')

    def register(function: F) -> F:
        if not _hooks:
            plugins.observers.append(_observe)
        _hooks.append((_KINDS[name], function))
        return function

    return register


def off(function: Callable[..., Any]) -> None:
    """Stop calling a function."""
    _hooks[:] = [hook for hook in _hooks if hook[1] != function]
    if not _hooks and _observe in plugins.observers:
        plugins.observers.remove(_observe)


@dataclass
class _Open:
    """A turn's calls that have started and not ended."""

    over: bool = False
    model: events.Requested | None = None
    tools: dict[str, str] = field(default_factory=dict)


_open: WeakKeyDictionary[Turn, _Open] = WeakKeyDictionary()


def _observe(turn: Turn, event: events.Event) -> None:
    """Every start gets one end, whatever becomes of the call."""
    calls = _open.setdefault(turn, _Open())
    if calls.over:  # it was suspended while its outcome was being stored
        return
    match event:
        case events.TurnStarted():
            for kind in (TurnStarted,) if turn.session.parent else (RunStarted, TurnStarted):
                _fire(turn, kind, turn.task, turn.row.epoch > 0)
        case events.Requested():
            _end_model_call(turn, calls, None)
            calls.model = event
            _fire(turn, ModelCallStarted, event.reply_id, event.model)
        case Reply():
            _end_model_call(turn, calls, event)
        case events.Aside() if not event.sealed:  # such as a summary
            _end_model_call(turn, calls, None if event.failure else event.reply)
        case events.ToolStarted():
            _start_tool_call(turn, calls, event.call_id, event.tool)
        case events.ToolResult() if not event.reused or event.call_id in calls.tools:
            _start_tool_call(turn, calls, event.call_id, event.tool)  # a denied call never started
            del calls.tools[event.call_id]
            _fire(turn, ToolCallEnded, event.call_id, event.tool, event.text, event.error)
        case events.Handoff():
            _fire(turn, AgentHandoff, event.source, event.target, event.payload)
        case events.TurnEnded():
            calls.over = True
            _end_model_call(turn, calls, None)
            for id, tool in calls.tools.items():
                _fire(turn, ToolCallEnded, id, tool, "The turn ended first.", True)
            if event.outcome.kind == "pending":
                turn.shared.in_background(_end_interrupted(turn, event.outcome))
            else:
                _end_turn(turn, event.outcome)


def _end_model_call(turn: Turn, calls: _Open, reply: Reply | None) -> None:
    if asked := calls.model:
        calls.model = None
        _fire(turn, ModelCallEnded, asked.reply_id, asked.model, reply)


def _start_tool_call(turn: Turn, calls: _Open, id: str, tool: str) -> None:
    if id not in calls.tools:
        calls.tools[id] = tool
        made = (c for e in reversed(turn.events) if isinstance(e, Reply) for c in e.calls)
        _fire(turn, ToolCallStarted, id, tool, next((c.arguments for c in made if c.id == id), ""))


async def _end_interrupted(turn: Turn, outcome: Outcome) -> None:
    """Whoever stopped the turn wrote its outcome, so only the store knows it."""
    with suppress(StoreError):
        stored = await turn.read(lambda tx: tx.turns.outcome(turn.row.id))
        outcome = stored or outcome
    _end_turn(turn, outcome)


def _end_turn(turn: Turn, outcome: Outcome) -> None:
    for kind in (TurnEnded,) if turn.session.parent else (TurnEnded, RunEnded):
        _fire(turn, kind, outcome)


def _fire(turn: Turn, kind: type[HookEvent], *values: Any) -> None:
    if not (functions := [function for wanted, function in _hooks if issubclass(kind, wanted)]):
        return
    session = turn.session
    event = kind(
        *values,
        app=session.app,
        root_id=session.root,
        session_id=session.id,
        turn_id=turn.row.id,
        parent_turn_id=turn.row.parent_turn,
        agent=session.agent,
        engine=session.engine,
        user=turn.user,
        time=time.time(),
    )
    for function in functions:
        try:
            if inspect.isawaitable(rest := function(event)):
                turn.shared.in_background(_finish(function, rest))
        except (Exception, SystemExit, asyncio.CancelledError):
            logger.exception("the hook %r failed", function)


async def _finish(function: Callable[..., Any], rest: Awaitable[Any]) -> None:
    try:
        async with asyncio.timeout(ASYNC_HOOK_SECONDS):
            await rest
    except (Exception, SystemExit):
        logger.exception("the hook %r failed", function)
