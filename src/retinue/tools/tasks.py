"""`manage_tasks`: a session's task list. Each change is kept with its call's result."""

from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Literal

import msgspec
from pydantic import Field

from retinue.core.events import Task, TaskChanged, TaskStatus
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in

_PRIORITIES = ("critical", "high", "normal", "low")
_OPEN = ("pending", "in_progress")


class _Arguments(Arguments):
    """Keep a task list for this session, with subtasks, dependencies, status and priority."""

    action: Literal["create", "update", "get", "list", "delete"]
    id: int | None = Field(None, description="For update, get and delete.")
    title: str | None = None
    description: str | None = None
    status: TaskStatus | None = None
    priority: Literal["low", "normal", "high", "critical"] | None = None
    parent_id: int | None = Field(None, description="Makes it a subtask.")
    depends_on: list[int] | None = Field(None, description="Tasks that must be completed first.")


@cache
def manage_tasks() -> Tool:
    return built_in(
        "manage_tasks", _Arguments, _call, idempotent=True, read_only=True, internal=True
    )


async def _call(ctx: ToolContext, arguments: _Arguments) -> Output:
    changes = [event for event in ctx.turn.events if isinstance(event, TaskChanged)]
    latest = {change.task.id: change.task for change in changes}
    tasks = {id: task for id, task in latest.items() if not task.deleted}
    if arguments.action == "list":
        return Output("\n".join(_outline(tasks, None, 0)) or "There are no tasks.")
    if arguments.action == "get":
        found = _existing(tasks, arguments.id)
        return Output(f"{_line(tasks, found)}\n{found.description}".strip())
    task = next((change.task for change in changes if change.call_id == ctx.call_id), None)
    if not task:  # or else this call was made before a crash
        task = _changed(tasks, arguments, len(latest) + 1)
        ctx.turn.record(TaskChanged(ctx.call_id, task))
    return Output(f"Deleted #{task.id}." if task.deleted else _line(tasks, task))


def _existing(tasks: dict[int, Task], id: int | None) -> Task:
    if id is None or id not in tasks:
        raise ToolError(f"There is no task with the id {id}. The ids are: {sorted(tasks)}.")
    return tasks[id]


def _needs(tasks: dict[int, Task], task: Task) -> list[int]:
    subtasks = [id for id, other in tasks.items() if other.parent_id == task.id]
    return [*task.depends_on, *subtasks]


def _changed(tasks: dict[int, Task], arguments: _Arguments, next_id: int) -> Task:
    if arguments.action == "create" and not arguments.title:
        raise ToolError("A new task needs a title.")
    before = Task(next_id) if arguments.action == "create" else _existing(tasks, arguments.id)
    fields = arguments.model_dump(exclude={"action", "id"}, exclude_none=True)
    task = msgspec.convert(before.to_data() | fields, Task)
    if arguments.action == "delete":
        users = [id for id, other in tasks.items() if task.id in _links(other)]
        if users:
            raise ToolError(f"Tasks {users} depend on it or are its subtasks. Change them first.")
        return Task(task.id, deleted=True)
    for id in _links(task):
        _existing(tasks, id)
    after = tasks | {task.id: task}
    graph = TopologicalSorter({id: each.depends_on for id, each in after.items()})
    for id, each in after.items():
        if each.parent_id is not None:
            graph.add(each.parent_id, id)
    try:
        graph.prepare()
    except CycleError as error:
        raise ToolError(f"That would make tasks wait for each other: {error.args[1]}.") from None
    blockers = _blockers(after, task)
    if arguments.status in ("in_progress", "completed") and blockers:
        raise ToolError(f"Complete tasks {blockers} first.")
    unfinished = [id for id in _needs(after, task) if after[id].status in _OPEN]
    if arguments.status == "completed" and unfinished:
        raise ToolError(f"Finish or cancel subtasks {unfinished} first.")
    return task


def _links(task: Task) -> list[int]:
    return [*task.depends_on, *([] if task.parent_id is None else [task.parent_id])]


def _blockers(tasks: dict[int, Task], task: Task) -> list[int]:
    return [id for id in task.depends_on if tasks[id].status != "completed"]


def _line(tasks: dict[int, Task], task: Task) -> str:
    blockers = _blockers(tasks, task)
    blocked = f", blocked by {blockers}" if blockers else ""
    return f"#{task.id} {task.title} ({task.status}, {task.priority}{blocked})"


def _outline(tasks: dict[int, Task], parent: int | None, depth: int) -> list[str]:
    lines = []
    level = (task for task in tasks.values() if task.parent_id == parent)
    for task in sorted(level, key=lambda task: _PRIORITIES.index(task.priority)):
        lines += ["  " * depth + _line(tasks, task), *_outline(tasks, task.id, depth + 1)]
    return lines
