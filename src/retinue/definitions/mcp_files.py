"""The `mcpServers` JSON files of Claude Code, Claude Desktop, Cursor and others, as they are."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retinue.definitions.resources import McpServer
from retinue.errors import DefinitionError, Problem

MAX_BYTES = 20 * 2**20

_ADDRESSES = ("url", "serverUrl", "httpUrl")
_UNDERSTOOD = (*_ADDRESSES, "type", "transport", "transportType", "disabled", "cwd")
_AS_THEY_ARE = ("command", "args", "env", "headers", "description", "enabled")


def is_mcp_file(entry: object) -> bool:
    """Whether an entry of `mcp_servers` is a path. No name has a dot."""
    return isinstance(entry, str | Path) and str(entry).lower().endswith(".json")


def read_json(path: Path) -> Any:
    try:
        with path.open("rb") as stream:
            if len(content := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise _refusal("larger than the limit of 20 MB.", path)
        return json.loads(content)
    except OSError as error:
        raise _refusal(f"{error.strerror}.", path) from None
    except json.JSONDecodeError as error:
        raise _refusal(f"not valid JSON: {error.msg}.", f"{path}:{error.lineno}") from None
    except (ValueError, RecursionError):
        raise _refusal("not JSON text. Save it as UTF-8.", path) from None


def read_mcp_file(path: Path, warnings: list[str]) -> list[McpServer]:
    data = read_json(path)
    listed = data.get("mcpServers", data.get("servers")) if isinstance(data, dict) else None
    return mcp_servers(listed, str(path), path.resolve().parent, warnings)


def mcp_servers(
    listed: Any,
    source: str,
    folder: Path | None,
    warnings: list[str],
    variables: Mapping[str, str] | None = None,
) -> list[McpServer]:
    """`listed` is the value of `mcpServers`. `variables` are filled in now, and others on use."""
    if not isinstance(listed, dict) or not all(isinstance(each, dict) for each in listed.values()):
        raise _refusal('expected {"mcpServers": {"NAME": {"command": ...}}}.', source)
    known = {"userHome": "${HOME}", **({"workspaceFolder": str(folder)} if folder else {})}
    known |= variables or {}

    def text(value: Any) -> Any:
        if isinstance(value, list):
            return [text(item) for item in value]
        if isinstance(value, dict):
            return {key: text(item) for key, item in value.items()}
        if not isinstance(value, str):
            return json.dumps(value)
        return re.sub(r"\$\{(?:env:)?(\w+)\}", lambda m: known.get(m[1], f"${{{m[1]}}}"), value)

    servers = []
    for name, given in listed.items():
        given = {key: value for key, value in given.items() if value is not None}
        fields = {key: text(given[key]) for key in _AS_THEY_ARE if key in given}
        fields["name"] = usable_name(str(name))
        fields["url"] = next((text(given[key]) for key in _ADDRESSES if key in given), None)
        fields["sse"] = "sse" in (given.get(key) for key in ("type", "transport", "transportType"))
        if given.get("disabled"):
            fields["enabled"] = False
        if "command" in given and (folder or "cwd" in given):
            fields["folder"] = str(
                Path(folder or "", Path(str(text(given.get("cwd", "")))).expanduser())
            )
        for key in sorted(given.keys() - {*_UNDERSTOOD, *_AS_THEY_ARE}):
            if given[key]:
                warnings.append(f'{source}: "{key}" of "{name}" is not supported and was ignored.')
        try:
            servers.append(McpServer.parse(fields))
        except DefinitionError as error:
            raise _refusal(f'"{name}": {error}', source) from None
    return servers


def usable_name(name: str) -> str:
    """Other programs allow capitals, spaces, slashes and a digit first."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-_")
    return (plain if plain[:1].isalpha() else f"mcp-{plain}")[:64]


def _refusal(message: str, place: object) -> DefinitionError:
    return DefinitionError([Problem((), message, str(place))])
