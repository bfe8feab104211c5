"""`manage_tasks`: a session's task list. Each change is kept with its call's result."""

from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from pydantic import Field

from retinue.journal.events import Note
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in

Status = Literal["pending", "in_progress", "completed", "failed", "cancelled"]
Task = dict[str, Any]
_PRIORITIES = ("critical", "high", "normal", "low")
_OPEN = ("pending", "in_progress")


class _Arguments(Arguments):
    """Keep a task list for this session, with subtasks, dependencies, status and priority."""

    action: Literal["create", "update", "get", "list", "delete"]
    id: int | None = Field(None, description="For update, get and delete.")
    title: str | None = None
    description: str | None = None
    status: Status | None = None
    priority: Literal["low", "normal", "high", "critical"] | None = None
    parent_id: int | None = Field(None, description="Makes it a subtask.")
    depends_on: list[int] | None = Field(None, description="Tasks that must be completed first.")


@cache
def manage_tasks() -> Tool:
    return built_in("manage_tasks", _Arguments, _call, idempotent=True, read_only=True)


async def _call(ctx: ToolContext, arguments: _Arguments) -> Output:
    changes = [e.data for e in ctx.turn.events if isinstance(e, Note) and e.kind == "task"]
    latest: dict[int, Task] = {change["id"]: change for change in changes}
    tasks = {id: task for id, task in latest.items() if not task.get("deleted")}
    if arguments.action == "list":
        return Output("\n".join(_outline(tasks, None, 0)) or "There are no tasks.")
    if not (task := next((c for c in changes if c["call"] == ctx.call_id), None)):
        if arguments.action == "get":
            task = _existing(tasks, arguments.id)
            return Output(f"{_line(tasks, task)}\n{task.get('description', '')}".strip())
        task = _changed(tasks, arguments, len(latest) + 1) | {"call": ctx.call_id}
        ctx.turn.record(Note("task", task))
    return Output(f"Deleted #{task['id']}." if task.get("deleted") else _line(tasks, task))


def _existing(tasks: dict[int, Task], id: int | None) -> Task:
    if id is None or id not in tasks:
        raise ToolError(f"There is no task with the id {id}. The ids are: {sorted(tasks)}.")
    return tasks[id]


def _needs(tasks: dict[int, Task], task: Task) -> list[int]:
    subtasks = [id for id, other in tasks.items() if other.get("parent_id") == task["id"]]
    return [*task.get("depends_on", ()), *subtasks]


def _changed(tasks: dict[int, Task], arguments: _Arguments, next_id: int) -> Task:
    fields = arguments.model_dump(exclude={"action", "id"}, exclude_none=True)
    if arguments.action == "create":
        if not arguments.title:
            raise ToolError("A new task needs a title.")
        task: Task = {"id": next_id, "status": "pending", "priority": "normal"} | fields
    else:
        task = _existing(tasks, arguments.id) | fields
    if arguments.action == "delete":
        users = [id for id, other in tasks.items() if task["id"] in _links(other)]
        if users:
            raise ToolError(f"Tasks {users} depend on it or are its subtasks. Change them first.")
        return {"id": task["id"], "deleted": True}
    for id in _links(task):
        _existing(tasks, id)
    after = tasks | {task["id"]: task}
    graph = TopologicalSorter({id: each.get("depends_on", ()) for id, each in after.items()})
    for id, each in after.items():
        if "parent_id" in each:
            graph.add(each["parent_id"], id)
    try:
        graph.prepare()
    except CycleError as error:
        raise ToolError(f"That would make tasks wait for each other: {error.args[1]}.") from None
    if arguments.status in ("in_progress", "completed") and (blockers := _blockers(after, task)):
        raise ToolError(f"Complete tasks {blockers} first.")
    unfinished = [id for id in _needs(after, task) if after[id]["status"] in _OPEN]
    if arguments.status == "completed" and unfinished:
        raise ToolError(f"Finish or cancel subtasks {unfinished} first.")
    return task


def _links(task: Task) -> list[int]:
    return [*task.get("depends_on", ()), *([task["parent_id"]] if "parent_id" in task else ())]


def _blockers(tasks: dict[int, Task], task: Task) -> list[int]:
    return [id for id in task.get("depends_on", ()) if tasks[id]["status"] != "completed"]


def _line(tasks: dict[int, Task], task: Task) -> str:
    blockers = _blockers(tasks, task)
    blocked = f", blocked by {blockers}" if blockers else ""
    return f"#{task['id']} {task['title']} ({task['status']}, {task['priority']}{blocked})"


def _outline(tasks: dict[int, Task], parent: int | None, depth: int) -> list[str]:
    lines = []
    level = (task for task in tasks.values() if task.get("parent_id") == parent)
    for task in sorted(level, key=lambda task: _PRIORITIES.index(task["priority"])):
        lines += ["  " * depth + _line(tasks, task), *_outline(tasks, task["id"], depth + 1)]
    return lines
