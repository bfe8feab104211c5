"""What only an admin may define. A field that is not known to be ordinary needs one."""

import os
from collections.abc import Iterator

from retinue.definitions.agents import CHANGE_TOOLS, WORKSPACE_TOOLS, AgentDefinition, Persona, Team
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KIND_OF, Definitions, noun
from retinue.definitions.capabilities import Capability
from retinue.definitions.models import OBJECT_PREFIX, ModelDefinition
from retinue.definitions.orchestrations import OrchestrationDefinition
from retinue.definitions.resources import McpServer
from retinue.errors import DefinitionError, Forbidden
from retinue.models.connection import connect
from retinue.models.providers import PROVIDERS
from retinue.workspace.vaults import Keyring

_ALWAYS_FREE = {"name", "description", "enabled", "system_prompt", "preset_dialogue", "limits"}
_FREE_IN_A_LOOP = _ALWAYS_FREE | {
    *("model", "fallback_models", "model_settings", "lifecycle", "tool_execution"),
    *("tools", "mcp_servers", "capabilities"),
}
"""What anyone may change in a built-in agent to which an admin gave more. The rest guards it."""
_ORDINARY = _FREE_IN_A_LOOP | {
    *("persona", "permission_mode", "confirm_before", "approval_timeout", "deny"),
    *("environment", "vaults", "queue", "url", "sse", "headers"),
}


def require_ordinary(new: Definition, old: Definition | None, saved: Definitions) -> None:
    """Refuse a change that a caller without `admin` may not make. Secrets are as stored."""
    if new == old:
        return
    if reason := _reason(new, old, saved):
        raise Forbidden(
            f"only a token with the scope admin may {reason}, in the {noun(KIND_OF[type(new)])} "
            f'"{new.name}". Nothing was changed.'
        )


def _reason(new: Definition, old: Definition | None, saved: Definitions) -> str | None:
    powers = dict(_powers(new))
    held = dict(_powers(old)) if old else {}
    if gained := [key for key in powers if key not in held]:
        return powers[gained[0]]
    if getattr(old, "middleware", []) != getattr(new, "middleware", []):
        return 'change "middleware"'
    if old and powers.keys() - {f"folder={getattr(new, 'folder', None)!r}"}:
        loop = isinstance(new, Persona) or getattr(new, "engine", None) == "loop"
        for field, value in new:
            if field == "enabled" and value and not getattr(old, field):
                return "enable what runs on the host"
            free = _FREE_IN_A_LOOP if loop else _ALWAYS_FREE
            if field not in free and value != getattr(old, field):
                return f'change "{field}" of something that runs on the host'
    if _redirects_a_secret(new, old, saved):
        return "choose where a stored or environment key is sent"
    return None


def _powers(definition: Definition) -> Iterator[tuple[str, str]]:
    """Each thing in a definition that needs an admin: what identifies it, and how to say it."""
    match definition:
        case Team():
            pass
        case ModelDefinition():
            yield from _model_powers(definition.model)
        case OrchestrationDefinition():
            yield from _model_powers(definition.settings.model)
            yield from ((f"middleware {p}", 'set "middleware"') for p in definition.middleware)
            if definition.folder:
                yield f"folder={definition.folder!r}", 'set "folder"'
        case AgentDefinition() | Persona() | McpServer():
            for field, value in definition.to_data().items():
                if field not in _ORDINARY:
                    yield f"{field}={value!r}", f'set "{field}"'
        case _:
            yield repr(definition.to_data()), "define this"
    if isinstance(definition, AgentDefinition | Persona):
        for tool in definition.tools:
            if ":" in tool or tool in (*WORKSPACE_TOOLS, *CHANGE_TOOLS):
                yield f"tool {tool}", f'give the tool "{tool}"'
    if isinstance(definition, AgentDefinition):
        for model in (definition.model, *definition.fallback_models):
            yield from _model_powers(model)
        if (mode := definition.permission_mode) in ("accept-edits", "unrestricted"):
            yield f"mode {mode}", f'choose the permission mode "{mode}"'
        for capability in definition.capabilities:
            yield from _capability_powers(capability)


def _model_powers(model: str | None) -> Iterator[tuple[str, str]]:
    if model and model.startswith((OBJECT_PREFIX, "local:")):
        yield f"model {model}", f'run the model "{model}" on the host'


def _capability_powers(capability: Capability) -> Iterator[tuple[str, str]]:
    if sources := capability.config.get("sources"):
        yield f"sources {sources!r}", 'name host paths in "sources"'
    yield from _model_powers(str(capability.config.get("embedding_model")))


def _redirects_a_secret(new: Definition, old: Definition | None, saved: Definitions) -> bool:
    if not isinstance(new, ModelDefinition | McpServer):
        return False
    before = old if isinstance(old, ModelDefinition | McpServer) else None
    moved = not before or _destination(before) != _destination(new)
    if moved and before and _secrets(before) & _secrets(new):
        return True
    if moved and _gets_a_vaults_secret(new, saved):
        return True
    if isinstance(new, McpServer):
        return False
    # A coding agent sends its own login to its model's address.
    if moved and any(a.engine != "loop" and a.model == new.name for a in saved.agents):
        return True
    if (new.base_url or new.headers) and _gets_the_providers_key(new):
        return moved or not (isinstance(old, ModelDefinition) and _gets_the_providers_key(old))
    return False


def _destination(definition: ModelDefinition | McpServer) -> tuple[object, ...]:
    """A header such as Host can steer a request as well as its address can."""
    headers = {name: value for name, value in definition.headers.items() if _steers(name)}
    if isinstance(definition, McpServer):
        return definition.url, headers
    return definition.model.partition(":")[0], definition.base_url, headers


def _steers(header: str) -> bool:
    return header.lower() not in ("authorization", "x-api-key", "api-key")


def _secrets(definition: Definition) -> set[str]:
    found: set[str] = set()

    def note(secret: str) -> str:
        found.add(secret)
        return secret

    definition.with_secrets(note)
    return found


def _gets_a_vaults_secret(definition: ModelDefinition | McpServer, saved: Definitions) -> bool:
    """A vault names hosts, which leaves the scheme and the path to the definition."""
    address = definition.url if isinstance(definition, McpServer) else definition.base_url
    if any(address in vault.sign_ins for vault in saved.vaults):
        return True
    keyring = Keyring(tuple((vault.hosts, vault.secrets) for vault in saved.vaults))
    try:
        return bool(address and saved.vaults and keyring.headers_for(address))
    except ValueError:
        return True


def _gets_the_providers_key(model: ModelDefinition) -> bool:
    provider = PROVIDERS.get(model.model.partition(":")[0])
    if not provider or model.api_key:
        return False
    environ = {**os.environ, **dict.fromkeys(provider.key_variables, "a key")}
    try:
        connection = connect(model.model_copy(update={"headers": {}}), environ)
    except (DefinitionError, ValueError):
        return True
    return connection.provider.key_header in connection.headers
