"""The `mcpServers` JSON files of Claude Code, Claude Desktop, Cursor and others, as they are."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from retinue.definitions.resources import McpServer
from retinue.errors import DefinitionError, Problem

MAX_BYTES = 20 * 2**20

_ADDRESSES = ("url", "serverUrl", "httpUrl")
_UNDERSTOOD = (*_ADDRESSES, "type", "transport", "transportType", "disabled", "cwd", "oauth")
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
    return mcp_servers(listed_servers(read_json(path)), str(path), path.resolve().parent, warnings)


def listed_servers(data: Any) -> Any:
    """What a file holds under `mcpServers` or `servers`, or else at its top. None if no servers."""
    if not isinstance(data, dict):
        return None
    if data.keys() & {"mcpServers", "servers"}:
        return data.get("mcpServers", data.get("servers"))
    entries = (each for each in data.values() if isinstance(each, dict))
    is_bare = not data or any(each.keys() & {"command", *_ADDRESSES} for each in entries)
    return data if is_bare else None


def mcp_servers(
    listed: Any,
    source: str,
    folder: Path | None,
    warnings: list[str],
    variables: Mapping[str, str] | None = None,
) -> list[McpServer]:
    """`listed` is the value of `mcpServers`. `variables` are filled in now, and others on use.

    A server that cannot be used is left out with a warning.
    """
    if not isinstance(listed, dict):
        raise _refusal('expected {"mcpServers": {"NAME": {"command": ...}}}.', source)
    known = {"userHome": "${HOME}", **({"workspaceFolder": str(folder)} if folder else {})}
    known |= variables or {}

    def filled(match: re.Match[str]) -> str:
        return known.get(match[2], f"${{{match[1]}}}")

    def text(value: Any) -> Any:
        if isinstance(value, list):
            return [text(item) for item in value]
        if isinstance(value, dict):
            return {key: text(item) for key, item in value.items()}
        if not isinstance(value, str):
            return json.dumps(value)
        return re.sub(r"\$\{(?:env:)?((\w+)(?::-[^}]*)?)\}", filled, value)

    servers: dict[str, McpServer] = {}
    for name, given in listed.items():
        try:
            server = McpServer.parse(_fields(str(name), given, folder, text))
            if servers.setdefault(server.name, server) is not server:
                raise DefinitionError(f'another server is already called "{server.name}".')
        except DefinitionError as error:
            warnings.append(f'{source}: the server "{name}" is left out: {error}')
            continue
        for key in sorted(given.keys() - {*_UNDERSTOOD, *_AS_THEY_ARE}):
            if given[key]:
                warnings.append(f'{source}: "{key}" of "{name}" is not supported and was ignored.')
    return list(servers.values())


def _fields(
    name: str, given: Any, folder: Path | None, text: Callable[[Any], Any]
) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise DefinitionError('expected {"command": ...} or {"url": ...}.')
    given = {key: value for key, value in given.items() if value not in (None, "")}
    fields = {key: text(given[key]) for key in _AS_THEY_ARE if key in given}
    fields["name"] = usable_name(name)
    fields["url"] = next((text(given[key]) for key in _ADDRESSES if key in given), None)
    fields["sse"] = "sse" in (given.get(key) for key in ("type", "transport", "transportType"))
    if given.get("disabled"):
        fields["enabled"] = False
    if isinstance(oauth := given.get("oauth"), dict):
        fields["oauth_client_id"] = oauth.get("clientId")
        fields["oauth_port"] = oauth.get("callbackPort")
    if "command" in given and (folder or "cwd" in given):
        cwd = Path(str(text(given.get("cwd", "")))).expanduser()
        fields["folder"] = str(Path(folder or "", cwd))
    return fields


def usable_name(name: str, kind: str = "mcp") -> str:
    """Other programs allow capitals, spaces, slashes and a digit first."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-_")
    return (plain if plain[:1].isalpha() else f"{kind}-{plain}")[:64]


def _refusal(message: str, place: object) -> DefinitionError:
    return DefinitionError([Problem((), message, str(place))])
