"""The workflow engine: a user's async function, whose calls are ordinary dispatches."""

import inspect
from collections.abc import Callable
from typing import Any

from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.core.round_trips import typed_json
from retinue.definitions.bundle import Target
from retinue.definitions.orchestrations import WorkflowDefinition
from retinue.engines.output_types import adapter, returned_by
from retinue.engines.workflow.context import WorkflowContext
from retinue.engines.workflow.replay import Replay
from retinue.engines.workflow.stepping import Steps
from retinue.errors import DefinitionError, RetinueError
from retinue.host.plan import Plan
from retinue.host.turn import Turn


def check(plan: Plan, target: Target, scope: Scope) -> None:
    _function(plan, target)


async def run(turn: Turn) -> Outcome:
    function, replay = _function(turn.plan, turn.target), Replay(turn)
    await turn.load(turn.row.spec.attachments)
    own, deps, written = (
        await turn.own_program(),
        await turn.dependencies(),
        inspect.unwrap(function),
    )
    steps = Steps(replay)
    context = WorkflowContext(replay, steps, own, deps, getattr(written, "__globals__", {}))
    declared = returned_by(written)

    async def main() -> str:
        try:
            with replay.enclosing("main", is_work=False):
                value = await function(context, turn.task)
        except SystemExit as error:  # it would pass through the event loop, and end every run
            raise RetinueError(f"the workflow raised {error!r}.") from None
        if inspect.iscoroutine(value):
            value.close()
            raise RetinueError('the workflow returned a call that it never awaited. Add "await".')
        if declared not in (None, str):
            return typed_json(value, adapter(declared))
        if value is None or isinstance(value, str):
            return value or ""
        return adapter(Any).dump_json(value).decode()

    outcome = await replay.drive(main)
    if outcome.kind == "result":
        steps.report_unused()
    is_typed = outcome.kind == "result" and declared not in (None, str)
    type = adapter(declared) if is_typed else None
    outcome.output = await turn.checked(outcome.output, type)
    return outcome


def require_signature(function: Any, name: str) -> None:
    try:
        inspect.signature(function).bind("ctx", "task")
        fits = inspect.iscoroutinefunction(function)
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise DefinitionError(f'the workflow "{name}" must be: async def function(ctx, task).')


def _function(plan: Plan, target: Target) -> Callable[..., Any]:
    definition = target.definition
    assert isinstance(definition, WorkflowDefinition)
    found: Callable[..., Any] = plan.object(definition.function, definition.folder)
    function = getattr(found, "function", found)
    require_signature(function, definition.name)
    return function
