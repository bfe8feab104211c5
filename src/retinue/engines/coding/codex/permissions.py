"""What Codex asks permission for, as actions and diffs."""

import os

from retinue.core.interactions import Action
from retinue.engines.coding.approvals import Wanted, edit_effect, edits
from retinue.engines.coding.codex import items
from retinue.engines.coding.reading import only_reads
from retinue.engines.coding.wire import Data
from retinue.host.turn import Turn
from retinue.tools.previews import unified
from retinue.workspace.boundary import resolved, within


def for_command(turn: Turn, request: Data) -> Wanted:
    command, scope = items.command_line(request.get("command") or ""), turn.scope
    shown = {name: request.get(name) for name in ("cwd", "networkApprovalContext")}
    arguments = {"command": command} | {name: value for name, value in shown.items() if value}
    wanted = Wanted("shell", arguments, [Action("shell", command)], "shell")
    workspace, folder = (
        resolved(scope.workspace),
        resolved(request.get("cwd") or "", scope.workspace),
    )
    is_inside = within(folder, workspace)
    if not is_inside:  # a rule is about a command in the workspace
        wanted.actions = [*wanted.actions, Action("outside_workspace")]
    elif only_reads(command, None if scope.permission_mode == "read-only" else folder):
        wanted.effect = None
    return wanted


def for_patch(turn: Turn, changes: list[Data]) -> Wanted:
    paths = items.changed_paths(changes)
    wanted = Wanted("apply_patch", {"changes": changes}, edits(paths), edit_effect(turn, paths))
    wanted.diff = "".join(_diff(change, resolved(turn.scope.workspace)) for change in changes)
    return wanted


def _diff(change: Data, workspace: str) -> str:
    """For a file that is added or deleted, Codex gives its content in place of a diff."""

    def name(path: str) -> str:
        return os.path.relpath(path, workspace) if within(path, workspace) else path

    path, kind, text = name(change["path"]), change["kind"], change.get("diff") or ""
    if kind["type"] == "add":
        return unified(path, None, text)
    if kind["type"] == "delete":
        return unified(path, text, None)
    return f"--- {path}\n+++ {name(kind.get('move_path') or change['path'])}\n{text.rstrip()}\n"
