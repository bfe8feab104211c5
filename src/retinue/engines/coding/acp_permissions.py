"""An ACP agent's tool calls, as actions and diffs."""

import shlex

from retinue.core.interactions import Action
from retinue.engines.coding.approvals import Wanted, edit_effect, edits
from retinue.engines.coding.wire import Data
from retinue.host.turn import Turn
from retinue.tools.previews import unified

_EDITS = ("edit", "delete", "move")
_PATH_KEYS = ("filePath", "filepath", "file_path", "path")


def wanted_by(turn: Turn, name: str, arguments: Data, call: Data) -> Wanted:
    wanted = Wanted(name, arguments, actions_of(name, arguments, call), why=call.get("title", ""))
    if call.get("kind") == "execute":
        wanted.effect = "shell"
    elif call.get("kind") in _EDITS:
        wanted.effect = edit_effect(turn, _paths(arguments, call))
        changes = [each for each in call.get("content") or () if each.get("type") == "diff"]
        diffs = [unified(each["path"], each.get("oldText"), each["newText"]) for each in changes]
        own = arguments.get("diff")
        wanted.diff = "".join(diffs) or (own if isinstance(own, str) else None)
    return wanted


def actions_of(name: str, arguments: Data, call: Data) -> list[Action]:
    """A call that does not say what it works on is known by its name alone."""
    kind, command, paths = call.get("kind"), arguments.get("command"), _paths(arguments, call)
    if kind == "execute":
        line = shlex.join(map(str, command)) if isinstance(command, list) else command
        return [Action("shell", line)] if isinstance(line, str) else [Action(name, "", ("shell",))]
    if kind in _EDITS and paths:
        return edits(paths)
    if kind in ("read", "search") and paths:
        return [Action("read_file", path) for path in paths]
    if kind == "fetch" and isinstance(arguments.get("url"), str):
        return [Action("web_fetch", arguments["url"])]
    return [Action(name)]


def _paths(arguments: Data, call: Data) -> list[str]:
    given = [place["path"] for place in call.get("locations") or ()]
    given += [arguments[key] for key in _PATH_KEYS if isinstance(arguments.get(key), str)]
    return list(dict.fromkeys(given))
