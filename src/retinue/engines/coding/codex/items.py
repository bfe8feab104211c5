"""The items of a Codex turn that are tool calls."""

import json
import os
import shlex
from contextlib import suppress

from retinue.engines.coding.team import SERVER
from retinue.engines.coding.wire import Data


def as_call(item: Data) -> tuple[str, Data] | None:
    """The tool's name and arguments."""
    match item["type"]:
        case "commandExecution":
            return "shell", {"command": command_line(item["command"]), "cwd": item["cwd"]}
        case "fileChange":
            return "apply_patch", {"changes": item["changes"]}
        case "mcpToolCall" if item["server"] != SERVER:  # which records its own calls
            return f"mcp__{item['server']}__{item['tool']}", item["arguments"] or {}
        case "collabAgentToolCall":
            return item["tool"], {"prompt": item["prompt"]} if item.get("prompt") else {}
        case "webSearch":
            return "web_search", {"query": item["query"]}
        case "imageView":
            return "view_image", {"path": item["path"]}
    return None


def as_result(item: Data) -> tuple[str, bool]:
    """The call's output, and whether it failed."""
    status = item.get("status") or "completed"
    parts = (item.get("result") or {}).get("content") or () if item["type"] == "mcpToolCall" else ()
    text = (
        item.get("aggregatedOutput")
        or (item.get("error") or {}).get("message")
        or "\n".join(part.get("text", f"[{part['type']}]") for part in parts)
        or (item.get("agentsStates") and json.dumps(item["agentsStates"]))
    )
    return text or status, status != "completed"


def command_line(command: str) -> str:
    """What the model wrote, without the system's shell that Codex wraps it in."""
    with suppress(ValueError):
        shell, flag, script = shlex.split(command)
        folder, name = os.path.split(shell)
        usual = folder in ("/bin", "/usr/bin") and name in ("bash", "sh", "zsh")
        if usual and flag in ("-c", "-lc"):
            return script
    return command


def changed_paths(changes: list[Data]) -> list[str]:
    moved = [change["kind"].get("move_path") for change in changes]
    return [change["path"] for change in changes] + [path for path in moved if path]
